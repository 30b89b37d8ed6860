"""Encode the chunks, set validation rows aside, and spread the others over shuffled shards.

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
from fm_core.data.table import Chunk
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.vocabulary import VocabularyField
from fm_core.losses import Loss
from fm_core.options import Options
from fm_core.parallel.budget import MB
from fm_core.parallel.workers import Handle, Workers, identity
from fm_core.predictor import Predictor
from fm_core.progress import Progress
from fm_core.retrieval.catalogue import Catalogue
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.solvers.validation import Validation
from fm_core.training import row_keys
from fm_core.training.context import TrainingContext
from fm_core.training.scan import Scan, unpacked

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
        validation: The validation rows, if any could be spared.
        champion_predictions: For each of those. NaN means that the champion may have seen the row.
        seen: A sample of the rows' hashes.
        fingerprint: It is the same for the same rows.
    """

    encoder: Encoder
    catalogue: Catalogue | None
    space: FeatureSpace
    shards: list[Handle]
    n_rows: int
    n_parallel: int
    validation: Validation | None
    champion_predictions: np.ndarray
    seen: np.ndarray
    fingerprint: str

    @property
    def n_entries(self) -> float:
        return self.n_rows * self.space.row_length

    def sample(self, workers: Workers, n_rows: int) -> list[Dataset]:
        """The first shards in memory, cut down to `n_rows` rows in all."""
        count = min(math.ceil(len(self.shards) * n_rows / self.n_rows), len(self.shards))
        each = n_rows if n_rows >= self.n_rows else math.ceil(n_rows / count)
        return list(workers.starmap(Dataset.head, [(shard, each) for shard in self.shards[:count]]))

    def gather(self, workers: Workers) -> Dataset:
        """All the training rows in memory."""
        return stack(*workers.starmap(identity, [(shard,) for shard in self.shards]))


def validation_share(options: Options, n_rows: int) -> float:
    """The share of the rows that is set aside here. Ranking splits later, by `validation_count`."""
    if options.task == "ranking":
        return 0
    if options.validation is not None:
        return min(options.validation, defaults.MAX_VALIDATION_ROWS / n_rows)
    if n_rows < defaults.SMALL_DATA_ROWS:
        return defaults.SMALL_DATA_VALIDATION_SHARE * (n_rows >= defaults.MIN_ROWS_TO_VALIDATE)
    return min(defaults.VALIDATION_SHARE, defaults.VALIDATION_ROWS / n_rows)


def validation_count(options: Options, n_rows: int) -> int:
    """The validation rows of task ranking, which counts only the rows that name an item."""
    if options.validation is not None:
        return min(math.ceil(n_rows * options.validation), n_rows - 1)
    fewest, most = defaults.RANKING_VALIDATION_ROWS
    count = min(int(n_rows * defaults.VALIDATION_SHARE), most)
    return count if count >= fewest else 0


class _ChunkSummary(NamedTuple):
    """`totals` holds the chunk's number of entries, and its sum of weight times target."""

    validation: Dataset
    champion_predictions: np.ndarray
    totals: np.ndarray
    keys: np.ndarray


class _Splitter(NamedTuple):
    """What a worker needs to encode and split a chunk."""

    encoder: Encoder
    loss: Loss
    mean_weight: float
    share: float
    champion: Predictor | None

    def cut(self, chunk: Chunk, pieces: int, seed: list[int]) -> tuple[Any, ...]:
        """A summary with the chunk's validation rows, and then the other rows in equal pieces."""
        chunk = unpacked(chunk)
        data, rng = self.encoder.encode_labelled(chunk), np.random.default_rng(seed)
        data = replace(data, weights=(data.weights / self.mean_weight).astype(np.float32))
        uniforms = np.empty(len(data))
        for members in filter(len, self.loss.strata(data.targets)):
            # Systematic sampling spreads each stratum's draws evenly from 0 to 1.
            uniforms[members] = (rng.permutation(len(members)) + rng.random()) / len(members)
        theirs = self._champion_predictions(chunk, uniforms)
        validates = (uniforms < self.share) | ~np.isnan(theirs)
        weighted_targets = (data.weights * data.targets).sum(dtype=np.float64)
        totals, keys = np.array([len(data.rows.indices), weighted_targets]), row_keys.keys_of(data)
        validation = data.take(np.flatnonzero(validates))
        summary = _ChunkSummary(validation, theirs[validates], totals, keys)
        others = np.flatnonzero(~validates)
        owners = rng.permutation(np.arange(len(others)) + rng.integers(pieces)) % pieces
        by_owner = others[np.argsort(owners.astype(np.uint16), kind="stable")]
        ends = np.cumsum(np.bincount(owners, minlength=pieces))
        return summary, *map(data.take, np.split(by_owner, ends[:-1]))

    def _champion_predictions(self, chunk: Chunk, uniforms: np.ndarray) -> np.ndarray:
        """Its predictions of some rows that it was not trained on, and NaN for the others."""
        champion, predictions = self.champion, np.full(len(uniforms), np.nan)
        if not champion or not len(uniforms):
            return predictions
        target = replace(champion.encoder.target, weight=self.encoder.target.weight)
        data = replace(champion.encoder, target=target).encode_labelled(chunk)
        seen = champion.parameters.state.get(row_keys.SEEN, np.empty(0, np.uint64))
        share = min(self.share / row_keys.coverage(seen), defaults.MAX_COMPARISON_SHARE)
        is_unseen = row_keys.surely_unseen(seen, row_keys.keys_of(data))
        chosen = np.flatnonzero(is_unseen & (uniforms < max(self.share, share)))
        predictions[chosen] = champion.predict_encoded(data.take(chosen).rows)
        return predictions


