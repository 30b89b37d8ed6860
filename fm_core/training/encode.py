"""Encode the scanned chunks, and gather what the choice of a split needs to know of them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset
from fm_core.data.table import Chunk
from fm_core.encoding.encoder import Encoder
from fm_core.parallel.workers import Handle
from fm_core.progress import Progress
from fm_core.training import row_keys
from fm_core.training.context import TrainingContext
from fm_core.training.gate.champion import N_STANDINGS, Champion, ChampionRows
from fm_core.training.scan import Scan, unpacked
from fm_core.training.splits.columns import GroupStarts, OrderColumn, are_time_and_group


@dataclass(frozen=True)
class EncodedChunk:
    """A chunk's labelled rows, with the weights that the user gave.

    Attributes:
        data: The rows.
        keys: A hash of each row's features.
        orders: For each column that the rows may be split by, a number for each row.
        theirs: The same rows as the champion reads them, if there is one.
    """

    data: Dataset
    keys: np.ndarray
    orders: dict[str, np.ndarray]
    theirs: ChampionRows | None = None

    @property
    def nbytes(self) -> int:
        parts = self.data, self.keys, *self.orders.values(), self.theirs
        return sum(part.nbytes for part in parts if part is not None)


class RowSample(NamedTuple):
    """A sample of all the encoded rows, which is all of them unless they are many.

    Attributes:
        keys: The feature hashes of some rows. Rows with equal features are in or out together.
        targets: Those rows' targets.
        weights: Those rows' weights.
        orders: The numbers of evenly spaced rows in each order column, in the source's order.
        standings: How many rows have each standing with the champion.
        starts: When every group began, if the split goes by both time and group.
    """

    keys: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    orders: dict[str, np.ndarray]
    standings: np.ndarray
    starts: GroupStarts | None = None


@dataclass(frozen=True)
class Encoded:
    """The whole source after encoding.

    Attributes:
        chunks: Each an `EncodedChunk`, where the workers hold it.
        sample: For choosing the split.
        n_entries: Of all the rows.
        weighted_targets: The sum of weight times target.
        seen: A sketch of the rows' feature hashes.
        fingerprint: It is the same for the same rows.
    """

    chunks: list[Handle]
    sample: RowSample
    n_entries: int
    weighted_targets: float
    seen: np.ndarray
    fingerprint: str


class _Summary(NamedTuple):
    sample: RowSample
    n_entries: int
    weighted_targets: float
    keys: np.ndarray
    key_sum: int


class ChunkEncoder(NamedTuple):
    """What a worker needs to encode a chunk. One row in `stride` goes into the sample."""

    encoder: Encoder
    columns: list[OrderColumn]
    champion: Champion | None
    stride: int = 1

    def encode(self, chunk: Chunk) -> tuple[_Summary, EncodedChunk]:
        chunk = unpacked(chunk)
        keep, data = self.encoder.encode_kept(chunk)
        keys, with_targets = row_keys.keys_of(data.rows, data.targets)
        orders = {column.name: column.read(chunk)[keep] for column in self.columns}
        theirs = self.champion.read(chunk) if self.champion else None
        chosen = keys <= np.uint64((2**64 - 1) // self.stride)
        sample = RowSample(
            keys[chosen],
            data.targets[chosen],
            data.weights[chosen],
            {name: numbers[:: self.stride].copy() for name, numbers in orders.items()},
            np.bincount(theirs.standings, minlength=N_STANDINGS)
            if theirs
            else np.zeros(N_STANDINGS),
        )
        if are_time_and_group(self.columns):
            sample = sample._replace(starts=GroupStarts.of(*orders.values()))
        weighted_targets = float((data.weights * data.targets).sum(dtype=np.float64))
        summary = _Summary(
            sample, len(data.rows.indices), weighted_targets, keys, int(with_targets.sum())
        )
        return summary, EncodedChunk(data, keys.copy(), orders, theirs)


def encode(scan: Scan, context: TrainingContext, champion: Champion | None) -> Encoded:
    """Encode the scan's chunks. Each is released as soon as it has been used."""
    workers, raw, stride = (
        context.workers,
        scan.chunks,
        math.ceil(scan.n_rows / defaults.SPLIT_SAMPLE_ROWS),
    )
    shared = workers.broadcast(ChunkEncoder(scan.encoder, scan.order_columns, champion, stride))
    calls = ((shared, release(raw, at)) for at in range(len(raw)))
    chunks, summaries, seen = [], list[_Summary](), row_keys.NO_KEYS
    for summary, handles in workers.persist(ChunkEncoder.encode, calls, 1):
        chunks += handles
        seen = row_keys.remember(seen, summary.keys)
        summaries.append(summary._replace(keys=row_keys.NO_KEYS))
        context.progress(Progress("encoding", len(chunks), len(raw)))
    samples = [summary.sample for summary in summaries]
    sample = RowSample(
        np.concatenate([part.keys for part in samples]),
        np.concatenate([part.targets for part in samples]),
        np.concatenate([part.weights for part in samples]),
        {
            name: np.concatenate([part.orders[name] for part in samples])
            for name in samples[0].orders
        },
        np.sum([part.standings for part in samples], axis=0),
    )
    if starts := [part.starts for part in samples if part.starts]:
        draws, moments = map(np.concatenate, zip(*starts, strict=True))
        sample = sample._replace(starts=GroupStarts.of(moments, draws))
    return Encoded(
        chunks,
        sample,
        sum(summary.n_entries for summary in summaries),
        sum(summary.weighted_targets for summary in summaries),
        seen,
        row_keys.fingerprint(scan.encoder, sum(summary.key_sum for summary in summaries)),
    )


def release(handles: list[Handle], index: int) -> Handle:
    """Take a handle out of its list, so that its value is freed after its next use."""
    handle, handles[index] = handles[index], None
    return handle
