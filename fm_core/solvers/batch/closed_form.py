"""Exact least squares: w minimises |sqrt(W) (X w + w0 - y)|^2 + l2 |w|^2.

One-hot columns are collinear, and X^T X of a million features cannot be factored. LSMR needs
only products with the sparse X, and reaches the solution of least norm to rounding error.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsmr

from fm_core.data.dataset import Dataset
from fm_core.models.parameters import Parameters
from fm_core.progress import Listener, Progress
from fm_core.solvers.batch.gradient_descent import design_matrix
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters

_TOLERANCE = 1e-8


def solve(
    space: FeatureSpace, hyper: Hyperparameters, data: Dataset, seed: int, progress: Listener
) -> Parameters:
    """Run LSMR for at most `hyper.epochs` iterations."""
    progress(Progress("fitting"))
    x, weights, l2 = design_matrix(space, data), data.weights.astype(np.float64), hyper.l2 or 0.0
    # Centring takes the bias out of the problem, and so out of the penalty.
    means, centre = x.T @ weights / weights.sum(), np.average(data.targets, weights=weights)
    roots, rows = np.sqrt(weights), len(data)
    # With a penalty the solution is unique, so columns may be scaled for quicker convergence.
    scales = (x.multiply(x).T @ weights + l2) ** -0.5 if l2 else np.ones(x.shape[1])

    def forward(scaled: np.ndarray) -> np.ndarray:
        w = scaled * scales
        return np.concatenate([roots * (x @ w - means @ w), l2**0.5 * w])

    def backward(errors: np.ndarray) -> np.ndarray:
        weighted = roots * errors[:rows]
        return (x.T @ weighted - means * weighted.sum() + l2**0.5 * errors[rows:]) * scales

    system = LinearOperator((rows + x.shape[1], x.shape[1]), forward, backward, dtype=np.float64)
    wanted = np.concatenate([roots * (data.targets - centre), np.zeros(x.shape[1])])
    found = lsmr(system, wanted, atol=_TOLERANCE, btol=_TOLERANCE, conlim=0, maxiter=hyper.epochs)
    w = found[0] * scales
    return space.point_estimate(hyper.spec, centre - means @ w, w, np.empty((len(w), 0)))
