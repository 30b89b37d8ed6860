"""Encode the chunks, hold some rows out, and deal the others into shuffled shards.

Every chunk gives an equal, random piece to every shard, so a sorted file trains like a shuffled
one. Many chunks are dealt in groups that each span the whole source, which bounds the pieces.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fm_core.data.dataset import Dataset, stack
from fm_core.data.table import Chunk
from fm_core.encoding.encoder import Encoder
from fm_core.options import Options
from fm_core.parallel.budget import MB
from fm_core.parallel.workers import Handle, Workers, itself
from fm_core.predictor import Predictor
from fm_core.progress import Listener, Progress
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.training import row_keys
from fm_core.training.scan import Surveyed, unpacked

_FEWEST_TO_VALIDATE = 50
_USUAL_SHARE, _SMALL_DATA_SHARE, _SMALL_DATA = 0.1, 0.2, 5_000
_USUAL_MOST_HELD, _MOST_HELD = 100_000, 250_000
_SHARD_BYTES = 20 * MB
_ROUNDS = 8  # at least, in an epoch on several workers
_GROUP = 64


@dataclass(frozen=True)
class Dealt:
    problem: FeatureSpace
    shards: list[Handle]  # their weights have mean 1, as have the held-out rows'
    held: Dataset | None
    rival_predictions: np.ndarray  # for each held-out row; NaN where the rival may have seen it
    rows: int  # in the shards
    seen: np.ndarray
    fingerprint: str

    @property
    def entries(self) -> float:
        return self.rows * self.problem.row_length

    def sample(self, workers: Workers, rows: int) -> list[Dataset]:
        """The first shards in memory, cut down to `rows` rows."""
        count = min(math.ceil(len(self.shards) * rows / self.rows), len(self.shards))
        each = rows if rows >= self.rows else math.ceil(rows / count)
        return list(workers.fetch(Dataset.head, [(shard, each) for shard in self.shards[:count]]))

    def gather(self, workers: Workers) -> Dataset:
        return stack(*workers.fetch(itself, [(shard,) for shard in self.shards]))


class _Rules(NamedTuple):
    encoder: Encoder
    mean_weight: float
    share: float
    rival: Predictor | None


class _Summary(NamedTuple):
    held: Dataset
    rival_predictions: np.ndarray
    totals: np.ndarray  # entries, and weight times target
    keys: np.ndarray


def _held_share(options: Options, rows: int) -> float:
    if options.task == "ranking":
        return 0  # its solver splits the rows itself
    if options.validation is not None:
        return min(options.validation, _MOST_HELD / rows)
    if rows < _FEWEST_TO_VALIDATE:
        return 0
    return min(_SMALL_DATA_SHARE if rows < _SMALL_DATA else _USUAL_SHARE, _USUAL_MOST_HELD / rows)


def _unseen_by(rival: Predictor, chunk: Chunk, rules: _Rules, luck: np.ndarray) -> np.ndarray:
    """The rival's predictions of some rows that it was not trained on, and NaN for the others."""
    theirs = replace(rival.encoder.target, weight=rules.encoder.target.weight)
    data = replace(rival.encoder, target=theirs).labelled(chunk)
    seen = rival.parameters.state.get(row_keys.SEEN, np.empty(0, np.uint64))
    wanted = luck < max(rules.share, min(rules.share / row_keys.coverage(seen), 0.5))
    chosen = np.flatnonzero(wanted & row_keys.surely_unseen(seen, row_keys.keys_of(data)))
    predictions = np.full(len(data), np.nan)
    predictions[chosen] = rival.predict_encoded(data.take(chosen).rows)
    return predictions


def _stratified_uniforms(data: Dataset, binary: bool, rng: np.random.Generator) -> np.ndarray:
    """Evenly spread draws within each class, so that rare positives are held out in proportion."""
    uniforms, is_positive = np.empty(len(data)), binary & (data.targets > 0)
    for members in (np.flatnonzero(~is_positive), np.flatnonzero(is_positive)):
        if len(members):
            uniforms[members] = (rng.permutation(len(members)) + rng.random()) / len(members)
    return uniforms


