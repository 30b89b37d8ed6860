"""Keys of encoded rows: they fingerprint the data, and tell which rows a model has seen."""

import hashlib

import numpy as np

from fm_core.data.csr import CSRBatch, distinct, entries, value_at
from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.jit.compiler import kernel, u64
from fm_core.jit.hashing import scramble

SEEN = "seen"  # in a model's state: the smallest keys of its training rows, sorted
_REMEMBERED = 1 << 17


@kernel
def _fill_keys(rows: CSRBatch, labels: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        key = u64(labels[row])
        for entry in entries(rows, row):
            amount = u64(np.int64(value_at(rows.values, entry) * 65536))
            key += scramble((amount << u64(32)) + u64(rows.indices[entry]))
        keys[row] = scramble(key)


def keys_of(data: Dataset) -> np.ndarray:
    keys = np.empty(len(data), np.uint64)
    _fill_keys(data.rows, data.targets.view(np.uint32), keys)
    return keys


def remember(seen: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The smallest of both: all the keys of small data, and an even sample of large data's."""
    return distinct(np.concatenate([seen, keys[keys <= coverage(seen) * 2**64]]))[:_REMEMBERED]


def coverage(seen: np.ndarray) -> float:
    """The share of all rows that `seen` can speak for."""
    return 1.0 if len(seen) < _REMEMBERED else float(seen[-1]) / 2**64


def surely_unseen(seen: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return (keys <= coverage(seen) * 2**64) & (
        np.searchsorted(seen, keys) == np.searchsorted(seen, keys, "right")
    )


def fingerprint(encoder: Encoder, key_sum: int) -> str:
    """The same for the same rows under the same field options."""
    digest = hashlib.sha256(f"{key_sum % 2**64} {encoder.target} {encoder.weight:.9g}".encode())
    digest.update(encoder.slots[:, 0].sum().tobytes())
    digest.update(repr([(field.name, field.span) for field in encoder.fields]).encode())
    return digest.hexdigest()[:16]
