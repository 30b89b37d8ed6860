"""Independent standard normal draws, several times faster than NumPy's.

A draw is inverse transform sampling: 16 random bits choose one of 65,536 equally likely quantiles.
The bits come from SplitMix64.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

from fm_core.jit.compiler import inline, kernel, u64
from fm_core.jit.hashing import mix64

_LEVELS = 1 << 16
_DRAWS_PER_WORD = 4


@cache
def normal_quantiles() -> np.ndarray:
    """A table whose mean is exactly 0 and whose variance is 1. No entry is 0."""
    shares = (np.arange(_LEVELS // 2) + 0.5) / _LEVELS
    lower = np.array(list(map(NormalDist().inv_cdf, shares.tolist())))
    table = np.concatenate([lower, -lower])
    return (table / table.std()).astype(np.float32)


def new_seed(rng: np.random.Generator) -> int:
    return u64(rng.bit_generator.random_raw())


@inline
def random_word(seed: int, count: int) -> int:
    """The 64 bits at place `count` of the stream `seed`."""
    return mix64(seed + u64(count) * u64(0x9E3779B97F4A7C15))


@inline
def normal_of(quantiles: np.ndarray, word: int) -> float:
    """The draw that the lowest 16 bits of `word` stand for."""
    return quantiles[word & u64(_LEVELS - 1)]


@kernel
def _fill_normals(quantiles: np.ndarray, seed: int, out: np.ndarray) -> None:
    for count in range(len(out)):
        word = random_word(seed, count)
        for place in range(_DRAWS_PER_WORD):
            out[count, place] = normal_of(quantiles, word >> u64(16 * place))


def normals_like(rng: np.random.Generator, array: np.ndarray) -> np.ndarray:
    """Fresh float32 draws in the shape of `array`."""
    drawn = np.empty((array.size // _DRAWS_PER_WORD + 1, _DRAWS_PER_WORD), np.float32)
    _fill_normals(normal_quantiles(), new_seed(rng), drawn)
    return drawn.ravel()[: array.size].reshape(array.shape)