def _cut(chunk: Chunk, rules: _Rules, pieces: int, seed: list[int]) -> tuple[Any, ...]:
    chunk = unpacked(chunk)
    data, rng = rules.encoder.labelled(chunk), np.random.default_rng(seed)
    data = replace(data, weights=(data.weights / rules.mean_weight).astype(np.float32))
    luck = _stratified_uniforms(data, rules.encoder.target.binary, rng)
    theirs = np.full(len(data), np.nan)
    if rules.rival and len(data):
        theirs = _unseen_by(rules.rival, chunk, rules, luck)
    is_held = (luck < rules.share) | ~np.isnan(theirs)
    totals = np.array([len(data.rows.indices), (data.weights * data.targets).sum(dtype=np.float64)])
    held = data.take(np.flatnonzero(is_held))
    summary = _Summary(held, theirs[is_held], totals, row_keys.keys_of(data))
    others = np.flatnonzero(~is_held)
    owners = rng.permutation(np.arange(len(others)) + rng.integers(pieces)) % pieces
    by_owner = others[np.argsort(owners.astype(np.uint16), kind="stable")]
    ends = np.cumsum(np.bincount(owners, minlength=pieces))
    return summary, *map(data.take, np.split(by_owner, ends[:-1]))


def _join(pieces: list[Dataset], seed: list[int]) -> tuple[int, Dataset]:
    shard = stack(*pieces)
    return len(shard), shard.take(np.random.default_rng(seed).permutation(len(shard)))


def _shared_fallbacks(encoder: Encoder) -> tuple[int, ...]:
    """The fallbacks of fields in which some values are pooled and others have a feature."""
    return tuple(
        field.fallback
        for field in encoder.fields
        if 0 < np.count_nonzero(field.vocabulary.features == field.fallback) < field.size
    )


def deal(
    surveyed: Surveyed, options: Options, rival: Predictor | None,
    workers: Workers, lanes: int, progress: Listener,
) -> Dealt:  # fmt: skip
    """Empties `surveyed.chunks` as it goes. `lanes` is how many shards will be learned at once."""
    encoder, chunks, total = surveyed.encoder, surveyed.chunks, len(surveyed.chunks)
    share = _held_share(options, surveyed.rows)
    rules = workers.share(_Rules(encoder, surveyed.mean_weight, share, rival))
    wanted = max(surveyed.nbytes / _SHARD_BYTES, _ROUNDS * lanes if lanes > 1 else 1)
    groups = min(math.ceil(wanted / _GROUP), total)
    pieces = math.ceil(wanted / groups / lanes) * lanes

    def release(index: int) -> Handle:
        chunk, chunks[index] = chunks[index], None
        return chunk

    shards, held, theirs = [], [], []
    totals, seen, key_sum, rows = np.zeros(2), np.empty(0, np.uint64), 0, 0
    for group in range(groups):
        calls = (
            (release(index), rules, pieces, [options.seed, 0, index])
            for index in range(group, total, groups)
        )
        cuts = []
        for summary, handles in workers.keep(_cut, calls, pieces):
            cuts.append(handles)
            held.append(summary.held)
            theirs.append(summary.rival_predictions)
            totals += summary.totals
            seen = row_keys.remember(seen, summary.keys)
            key_sum += int(summary.keys.sum())
            progress(Progress("encoding", len(held), total))
        joins = (
            ([cut.pop() for cut in cuts], [options.seed, 1, group, at]) for at in range(pieces)
        )
        for n_rows, handles in workers.keep(_join, joins, 1):
            shards += handles if n_rows else []
            rows += n_rows

    entries, mean_target = totals / surveyed.rows
    roles = np.unique([role for _, role in encoder.groups], return_inverse=True)[1]
    problem = FeatureSpace(
        encoder.target.binary, encoder.n_fields, encoder.field_of, encoder.group_of, roles,
        float(mean_target), surveyed.mean_weight, max(float(entries), 1.0),
        negative_rate=options.negative_rate, fallbacks=_shared_fallbacks(encoder),
    )  # fmt: skip
    held_out = stack(*held)
    if not rows:  # too few rows to spare any
        shards, rows, held_out = [workers.share(held_out)], len(held_out), held_out.head(0)
    fingerprint = row_keys.fingerprint(encoder, key_sum)
    return Dealt(problem, shards, held_out or None, np.concatenate(theirs), rows, seen, fingerprint)
