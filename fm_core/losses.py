"""Squared error, and the cross-entropy of the sigmoid of the score."""

import math

import numpy as np

from fm_core.jit.compiler import f32, inline


@inline
def loss_and_slope(binary: bool, score: float, target: float) -> tuple[float, float]:
    """One row's loss, and its derivative by the score."""
    if not binary:
        return f32(0.5) * (score - target) ** 2, score - target
    tail = math.exp(-abs(score))
    chance = (f32(1) if score >= 0 else tail) / (f32(1) + tail)
    return max(score, f32(0)) - score * target + math.log(f32(1) + tail), chance - target


def losses_and_slopes(
    binary: bool, scores: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for many rows, in NumPy and double precision."""
    if not binary:
        return 0.5 * (scores - targets) ** 2, scores - targets
    return np.logaddexp(0, scores) - scores * targets, sigmoid(scores) - targets


def sigmoid(scores: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -scores))
