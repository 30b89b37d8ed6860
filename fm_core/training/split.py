"""Set validation rows aside, and spread the others over shuffled shards.

Every chunk gives an equal, random piece to every shard, so a sorted file trains like a shuffled
one. Many chunks are handled in groups that each span the whole source, which bounds the number of
pieces that exist at once.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset, stack
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.vocabulary import VocabularyField
from fm_core.losses import Loss
from fm_core.parallel.budget import MB
from fm_core.parallel.workers import Handle, Workers, identity
from fm_core.retrieval.catalogue import Catalogue
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.solvers.forecast import forecast_fields
from fm_core.solvers.validation import Validation, sampled_weights
from fm_core.training import row_keys
from fm_core.training.context import TrainingContext
from fm_core.training.counts import weights_are_counts
from fm_core.training.encode import Encoded, EncodedChunk, release
from fm_core.training.gate.champion import Champion
from fm_core.training.replay import Replay
from fm_core.training.scan import Scan
from fm_core.training.splits.choose import choose_split
from fm_core.training.splits.copies import Repeats, find_repeats, merge_copies
from fm_core.training.splits.holdout import Holdout, as_future, read_validation_data
from fm_core.training.splits.rules import Split

_SHARD_BYTES = 20 * MB
_FEWEST_ROUNDS = 8  # In an epoch of parallel SGD, the workers' weights are averaged this often.
_SHARDS_PER_GROUP = 64


@dataclass(frozen=True)
class TrainingData:
    """The encoded rows. Their weights have mean 1.

    Attributes:
        encoder: What encoded them.
        catalogue: The items, if there is an item field.
        space: The features and the loss.
        shards: The training rows, where the workers hold them.
        n_rows: The number of rows in the shards.
        n_parallel: How many shards an online solver learns at once.
        weight_sum: Of the shards and `held_out` together.
        split: How the validation rows were chosen.
        holdout: Those rows, with what the report and the gate need to know of them.
        held_out: The rows to learn after validating. The user's own validation rows are not.
        validation: What measures a model on the validation rows, if there are any.
        has_all_rows: False for an update whose shards hold only the new rows.
        replay: What the base of such an update kept of its rows.
    """

    encoder: Encoder
    catalogue: Catalogue | None
    space: FeatureSpace
    shards: list[Handle]
    n_rows: int
    n_parallel: int
    weight_sum: float
    split: Split
    holdout: Holdout
    held_out: Dataset
    validation: Validation | None = None
    has_all_rows: bool = True
    replay: Replay | None = None

    @property
    def n_entries(self) -> float:
        return self.n_rows * self.space.row_length

    def sample(self, workers: Workers, n_rows: int) -> list[Dataset]:
        """The first shards in memory, cut down to `n_rows` rows in all."""
        count = min(math.ceil(len(self.shards) * n_rows / self.n_rows), len(self.shards))
        each = n_rows if n_rows >= self.n_rows else math.ceil(n_rows / count)
        return list(workers.starmap(Dataset.head, [(shard, each) for shard in self.shards[:count]]))

    def sample_of_all(self, workers: Workers, n_rows: int) -> Dataset:
        """About `n_rows` shuffled rows, drawn evenly from the shards and `held_out`."""
        share = min(1, n_rows / (self.n_rows + len(self.held_out)))
        held = np.random.default_rng(0).permutation(len(self.held_out))
        held = held[: math.ceil(share * len(held))]
        rows = stack(
            *self.sample(workers, math.ceil(share * self.n_rows)), self.held_out.take(held)
        )
        return rows.take(np.random.default_rng(0).permutation(len(rows)))

    def gather(self, workers: Workers) -> Dataset:
        """All the training rows in memory."""
        return stack(*workers.starmap(identity, [(shard,) for shard in self.shards]))

    def with_held_out(self, workers: Workers) -> "TrainingData":
        """The same, with the rows that were held out shuffled into the shards."""
        count, rows = len(self.shards), self.held_out
        pieces = (rows.take(np.arange(at, len(rows), count)) for at in range(count))
        calls = (([self.shards[at], piece], [at]) for at, piece in enumerate(pieces))
        shards = [handles[0] for _, handles in workers.persist(_join, calls, 1)]
        n_rows = self.n_rows + len(rows)
        return replace(self, shards=shards, n_rows=n_rows, held_out=rows.head(0), validation=None)


class _Cutter(NamedTuple):
    """What a worker needs to split a chunk."""

    split: Split
    repeats: Repeats
    loss: Loss
    mean_weight: float
    seed: int

    def cut(self, chunk: EncodedChunk, pieces: int, index: int) -> tuple[Any, ...]:
        """The chunk's validation rows, and then the other rows in equal pieces."""
        data, rng = self.scaled(chunk.data), np.random.default_rng([self.seed, 0, index])
        uniforms = self._uniforms(chunk, rng)
        validates = self.split.validates(chunk, uniforms)
        rows = Holdout(
            data, self.split.order(chunk, uniforms), row_keys.numbered(chunk.keys), chunk.theirs
        )
        others = np.flatnonzero(~validates)
        owners = rng.permutation(np.arange(len(others)) + rng.integers(pieces)) % pieces
        if self.repeats.distinct_share < 1:  # Copies must meet in one shard to be merged.
            owners = (chunk.keys[others] % np.uint64(pieces)).astype(np.intp)
        by_owner = others[np.argsort(owners.astype(np.uint16), kind="stable")]
        ends = np.cumsum(np.bincount(owners, minlength=pieces))
        return rows.take(np.flatnonzero(validates)), *map(data.take, np.split(by_owner, ends[:-1]))

    def scaled(self, data: Dataset) -> Dataset:
        return replace(data, weights=(data.weights / self.mean_weight).astype(np.float32))

    def _uniforms(self, chunk: EncodedChunk, rng: np.random.Generator) -> np.ndarray:
        if self.repeats.are_copies:
            return row_keys.uniforms_of(chunk.keys, self.seed)
        uniforms = np.empty(len(chunk.data))
        for members in filter(len, self.loss.strata(chunk.data.targets)):
            # Systematic sampling spreads each stratum's draws evenly from 0 to 1.
            uniforms[members] = (rng.permutation(len(members)) + rng.random()) / len(members)
        return uniforms


