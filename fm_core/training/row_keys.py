"""Hashes of encoded rows. They fingerprint the data, and tell which rows a model has seen."""

import hashlib

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch, entries, sorted_unique, value_at
from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.jit.compiler import kernel, u64
from fm_core.jit.hashing import mix64

SEEN = "seen"
"""The name under which a model keeps the smallest hashes of its training rows, sorted."""


@kernel
def _fill_keys(rows: CSRBatch, labels: np.ndarray, keys: np.ndarray) -> None:
    """Fill `keys` with a hash of each row and its label, whatever the order of its entries."""
    for row in range(len(keys)):
        key = u64(labels[row])
        for entry in entries(rows, row):
            amount = u64(np.int64(value_at(rows.values, entry) * 65536))
            key += mix64((amount << u64(32)) + u64(rows.indices[entry]))
        keys[row] = mix64(key)


def keys_of(data: Dataset) -> np.ndarray:
    keys = np.empty(len(data), np.uint64)
    _fill_keys(data.rows, data.targets.view(np.uint32), keys)
    return keys


def remember(seen: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A bottom-k sketch of both. It has every key of small data, and a sample of large data's."""
    small = keys[keys <= coverage(seen) * 2**64]
    return sorted_unique(np.concatenate([seen, small]))[: defaults.REMEMBERED_ROWS]


def coverage(seen: np.ndarray) -> float:
    """The share of all rows that `seen` can speak for."""
    return 1.0 if len(seen) < defaults.REMEMBERED_ROWS else float(seen[-1]) / 2**64


def surely_unseen(seen: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Which keys would be in the sketch if their rows had been seen, but are not."""
    is_absent = np.searchsorted(seen, keys) == np.searchsorted(seen, keys, "right")
    return is_absent & (keys <= coverage(seen) * 2**64)


def fingerprint(encoder: Encoder, key_sum: int) -> str:
    """A short hash that is the same for the same rows under the same field options."""
    digest = hashlib.sha256(f"{key_sum % 2**64} {encoder.target} {encoder.weight:.9g}".encode())
    digest.update(encoder.hash_table[:, 0].sum().tobytes())
    digest.update(repr([(field.name, field.span) for field in encoder.fields]).encode())
    return digest.hexdigest()[:16]
