"""Hashes of encoded rows. They fingerprint the data, and tell which rows a model has seen."""

import hashlib

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch, entries, sorted_unique, value_at
from fm_core.encoding.encoder import Encoder
from fm_core.jit.compiler import kernel, u64
from fm_core.jit.hashing import factorize, mix64, pair_keys

NO_KEYS = np.empty(0, np.uint64)


@kernel
def _fill_keys(rows: CSRBatch, labels: np.ndarray, keys: np.ndarray) -> None:
    """Fill `keys` (2, rows) with hashes that do not depend on the order of a row's entries."""
    for row in range(len(labels)):
        key = u64(0)
        for entry in entries(rows, row):
            amount = u64(np.int64(value_at(rows.values, entry) * 65536))
            key += mix64((amount << u64(32)) + u64(rows.indices[entry]))
        keys[0, row], keys[1, row] = mix64(key), mix64(key + u64(labels[row]))


def keys_of(rows: CSRBatch, targets: np.ndarray) -> np.ndarray:
    """Two hashes of each row: of its features alone, and of those with its float32 target."""
    keys = np.empty((2, len(targets)), np.uint64)
    _fill_keys(rows, targets.view(np.uint32), keys)
    return keys


@kernel
def _count_earlier(codes: np.ndarray, totals: np.ndarray, earlier: np.ndarray) -> None:
    """Set `earlier[i]` to the number of times that `codes[i]` occurs before i."""
    for at in range(len(codes)):
        earlier[at] = totals[codes[at]]
        totals[codes[at]] += 1


def numbered(keys: np.ndarray) -> np.ndarray:
    """Hash each key with the count of its earlier occurrences, so that repeats are told apart."""
    codes, firsts = factorize(keys)
    earlier = np.empty(len(keys), np.uint64)
    _count_earlier(codes, np.zeros(len(firsts), np.uint64), earlier)
    return pair_keys(earlier, keys)


def uniforms_of(keys: np.ndarray, seed: int) -> np.ndarray:
    """A uniform draw for each key, which is the same for equal keys."""
    return (pair_keys(seed, keys) >> np.uint64(11)) / 2**53


def remember(seen: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A bottom-k sketch of both. It has every key of small data, and a sample of large data's."""
    return sorted_unique(np.concatenate([seen, keys[covers(seen, keys)]]))[
        : defaults.REMEMBERED_ROWS
    ]


def covers(seen: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Which keys would be in the sketch if their rows had been seen."""
    return keys <= (seen[-1] if len(seen) >= defaults.REMEMBERED_ROWS else ~np.uint64(0))


def holds(seen: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Which keys are among the sorted keys `seen`."""
    return np.searchsorted(seen, keys) < np.searchsorted(seen, keys, "right")


def fingerprint(encoder: Encoder, key_sum: int) -> str:
    """A short hash that is the same for the same rows under the same field options."""
    digest = hashlib.sha256(f"{key_sum % 2**64} {encoder.target} {encoder.weight:.9g}".encode())
    digest.update(encoder.hash_table[:, 0].sum().tobytes())
    digest.update(repr([(field.name, field.span) for field in encoder.fields]).encode())
    return digest.hexdigest()[:16]
