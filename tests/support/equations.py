"""The models' equations, written as slowly and literally as possible."""

from itertools import combinations

import numpy as np

from fm_core.jit.simd import padded
from fm_core.models.ffm import QUAD


def pair_weight(spec, factors, field_weights, i, j, field_i, field_j):
    if spec.name == "ffm":
        block = padded(spec.rank, QUAD)
        return (
            factors[i, field_j * block :][: spec.rank] @ factors[j, field_i * block :][: spec.rank]
        )
    product = factors[i, : spec.rank] @ factors[j, : spec.rank]
    if spec.name == "fwfm":
        return product * (
            1 + field_weights[max(field_i, field_j) * spec.n_fields + min(field_i, field_j)]
        )
    return product


def score(spec, bias, weights, factors, field_weights, entries):
    """`entries` are one row's (feature, field, x)."""
    total = bias + sum(weights[i] * x for i, _, x in entries)
    for (i, field_i, x_i), (j, field_j, x_j) in combinations(entries, 2):
        total += pair_weight(spec, factors, field_weights, i, j, field_i, field_j) * x_i * x_j
    return total


def finite_differences(function, array, step=1e-5):
    """The gradient of function() by each number in `array`."""
    gradient = np.zeros(array.shape)
    for at in np.ndindex(array.shape):
        middle = array[at]
        array[at] = middle + step
        above = function()
        array[at] = middle - step
        gradient[at] = (above - function()) / (2 * step)
        array[at] = middle
    return gradient
