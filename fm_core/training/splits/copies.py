"""Tell rows that were copied from rows that repeat by nature.

A copy on each side of the split lets a model pass by memory. But in a log with few fields, the same
features come back every day, and holding out all their rows would measure the wrong thing. Copies
always agree on the target, and repeats by nature do not.
"""

import math
from typing import NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.splines import SplineField
from fm_core.encoding.fields.vocabulary import OneHotField
from fm_core.jit.hashing import factorize, pair_keys
from fm_core.losses import Loss
from fm_core.training.row_keys import keys_of


class Repeats(NamedTuple):
    """What was found about rows with equal features.

    Attributes:
        are_copies: Whether they must stay on one side of the split.
        distinct_share: It is below 1 if the file was surely padded with copies. They are then
            merged into weighted rows, which are this share of all, and so add no false evidence.
    """

    are_copies: bool = False
    distinct_share: float = 1.0


def find_repeats(keys: np.ndarray, targets: np.ndarray, encoder: Encoder, loss: Loss) -> Repeats:
    """Judge a sample that holds every row of each of its feature hashes `keys`."""
    codes, firsts = factorize(keys)
    if len(firsts) == len(keys):
        return Repeats()
    labels = targets.view(np.uint32)
    copy_codes, originals = factorize(pair_keys(keys, labels))
    counts = np.bincount(copy_codes)
    classes = [counts[members] for members in loss.strata(targets[originals]) if len(members)]
    repeated = [1 - len(times) / times.sum() for times in classes]
    is_few = len(firsts) < defaults.MIN_COPIED_ROWS * min(len(keys) / len(firsts), 4)
    if (
        max(repeated) < defaults.MIN_COPY_SHARE
        or is_few
        or len(firsts) >= defaults.MAX_COPY_COVERAGE * _possible_rows(encoder)
        or counts.max() > defaults.VALIDATION_SHARE / 2 * len(keys)
    ):
        return Repeats()
    disagreement = np.count_nonzero(labels != labels[firsts][codes]) / (len(keys) - len(firsts))
    by_chance = 1 - ((np.bincount(factorize(labels.astype(np.uint64))[0]) / len(keys)) ** 2).sum()
    agree = disagreement < defaults.MAX_COPY_DISAGREEMENT * by_chance
    is_multiplied = any(len(times) >= 10 and np.gcd.reduce(times) > 1 for times in classes)
    is_oversampled = agree and max(repeated) > 0.5 and min(repeated) < defaults.MIN_COPY_SHARE
    if is_multiplied or is_oversampled:
        return Repeats(True, len(originals) / len(keys))
    return Repeats(bool(agree))


def _possible_rows(encoder: Encoder) -> float:
    """How many different rows the fields' values can make."""
    possible = 1.0
    for field in encoder.fields:
        if isinstance(field, OneHotField):
            possible *= max(field.size, 1)
        elif isinstance(field, SplineField):
            n_knots = len(field.splines[0].knots)
            possible *= n_knots if 0 < n_knots < defaults.MAX_SPLINE_KNOTS else math.inf
        else:
            return math.inf
    return possible


def merge_copies(data: Dataset) -> Dataset:
    """Keep one of each set of equal rows, with their total weight."""
    codes, firsts = factorize(keys_of(data.rows, data.targets)[1])
    kept = data.take(firsts.astype(np.intp))
    return Dataset(kept.rows, kept.targets, np.bincount(codes, data.weights).astype(np.float32))
