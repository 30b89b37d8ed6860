"""Exact Pólya-Gamma draws, which make logistic rows Gaussian (Polson, Scott and Windle, 2013).

For a shape b and a tilt c, the density of PG(b, c) is an inverse Gaussian's, with mean b / 2c and
shape b^2 / 4, times a constant and the series

    r(x) = sum_n (-1)^n (2n + b) Gamma(n + b) / (Gamma(b + 1) n!) exp(-n (n + b) / 2x)

which lies between 0 and 1. So a rejection sampler proposes from the inverse Gaussian, and accepts
with the chance r(x). For b up to 1 that takes under two tries on average. A larger shape is a sum
of smaller ones, and past 16 that sum is so nearly normal that two moments describe it.
"""

import math
from typing import NamedTuple

import numpy as np

from fm_core.jit.compiler import f32, inline, intp, kernel, u64
from fm_core.jit.random import new_seed, normal_of, normal_quantiles, random_word

_SHAPES = 1e-6, 2**24  # Outside these, float32 underflows or cannot count down.
_LARGEST_TILT = 1e6
_LARGEST_EXACT_SHAPE = 16
_LARGEST_DRAW, _TERMS = f32(3.5), 10  # r is 1e-6 there, and this many terms reach that accuracy.
_NEGLIGIBLE = f32(1e-15)  # Smaller factors would lead to subnormal numbers, which are slow.


class _Pending(NamedTuple):
    """The draws that are not yet complete, packed at the start of each array.

    `shapes` holds what is left of each shape. `accepted` is scratch space: it holds a normal draw,
    and then its proposal, or 0 if that is rejected.
    """

    places: np.ndarray
    shapes: np.ndarray
    tilts: np.ndarray
    accepted: np.ndarray


@inline
def _uniform(bits: int) -> float:
    """The number from 0 up to 1 that the lowest 24 bits stand for."""
    return f32(np.int32(bits & u64(0xFFFFFF))) * f32(2**-24)


@inline
def _exp_minus(x: float) -> float:
    """exp(-x) by scaling and squaring. A call to math.exp would keep the loop from using SIMD."""
    t = min(x, f32(32)) * f32(1 / 32)
    power = f32(1) + t * (f32(1) + t * (f32(1 / 2) + t * (f32(1 / 6) + t * f32(1 / 24))))
    for _ in range(5):
        power *= power
    return f32(1) / power


@inline
def _inverse_gaussian(shape: float, tilt: float, normal: float, uniform: float) -> float:
    """Michael, Schucany and Haas's (1976) transformation, in a form that holds at a tilt of 0."""
    twice = f32(2) * tilt
    root = abs(normal) + math.sqrt(normal * normal + shape * twice)
    smaller, larger = shape / root, root / twice
    takes_larger = uniform * (shape + twice * smaller * smaller) > shape
    return larger * larger if takes_larger else smaller * smaller


@inline
def _acceptance(shape: float, x: float) -> float:
    """r(x). Each term follows from the one before it."""
    step, decay = _exp_minus(f32(1) / x), _exp_minus((f32(1) + shape) / (f32(2) * x))
    summed, factor = f32(1), decay
    for n in range(1, _TERMS + 1):
        summed += f32(-1 if n % 2 else 1) * (f32(2 * n) + shape) * factor
        decay = max(decay * step, _NEGLIGIBLE)
        factor = max(factor * decay * (f32(n) + shape) * f32(1 / (n + 1)), _NEGLIGIBLE)
    return summed if x < _LARGEST_DRAW else f32(0)


@kernel
def _add_draws(pending: _Pending, quantiles: np.ndarray, seed: int, out: np.ndarray) -> None:
    """Propose for every pending draw at once, which uses SIMD, until none is left."""
    places, shapes, tilts, accepted = pending
    count, tries = len(out), 0
    while count:
        for at in range(count):  # A look-up in the next loop would stop it from using SIMD.
            accepted[at] = normal_of(quantiles, random_word(seed, tries + at))
        for at in range(count):
            shape, word = min(shapes[at], f32(1)), random_word(seed, tries + at)
            x = _inverse_gaussian(shape, tilts[at], accepted[at], _uniform(word >> u64(16)))
            accepted[at] = x if _uniform(word >> u64(40)) < _acceptance(shape, x) else f32(0)
        kept = u64(0)
        for at in range(count):
            out[places[at]] += accepted[at]
            left = shapes[at] - f32(accepted[at] > 0)
            places[kept], shapes[kept], tilts[kept] = places[at], left, tilts[at]
            kept += u64(left > 0)
        count, tries = intp(kept), tries + count


def _draw_by_moments(rng: np.random.Generator, shapes: np.ndarray, tilts: np.ndarray) -> np.ndarray:
    """A Gamma draw with the same mean and variance. Its cost does not grow with the shape."""
    tilts = np.fmin(np.abs(tilts, dtype=np.float64), _LARGEST_TILT).clip(1e-2)
    tanh = np.tanh(tilts / 2)
    mean, variance = tanh / (2 * tilts), (2 * tanh - tilts * (1 - tanh**2)) / (4 * tilts**3)
    return rng.standard_gamma(shapes * mean**2 / variance) * variance / mean


def draw_polya_gamma(rng: np.random.Generator, shapes: np.ndarray, tilts: np.ndarray) -> np.ndarray:
    """One draw of PG(shape, tilt) for each float32 pair."""
    if (is_large := shapes > _LARGEST_EXACT_SHAPE).any():
        drawn = np.empty(len(shapes), np.float32)
        drawn[is_large] = _draw_by_moments(rng, shapes[is_large], tilts[is_large])
        drawn[~is_large] = draw_polya_gamma(rng, shapes[~is_large], tilts[~is_large])
        return drawn
    drawn = np.zeros(len(shapes), np.float32)
    pending = _Pending(
        np.arange(len(shapes), dtype=np.uint32),
        shapes.clip(*_SHAPES),
        np.fmin(np.abs(tilts), _LARGEST_TILT),  # It also replaces NaN, so the loop always ends.
        np.empty_like(drawn),
    )
    _add_draws(pending, normal_quantiles(), new_seed(rng), drawn)
    return drawn