def _join(pieces: list[Dataset], seed: list[int], n_merged: int = 0) -> tuple[int, Dataset]:
    """Shuffle the pieces into one shard. Copies are merged among the first `n_merged` of them."""
    if n_merged:
        pieces = [merge_copies(stack(*pieces[:n_merged])), *pieces[n_merged:]]
    shard = stack(*pieces)
    return len(shard), shard.take(np.random.default_rng(seed).permutation(len(shard)))


def _feature_space(
    scan: Scan, mean_target: float, mean_weight: float, row_length: float
) -> FeatureSpace:
    encoder = scan.encoder
    return FeatureSpace(
        scan.loss,
        encoder.field_of,
        encoder.group_of,
        role_of=np.unique([role for _, role in encoder.groups], return_inverse=True)[1],
        mean_target=mean_target,
        mean_weight=mean_weight,
        row_length=max(row_length, 1.0),
        fallbacks=tuple(
            field.fallback
            for field in encoder.fields
            if isinstance(field, VocabularyField)
            and 0 < np.count_nonzero(field.vocabulary.features == field.fallback) < field.size
        ),
    )


def _make_shards(
    chunks: list[Handle],
    old: Dataset | None,
    cutter: _Cutter,
    wanted: float,
    n_parallel: int,
    workers: Workers,
) -> tuple[list[Handle], int, Holdout]:
    """About `wanted` shards with their number of rows, and the validation rows.

    The rows `old` are spread over the shards too. Each chunk is released once it has been used.
    """
    groups = min(math.ceil(wanted / _SHARDS_PER_GROUP), len(chunks))
    pieces = math.ceil(wanted / groups / n_parallel) * n_parallel
    shared, shards, set_aside, n_rows = workers.broadcast(cutter), [], [], 0

    def join_call(cuts: list[list[Handle]], group: int, at: int) -> tuple[Any, ...]:
        parts = [handles.pop() for handles in cuts]
        if old:
            parts.append(old.take(np.arange(group * pieces + at, len(old), groups * pieces)))
        return parts, [cutter.seed, 1, group, at], len(cuts) * (cutter.repeats.distinct_share < 1)

    for group in range(groups):
        calls = (
            (shared, release(chunks, at), pieces, at) for at in range(group, len(chunks), groups)
        )
        cuts = []
        for rows, handles in workers.persist(_Cutter.cut, calls, pieces):
            cuts.append(handles)
            set_aside.append(rows)
        for count, handles in workers.persist(
            _join, (join_call(cuts, group, at) for at in range(pieces)), 1
        ):
            shards += handles if count else []
            n_rows += count
    return shards, n_rows, Holdout.join(set_aside)


