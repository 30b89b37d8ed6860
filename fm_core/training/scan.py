"""Read the source once, and build the encoder from its column statistics."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fm_core import defaults
from fm_core.data.table import Chunk, Part, non_empty_rows, select_rows
from fm_core.encoding import stats
from fm_core.encoding.builder import build_encoder, grow_encoder
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.stats import ColumnStats
from fm_core.encoding.target import Target
from fm_core.encoding.target_inference import target_range
from fm_core.errors import DataError, OptionError, quoted
from fm_core.io import estimate_size, parts, with_read_options
from fm_core.io.notes import limit_notes, pluralize, with_notes
from fm_core.losses import Logistic, Loss, Squared
from fm_core.options import Options
from fm_core.parallel.workers import Handle
from fm_core.progress import Progress
from fm_core.retrieval.catalogue import Catalogue
from fm_core.training.context import TrainingContext
from fm_core.training.splits.columns import OrderColumn, order_columns


@dataclass(frozen=True)
class Scan:
    """The source after one pass.

    Attributes:
        encoder: It has a feature for each value that deserves one.
        loss: The one that the options name, or else the usual one for the target.
        catalogue: The items, if the options name an item field.
        chunks: The raw rows, where the workers hold them. Each must be `unpacked` to be read.
        nbytes: The size of those chunks.
        n_rows: The rows that have a target and a weight.
        weight: The total weight of those rows.
        order_columns: The columns that the rows may be split by.
        ceiling: The most that a model with a log link may predict.
    """

    encoder: Encoder
    loss: Loss
    catalogue: Catalogue | None
    chunks: list[Handle]
    nbytes: int
    n_rows: int
    weight: float
    order_columns: list[OrderColumn]
    ceiling: float


def unpacked(chunk: Chunk) -> Chunk:
    return chunk.with_codes_as(np.uint32)


def stats_of(chunk: Chunk, options: Options) -> ColumnStats:
    """A missing column's error also gives the reader's notes, since the file may lack a header."""
    try:
        return ColumnStats.of(chunk, options)
    except OptionError as error:
        raise OptionError(" ".join([str(error), *chunk.notes])) from None


def _without_empty_rows(chunk: Chunk) -> Chunk:
    """Other tasks skip such rows for their empty target. Ranking would take them as choices."""
    if chunk.sparse or any(column.indptr is not None for column in chunk.columns.values()):
        return chunk
    filled = non_empty_rows(chunk)
    if empty := chunk.n_rows - int(filled.sum()):
        return with_notes(select_rows(chunk, filled), f"Skipped {pluralize(empty, 'empty row')}.")
    return chunk


def _read(part: Part, options: Options) -> tuple[tuple[ColumnStats, int, tuple[str, ...]], Chunk]:
    chunk = _without_empty_rows(part()) if options.task == "ranking" else part()
    return (stats_of(chunk, options), chunk.nbytes, chunk.notes), chunk.with_codes_as(None)


def scan(source: Any, context: TrainingContext) -> Scan:
    """Read the source. An update's encoder is the base's, with features for new values appended."""
    options, budget, base = context.options, context.budget, context.base
    # A partition that all the files share would give a new model a field with one value.
    source = with_read_options(source, options.encoding, shared_partitions=base is not None)
    expected = estimate_size(source) // budget.block_bytes + 1
    context.progress(Progress("reading", 0, expected))
    calls = ((part, options) for part in parts(source, budget.block_bytes))
    waiting, notes, chunks, nbytes, unmerged = list[ColumnStats](), list[str](), [], 0, 0
    for (found, size, skipped), handles in context.workers.persist(_read, calls, 1):
        chunks += handles
        notes += skipped
        waiting.append(found)
        nbytes, unmerged = nbytes + size, unmerged + found.nbytes
        # Merging only once the new counts outweigh the merged ones keeps the work linear.
        if unmerged > budget.block_bytes and unmerged > waiting[0].nbytes:
            waiting, unmerged = [stats.merge(waiting, budget.max_values)], 0
        context.progress(Progress("reading", len(chunks), max(expected, len(chunks))))
    whole = stats.merge(waiting, budget.max_values)
    waiting.clear()
    if base:
        encoder = grow_encoder(base.encoder, whole, options, budget.max_features)
    else:
        encoder = build_encoder(whole, options, budget.max_features)
    loss, target = _choose_loss(options, encoder.target.task), encoder.target
    if target.is_rate and options.negative_rate != 1:
        raise OptionError("negative_rate needs labels, not rates. Scale the trials instead.")
    ceiling = math.inf
    if target.is_never_negative or not loss.standardizes_target:
        ceiling = _ceiling(target, loss, whole, options)
    if not loss.standardizes_target:
        target = (
            for_log_link(target, ceiling)
            if loss.is_never_negative
            else replace(target, centre=0.0, scale=1.0)
        )
    encoder = replace(encoder, target=target, notes=[*limit_notes(notes), *encoder.notes])
    catalogue = None
    if options.item_field:
        read = context.workers.starmap(unpacked, [(chunk,) for chunk in chunks])
        catalogue = Catalogue.collect(encoder, options, read, base.catalogue if base else None)
    columns = [] if context.validation_data is not None else order_columns(encoder, whole, options)
    return Scan(
        encoder, loss, catalogue, chunks, nbytes, whole.rows, whole.weight, columns, ceiling
    )


def _ceiling(target: Target, loss: Loss, stats: ColumnStats, options: Options) -> float:
    lowest, highest = target_range(target, stats, options)
    if lowest < 0 and loss.is_never_negative:
        raise DataError(
            f"Loss {loss.name} needs a target that is never negative, but "
            f"{quoted(target.column)} holds {lowest:g}. Train with loss squared."
        )
    return math.inf if options.clip is False else defaults.AMOUNT_CEILING * highest


def for_log_link(target: Target, ceiling: float) -> Target:
    """The target as it is, with a limit to how far an exponential can carry an odd row."""
    bounds = target.bounds
    if ceiling < math.inf and (not bounds or target.is_never_negative):
        bounds = 0.0, ceiling
    return replace(target, centre=0.0, scale=1.0, bounds=bounds)


def _choose_loss(options: Options, task: str) -> Loss:
    """A ranking model gets the squared loss for its identity link. BPR has its own objective."""
    if options.negative_rate != 1 and task != "binary":
        raise OptionError(f"negative_rate needs a binary target, and the task is {task}.")
    if options.loss != "auto":
        return Loss.named(options.loss)
    return Logistic() if task == "binary" else Squared()