def _join(pieces: list[Dataset], seed: list[int]) -> tuple[int, Dataset]:
    shard = stack(*pieces)
    return len(shard), shard.take(np.random.default_rng(seed).permutation(len(shard)))


def _feature_space(scan: Scan, totals: np.ndarray) -> FeatureSpace:
    encoder, (row_length, mean_target) = scan.encoder, (totals / scan.n_rows).tolist()
    return FeatureSpace(
        scan.loss,
        encoder.field_of,
        encoder.group_of,
        role_of=np.unique([role for _, role in encoder.groups], return_inverse=True)[1],
        mean_target=mean_target,
        mean_weight=scan.mean_weight,
        row_length=max(row_length, 1.0),
        fallbacks=tuple(
            field.fallback
            for field in encoder.fields
            if isinstance(field, VocabularyField)
            and 0 < np.count_nonzero(field.vocabulary.features == field.fallback) < field.size
        ),
    )


def split(scan: Scan, context: TrainingContext, champion: Predictor | None) -> TrainingData:
    """Encode and split the scan's chunks. Each is released as soon as it has been used."""
    options, workers, chunks = context.options, context.workers, scan.chunks
    share, n_parallel = validation_share(options, scan.n_rows), workers.count
    if not context.on_cluster:
        n_parallel = max(1, min(n_parallel, scan.n_rows // defaults.ROWS_PER_THREAD))
    splitter = _Splitter(scan.encoder, scan.loss, scan.mean_weight, share, champion)
    shared = workers.broadcast(splitter)
    wanted = max(scan.nbytes / _SHARD_BYTES, _FEWEST_ROUNDS * n_parallel if n_parallel > 1 else 1)
    groups = min(math.ceil(wanted / _SHARDS_PER_GROUP), len(chunks))
    pieces = math.ceil(wanted / groups / n_parallel) * n_parallel

    def release(index: int) -> Handle:
        chunk, chunks[index] = chunks[index], None
        return chunk

    shards, set_aside, theirs = [], [], []
    totals, seen, key_sum, n_rows = np.zeros(2), np.empty(0, np.uint64), 0, 0
    for group in range(groups):
        members, cuts = range(group, len(chunks), groups), []
        calls = ((shared, release(at), pieces, [options.seed, 0, at]) for at in members)
        for summary, handles in workers.persist(_Splitter.cut, calls, pieces):
            cuts.append(handles)
            set_aside.append(summary.validation)
            theirs.append(summary.champion_predictions)
            totals += summary.totals
            seen = row_keys.remember(seen, summary.keys)
            key_sum += int(summary.keys.sum())
            context.progress(Progress("encoding", len(set_aside), len(chunks)))
        joins = (([c.pop() for c in cuts], [options.seed, 1, group, at]) for at in range(pieces))
        for count, handles in workers.persist(_join, joins, 1):
            shards += handles if count else []
            n_rows += count

    rows = stack(*set_aside)
    if not n_rows:  # There are too few rows to spare any.
        shards, n_rows, rows = [workers.broadcast(rows)], len(rows), rows.head(0)
    return TrainingData(
        scan.encoder,
        scan.catalogue,
        _feature_space(scan, totals),
        shards,
        n_rows,
        n_parallel,
        Validation(rows, scan.loss, options.negative_rate) if len(rows) else None,
        np.concatenate(theirs),
        seen,
        row_keys.fingerprint(scan.encoder, key_sum),
    )
