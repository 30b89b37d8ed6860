"""Full-batch gradient descent: the method in plain NumPy and SciPy, and the kernels' oracle.

It minimises sum_r weight_r loss_r + l2 (|w|^2 + |V|^2) / 2. The bias has no penalty.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fm_core.data.csr import as_matrix
from fm_core.data.dataset import Dataset
from fm_core.losses import losses_and_slopes
from fm_core.models.parameters import Parameters
from fm_core.progress import Listener, Progress
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters
from fm_core.solvers.online.epochs import diverged

_SETTLED = 1e-9  # the mean gradient at which descent ends
_MEMORY = 10  # a step must improve on the worst of this many recent objectives


class Weights(NamedTuple):
    bias: float
    linear: np.ndarray  # w (features)
    factors: np.ndarray  # V (features, rank)


def scores(x: csr_array, squared: csr_array, weights: Weights) -> np.ndarray:
    """w0 + X w + sum_l ((X V)^2 - (X o X) V^2) / 2"""
    bias, w, v = weights
    return bias + x @ w + (((x @ v) ** 2).sum(axis=1) - squared @ (v**2).sum(axis=1)) / 2


def gradient(x: csr_array, squared: csr_array, weights: Weights, slopes: np.ndarray) -> Weights:
    """With g the losses' slopes: sum(g), X^T g, and X^T (g o X V) - ((X o X)^T g) o V."""
    v = weights.factors
    by_factors = x.T @ (slopes[:, None] * (x @ v)) - (squared.T @ slopes)[:, None] * v
    return Weights(slopes.sum(), x.T @ slopes, by_factors)


def design(problem: FeatureSpace, data: Dataset) -> csr_array:
    return as_matrix(problem.with_pairs(data.rows), problem.weight_count)


def descend(
    problem: FeatureSpace, recipe: Hyperparameters, data: Dataset, seed: int, progress: Listener
) -> Parameters:
    """Steps of `learning_rate` on the mean gradient, or else of Barzilai and Borwein's length."""
    x, count, l2 = design(problem, data), problem.weight_count, recipe.l2 or 0
    squared, mass = x.multiply(x), data.weights.sum(dtype=np.float64)

    def unpack(flat: np.ndarray) -> Weights:
        return Weights(flat[0], flat[1 : count + 1], flat[count + 1 :].reshape(count, recipe.rank))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = unpack(flat)
        with np.errstate(over="ignore", invalid="ignore"):
            score = scores(x, squared, weights)
            losses, slopes = losses_and_slopes(problem.binary, score, data.targets)
            parts = gradient(x, squared, weights, slopes * data.weights)
            by_flat = np.concatenate([np.ravel(part) for part in parts])
            by_flat[1:] += l2 * flat[1:]
            return (losses @ data.weights + l2 / 2 * flat[1:] @ flat[1:]) / mass, by_flat / mass

    factors = np.random.default_rng(seed).normal(0, problem.first_spread, count * recipe.rank)
    flat = np.concatenate([[problem.constant_score], np.zeros(count), factors])
    value, slope = objective(flat)
    values, rate = [value], recipe.learning_rate or 1.0
    progress(Progress("fitting", 0, recipe.epochs))
    for done in range(1, recipe.epochs + 1):
        if np.abs(slope).max() < _SETTLED:
            break
        value, after = objective(flat - rate * slope)
        while not recipe.learning_rate and not value <= max(values[-_MEMORY:]):
            rate /= 4
            value, after = objective(flat - rate * slope)
        if not (math.isfinite(value) and value < 10 * values[0] + 1):
            raise diverged(recipe, f"step {done}")
        flat -= rate * slope
        if not recipe.learning_rate:
            bend = slope @ (slope - after)
            rate *= slope @ slope / bend if bend > 0 else 2
        slope = after
        values.append(value)
        progress(Progress("fitting", done, recipe.epochs))
    bias, linear, factors = unpack(flat)
    return problem.single_draw(recipe, bias, linear, factors[: problem.features])
