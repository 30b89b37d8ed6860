"""Read the source once, and build the encoder from what it holds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_core.data.table import Chunk, Part
from fm_core.encoding import stats as surveys
from fm_core.encoding.builder import build_encoder, grow_encoder
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.stats import ColumnStats
from fm_core.errors import OptionError
from fm_core.io import parts, read_with, size_of
from fm_core.io.notes import counted, summary, with_notes
from fm_core.io.selecting import filled_rows, take
from fm_core.options import Options
from fm_core.parallel.budget import Budget
from fm_core.parallel.workers import Handle, Workers
from fm_core.progress import Listener, Progress


@dataclass(frozen=True)
class Surveyed:
    encoder: Encoder
    chunks: list[Handle]  # each must be `unpacked` before it is read
    rows: int  # that have a target and a weight
    mean_weight: float
    nbytes: int  # of the chunks


def unpacked(chunk: Chunk) -> Chunk:
    return chunk.with_codes_as(np.uint32)


def survey_of(chunk: Chunk, options: Options) -> ColumnStats:
    try:
        return ColumnStats.of(chunk, options)
    except OptionError as error:  # a column may be missing because the file has no header
        raise OptionError(" ".join([str(error), *chunk.notes])) from None


def _without_empty_rows(chunk: Chunk) -> Chunk:
    """Other tasks skip such rows for their empty target. Ranking would take them as choices."""
    if chunk.sparse or any(column.indptr is not None for column in chunk.columns.values()):
        return chunk
    filled = filled_rows(chunk)
    if empty := chunk.n_rows - int(filled.sum()):
        return with_notes(take(chunk, filled), f"Skipped {counted(empty, 'empty row')}.")
    return chunk


def _read(part: Part, options: Options) -> tuple[tuple[ColumnStats, int, tuple[str, ...]], Chunk]:
    chunk = _without_empty_rows(part()) if options.task == "ranking" else part()
    return (survey_of(chunk, options), chunk.nbytes, chunk.notes), chunk.with_codes_as(None)


def survey_rows(
    source: Any, options: Options, base: Encoder | None,
    workers: Workers, budget: Budget, progress: Listener,
) -> Surveyed:  # fmt: skip
    # A new model would gain a field with one value, which every request would then have to send.
    source = read_with(source, options.encoding, shared_partitions=base is not None)
    expected = size_of(source) // budget.block_bytes + 1
    progress(Progress("reading", 0, expected))
    calls = ((part, options) for part in parts(source, budget.block_bytes))
    waiting: list[ColumnStats] = []
    chunks, nbytes, unmerged = [], 0, 0
    notes: list[str] = []
    for (survey, size, skipped), handles in workers.keep(_read, calls, 1):
        chunks += handles
        notes += skipped
        waiting.append(survey)
        nbytes, unmerged = nbytes + size, unmerged + survey.nbytes
        # Merging only once the new tallies outweigh the merged ones keeps the work linear.
        if unmerged > budget.block_bytes and unmerged > waiting[0].nbytes:
            waiting, unmerged = [surveys.merge(waiting, budget.max_values)], 0
        progress(Progress("reading", len(chunks), max(expected, len(chunks))))
    survey = surveys.merge(waiting, budget.max_values)
    waiting.clear()
    if base:
        encoder = grow_encoder(base, survey, options, budget.max_features)
    else:
        encoder = build_encoder(survey, options, budget.max_features)
    encoder = replace(encoder, notes=[*summary(notes), *encoder.notes])
    return Surveyed(encoder, chunks, survey.rows, survey.weight / survey.rows, nbytes)
