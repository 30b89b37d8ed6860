"""Exact least squares: w minimises |sqrt(W) (X w + w0 - y)|^2 + l2 |w|^2.

X^T X of a million features cannot be factored, so both methods here iterate, with products by the
sparse X. Frequent columns that are collinear, as a feature is with its crosses, would make the
iterations grow with the rows. So `_ridge` solves for those exactly, and iterates over the rest.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csc_array, hstack
from scipy.sparse.linalg import LinearOperator, lsmr

from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import kernel, u64
from fm_core.models.parameters import Parameters
from fm_core.progress import Listener, Progress
from fm_core.solvers.batch.gradient_descent import design_matrix
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters

_TOLERANCE = 1e-8
_LEAST_RELATIVE_PENALTY = 1e-10
"""Below this share of a column's squared norm, a penalty is too small for a Cholesky factor."""
_ENTRIES_PER_GRAM_CELL, _MAX_EXACT_COLUMNS = 4, 3000
"""The exact block grows with the data, so that it stays a small part of each iteration."""


def solve(
    space: FeatureSpace, hyper: Hyperparameters, data: Dataset, seed: int, progress: Listener
) -> Parameters:
    """Iterate at most `hyper.epochs` times."""
    progress(Progress("fitting"))
    x, l2 = design_matrix(space, data), hyper.l2 or 0.0
    roots = np.sqrt(data.weights, dtype=np.float64)
    x.data *= np.repeat(roots, np.diff(x.indptr))
    if max(x.nnz, *x.shape) < 2**31:  # Products are limited by the speed of memory.
        x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    x = x.tocsc()
    x.sum_duplicates()
    norms = np.ravel(x.power(2).sum(axis=0))
    centre = np.average(data.targets.astype(np.float64), weights=data.weights)
    y = roots * (data.targets - centre)
    if l2 > _LEAST_RELATIVE_PENALTY * norms.max(initial=0):
        bias, w = _ridge(x, roots, y, l2, norms, hyper.epochs)
    else:
        bias, w = _least_norm(x, roots, y, l2, hyper.epochs)
    return space.point_estimate(hyper.spec, centre + bias, w, np.empty((len(w), 0)))


def _least_norm(
    x: csc_array, ones: np.ndarray, y: np.ndarray, l2: float, limit: int
) -> tuple[float, np.ndarray]:
    """Return the bias and the weights of least norm, by LSMR. `ones` is the bias's column."""
    means = x.T @ ones / (ones @ ones)  # Centring takes the bias out of the problem.
    centred = LinearOperator(
        x.shape,
        lambda w: x @ w - ones * (means @ w),
        lambda errors: x.T @ errors - means * (ones @ errors),
        dtype=np.float64,
    )
    w = lsmr(centred, y, l2**0.5, _TOLERANCE, _TOLERANCE, conlim=0, maxiter=limit)[0]
    return -means @ w, w


@kernel
def _add_gram(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Add the lower triangle of A^T A to `out`, for CSR rows with sorted, distinct indices."""
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            sums, value = out[indices[entry]], values[entry]
            for other in range(u64(indptr[row]), u64(entry + 1)):
                sums[u64(indices[other])] += value * values[other]


def _ridge(
    x: csc_array, ones: np.ndarray, y: np.ndarray, l2: float, norms: np.ndarray, limit: int
) -> tuple[float, np.ndarray]:
    """Return the bias and the weights, by conjugate gradients on a Schur complement.

    A holds the columns of largest `norms` and the bias, and B the others. With G = A^T A + l2 I and
    P = I - A G^-1 A^T, the weights of B solve (B^T P B + l2 I) b = B^T P y.
    """
    n_exact = min(math.isqrt(x.nnz // _ENTRIES_PER_GRAM_CELL), _MAX_EXACT_COLUMNS)
    exact, others = np.split(np.argsort(-norms), [n_exact])
    # A is stored by row and B by column, so that random reads stay within short vectors. Columns
    # of equal length stand together, which lets the processor predict their loops.
    others = others[np.argsort(np.diff(x.indptr)[others], kind="stable")]
    a, b = hstack([x[:, exact], csc_array(ones[:, None])], "csc").tocsr(), x[:, others]
    gram = np.diag([*[l2] * len(exact), 0.0])
    _add_gram(a.indptr.astype(np.int64), a.indices.astype(np.int32, copy=False), a.data, gram)
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)

    def fit_exact(targets: np.ndarray) -> np.ndarray:
        return cho_solve(factor, a.T @ targets, check_finite=False)

    def correlate(targets: np.ndarray) -> np.ndarray:
        return b.T @ (targets - a @ fit_exact(targets))

    # Scaling by the root of the diagonal is a compromise. Ids converge soonest with the whole
    # diagonal, and crosses with none of it.
    scales, w = (norms[others] + l2) ** -0.5, np.empty(len(norms))
    found = _conjugate_gradients(lambda v: correlate(b @ v) + l2 * v, correlate(y), scales, limit)
    *w[exact], bias = fit_exact(y - b @ found)
    w[others] = found
    return bias, w


def _conjugate_gradients(
    multiply: Callable[[np.ndarray], np.ndarray], wanted: np.ndarray, scales: np.ndarray, limit: int
) -> np.ndarray:
    """Solve multiply(v) = wanted in at most `limit` steps, with `scales` as the preconditioner.

    SciPy's `cg` names its tolerance differently in the versions that we support.
    """
    found, residual, direction = np.zeros(len(wanted)), wanted.copy(), scales * wanted
    size = first_size = residual @ direction
    for _ in range(limit):
        if size <= _TOLERANCE**2 * first_size:
            break
        product = multiply(direction)
        step = size / (direction @ product)
        found += step * direction
        residual -= step * product
        scaled = scales * residual
        size, previous = residual @ scaled, size
        direction *= size / previous
        direction += scaled
    return found