def split(
    scan: Scan,
    encoded: Encoded,
    replay: Replay | None,
    context: TrainingContext,
    champion: Champion | None,
) -> TrainingData:
    """Split the encoded rows. `replay` has rows of an update's base, which never validate."""
    options, workers, sample = context.options, context.workers, encoded.sample
    repeats = Repeats()
    old = replay.sampled(options.negative_rate) if replay and replay.suffices_for(options) else None
    are_counts = weights_are_counts(sample, scan.encoder.target)
    if are_counts:  # The two rows of a cell stay together.
        repeats = Repeats(are_copies=True)
    elif options.task != "ranking":  # There, a repeat says that the user came back for the item.
        repeats = find_repeats(sample.keys, sample.targets, scan.encoder, scan.loss)
    rule = choose_split(scan, sample, repeats, context)
    n_rows, weight, weighted_targets = scan.n_rows, scan.weight, encoded.weighted_targets
    n_merged = n_rows * repeats.distinct_share
    if old:
        n_rows, n_merged = n_rows + len(old), n_merged + len(old)
        weight += old.weights.sum(dtype=np.float64)
        weighted_targets += (old.weights * old.targets).sum(dtype=np.float64)
    row_length = (encoded.n_entries + (len(old.rows.indices) if old else 0)) / n_rows
    space = _feature_space(
        scan, float(weighted_targets / weight), float(weight / n_merged), row_length
    )
    if are_counts or (context.base and context.base.report.get("weights_are_counts")):
        space = replace(space, loss=type(scan.loss)(1 / space.mean_weight), weights_are_counts=True)
    elif context.base and not old:  # A few new rows must not change the size of the steps.
        space = replace(space, loss=type(scan.loss)(context.base.report.get("dispersion", 1.0)))
    elif len((known := old or sample).targets):
        space = replace(space, loss=scan.loss.scaled_to(known.targets, known.weights))

    n_parallel = workers.count
    if not context.on_cluster:
        n_parallel = max(1, min(n_parallel, n_rows // defaults.ROWS_PER_THREAD))
    wanted = max(scan.nbytes / _SHARD_BYTES, _FEWEST_ROUNDS * n_parallel if n_parallel > 1 else 1)
    cutter = _Cutter(rule, repeats, scan.loss, space.mean_weight, options.seed)
    shards, n_rows, holdout = _make_shards(
        encoded.chunks, old and cutter.scaled(old), cutter, wanted, n_parallel, workers
    )
    held_out = (
        merge_copies(holdout.data) if repeats.distinct_share < 1 and holdout.data else holdout.data
    )
    if not n_rows:  # There are too few rows to spare any.
        shards, n_rows = [workers.broadcast(held_out)], len(held_out)
        held_out, holdout = held_out.head(0), holdout.take(np.arange(0))
    if context.validation_data is not None:
        holdout = read_validation_data(scan.encoder, context, champion)
        # They are taken as real traffic, as `evaluate` takes them.
        weights = sampled_weights(cutter.scaled(holdout.data), options.negative_rate)
        holdout = replace(holdout, data=replace(holdout.data, weights=weights))
    data = TrainingData(
        scan.encoder,
        scan.catalogue,
        space,
        shards,
        n_rows,
        n_parallel,
        n_merged,
        rule,
        holdout,
        held_out,
    )
    if context.base and not old:
        data = replace(data, has_all_rows=False, replay=replay)
    return replace(data, validation=_validation(data, context)) if holdout.data else data


def _validation(data: TrainingData, context: TrainingContext) -> Validation:
    rows, loss, options = data.holdout.data, data.space.loss, context.options
    if (
        data.split.kind in ("random", "group")
        or options.task == "ranking"
        or not forecast_fields(data.encoder)
    ):
        return Validation(rows, loss, options.negative_rate)
    training = stack(*data.sample(context.workers, defaults.FORECAST_ROWS))
    if data.replay:
        training = (
            Replay.of_sample(training, data.n_rows, data.space.mean_weight, 1)
            .joined(data.replay)
            .rows
        )
    rows, forecasts = as_future(
        rows, training, data.encoder, loss, are_split_off=bool(data.held_out)
    )
    periods = data.holdout.blocks() if forecasts else None
    return Validation(rows, loss, options.negative_rate, forecasts, periods)
