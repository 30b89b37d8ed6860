"""What a compact model keeps of the draws' spread, for intervals.

The posterior variance of a row's score is taken as sum(u x^2), with one number u for each feature,
and a last one for the bias, whose x is 1. A rare value has a large u.
"""

import numpy as np

from fm_core.data.csr import CSRBatch, as_matrix, row_of_entries, take_rows, values_of
from fm_core.jit.compiler import kernel
from fm_core.losses import Loss
from fm_core.models.parameters import FEATURE_VARIANCES, NOISE, SCORE, Parameters

SWAP_VARIANCES = "swap_variances"
"""In a compact model's state, what each field adds to that variance if its value is replaced.

Rows may fix the sum of two effects, such as a user's and their postcode's, and neither one alone.
"""

_ITERATIONS, _SMALLEST = 12, 1e-12
_BISECTIONS = 30
_FEWEST_ROWS = 20
_LEVEL, _REACH = 0.9, 1.6449
_INFLATIONS = 2 ** (np.arange(-16, 65) / 8)
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


def _ones(n_rows: int) -> CSRBatch:
    return CSRBatch(np.arange(n_rows + 1), np.zeros(n_rows, np.uint32))


def fit_feature_variances(rows: CSRBatch, variances: np.ndarray, n_features: int) -> np.ndarray:
    """Fit u by the multiplicative updates for Itakura-Saito divergence, a relative error."""
    from scipy.sparse import hstack

    squares = as_matrix(rows._replace(values=values_of(rows) ** 2), n_features)
    squares = hstack([squares, as_matrix(_ones(rows.n_rows), 1)], format="csr")
    sums = squares.T @ np.ones(rows.n_rows)
    fitted = (sums > 0) / np.sqrt(sums + 1)
    for _ in range(_ITERATIONS):
        inverse = 1 / (squares @ fitted + _SMALLEST)
        fitted *= squares.T @ (variances * inverse**2) / (squares.T @ inverse + _SMALLEST)
    return fitted.astype(np.float32)


def score_variances(feature_variances: np.ndarray, rows: CSRBatch) -> np.ndarray:
    terms = feature_variances[rows.indices] * values_of(rows).astype(np.float64) ** 2
    return np.bincount(row_of_entries(rows), terms, rows.n_rows) + float(feature_variances[-1])


@kernel
def _solve_means(loss: Loss, nodes: tuple, deviations: np.ndarray, scores: np.ndarray) -> None:
    """Replace each score by bisection, with Gauss-Hermite quadrature for the mean prediction."""
    places, weights = nodes
    for row in range(len(scores)):
        wanted, deviation = loss.inverse_link(scores[row]), deviations[row]
        step = places[-1] * deviation
        for _ in range(_BISECTIONS if deviation else 0):
            mean = 0.0
            for node in range(len(places)):
                mean += weights[node] * loss.inverse_link(scores[row] + places[node] * deviation)
            step /= 2
            scores[row] += step if mean < wanted else -step


def posterior_means(loss: Loss, scores: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The mean of each normal score that has this variance and predicts as `scores` on average.

    A student's score stands for the draws' mean prediction. Under a curved link, such as the
    sigmoid, that is not their mean score, on which an interval is centred.
    """
    means = scores.astype(np.float64)
    _solve_means(loss, (_NODES, _NODE_WEIGHTS / _NODE_WEIGHTS.sum()), np.sqrt(variances), means)
    return means


def inflation_for_new_rows(
    student: Parameters, teacher: Parameters, loss: Loss, rows: CSRBatch
) -> float | None:
    """The factor on u with which a 90% interval holds 90% of the teacher's distribution.

    u is fitted to the training rows, about which the teacher is surer than about new ones. Rows
    with a feature that training lacked are left out, because they say nothing about u. None means
    that too few are left.
    """
    from scipy.special import ndtr

    feature_variances, noise = student.state[FEATURE_VARIANCES], student.state[NOISE][0]
    untrained = np.bincount(row_of_entries(rows), feature_variances[rows.indices] == 0, rows.n_rows)
    rows = take_rows(rows, np.flatnonzero(untrained == 0))
    if rows.n_rows < _FEWEST_ROWS:
        return None
    fitted, (_, means, variances) = score_variances(feature_variances, rows), teacher.score(rows)
    offsets = posterior_means(loss, student.score(rows)[SCORE], fitted) - means
    deviations = np.sqrt(noise + variances + _SMALLEST)
    for inflation in _INFLATIONS.tolist():
        reach = _REACH * np.sqrt(noise + inflation * fitted)
        held = ndtr((offsets + reach) / deviations) - ndtr((offsets - reach) / deviations)
        if held.mean() >= _LEVEL:
            break
    return inflation
