"""Full-batch gradient descent: the whole method in plain NumPy and SciPy.

It minimises sum_r weight_r loss_r + l2 (|w|^2 + |V|^2) / 2. The bias has no penalty.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fm_core.data.csr import as_matrix
from fm_core.data.dataset import Dataset
from fm_core.models.parameters import Parameters
from fm_core.progress import Listener, Progress
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.online.epochs import diverged

_TOLERANCE = 1e-9  # Descent ends once no mean gradient is larger.
_MEMORY = 10  # A step must improve on the worst of this many recent objectives.


class Weights(NamedTuple):
    """The bias w0, the linear weights w (features), and the factors V (features, rank)."""

    bias: float
    linear: np.ndarray
    factors: np.ndarray


def scores(x: csr_array, squared: csr_array, weights: Weights) -> np.ndarray:
    """Return w0 + X w + sum_l ((X V)^2 - (X o X) V^2) / 2, where `squared` is X o X."""
    bias, w, v = weights
    return bias + x @ w + (((x @ v) ** 2).sum(axis=1) - squared @ (v**2).sum(axis=1)) / 2


def gradient(x: csr_array, squared: csr_array, weights: Weights, by_score: np.ndarray) -> Weights:
    """With g = `by_score`, return sum(g), X^T g, and X^T (g o X V) - ((X o X)^T g) o V."""
    v = weights.factors
    by_factors = x.T @ (by_score[:, None] * (x @ v)) - (squared.T @ by_score)[:, None] * v
    return Weights(by_score.sum(), x.T @ by_score, by_factors)


def design_matrix(space: FeatureSpace, data: Dataset) -> csr_array:
    return as_matrix(space.with_crosses(data.rows), space.n_weights)


def solve(
    space: FeatureSpace, hyper: Hyperparameters, data: Dataset, seed: int, progress: Listener
) -> Parameters:
    """Take steps of `learning_rate` times the mean gradient.

    Without a rate, each step has the Barzilai-Borwein length, under a non-monotone line search.
    """
    x, count, l2 = design_matrix(space, data), space.n_weights, hyper.l2 or 0
    squared, weight_sum = x.multiply(x), data.weights.sum(dtype=np.float64)

    def unpack(flat: np.ndarray) -> Weights:
        return Weights(flat[0], flat[1 : count + 1], flat[count + 1 :].reshape(count, hyper.rank))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = unpack(flat)
        with np.errstate(over="ignore", invalid="ignore"):
            score = scores(x, squared, weights)
            losses, by_score = space.loss.values_and_gradients(score, data.targets)
            parts = gradient(x, squared, weights, by_score * data.weights)
            by_flat = np.concatenate([np.ravel(part) for part in parts])
            by_flat[1:] += l2 * flat[1:]
            penalised = losses @ data.weights + l2 / 2 * flat[1:] @ flat[1:]
            return penalised / weight_sum, by_flat / weight_sum

    factors = np.random.default_rng(seed).normal(0, space.init_scale, count * hyper.rank)
    flat = np.concatenate([[space.initial_score], np.zeros(count), factors])
    value, direction = objective(flat)
    values, rate = [value], hyper.learning_rate or 1.0
    progress(Progress("fitting", 0, hyper.epochs))
    for done in range(1, hyper.epochs + 1):
        if np.abs(direction).max() < _TOLERANCE:
            break
        value, after = objective(flat - rate * direction)
        while not hyper.learning_rate and not value <= max(values[-_MEMORY:]):
            rate /= 4
            value, after = objective(flat - rate * direction)
        if not (math.isfinite(value) and value < 10 * values[0] + 1):
            raise diverged(hyper, f"step {done}")
        flat -= rate * direction
        if not hyper.learning_rate:
            curvature = direction @ (direction - after)
            rate *= direction @ direction / curvature if curvature > 0 else 2
        direction = after
        values.append(value)
        progress(Progress("fitting", done, hyper.epochs))
    bias, linear, factors = unpack(flat)
    return space.point_estimate(hyper.spec, bias, linear, factors)
