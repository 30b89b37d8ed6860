"""Turn the states of a sweep into a model's parameters."""

import numpy as np

from fm_core.jit.simd import aligned_zeros
from fm_core.models.parameters import ModelSpec, Parameters
from fm_core.solvers.bayes.state import SweepState
from fm_core.solvers.feature_space import FeatureSpace

# In the state, for each chain: how sure it is of each weight and factor. An update needs them.
WEIGHT_CERTAINTY, FACTOR_CERTAINTY = "weight_certainty", "factor_certainty"


def empty_draws(problem: FeatureSpace, shape: ModelSpec, draws: int, chains: int) -> Parameters:
    """Room for `draws` draws. Each chain owns an equal run of them."""
    state = {
        WEIGHT_CERTAINTY: np.zeros((chains, problem.weight_count), np.float32),
        FACTOR_CERTAINTY: np.zeros((chains, problem.features, shape.rank), np.float32),
    }
    linear = np.zeros((problem.weight_count, draws), np.float32)
    factors = aligned_zeros(problem.features, draws * shape.width)
    bias = np.zeros(draws)
    return Parameters(
        shape, problem.field_of, bias, linear, factors, pairs=problem.pairs, state=state
    )


def factors_of(parameters: Parameters, draw: int) -> np.ndarray:
    """A view of one draw's factors, (features, rank)."""
    first = draw * parameters.shape.width
    return parameters.factors[:, first : first + parameters.shape.rank]


def keep_draw(parameters: Parameters, draw: int, fit: SweepState) -> None:
    parameters.bias[draw], parameters.linear[:, draw] = fit.bias, fit.weights.values[:, 0]
    if fit.blocks:
        factors_of(parameters, draw)[:] = fit.factors()


def keep_certainty(parameters: Parameters, chain: int, fit: SweepState) -> None:
    parameters.state[WEIGHT_CERTAINTY][chain] = fit.weights.certainty[:, 0]
    if fit.blocks:
        parameters.state[FACTOR_CERTAINTY][chain] = fit.factors("certainty")
