"""Keep the states of a sweep as a model's posterior draws."""

import numpy as np

from fm_core.jit.simd import aligned_zeros
from fm_core.models import ModelSpec
from fm_core.models.parameters import Parameters
from fm_core.solvers.bayes.state import SweepState
from fm_core.solvers.feature_space import FeatureSpace

WEIGHT_PRECISIONS, FACTOR_PRECISIONS = "weight_certainty", "factor_certainty"
"""The names under which a model keeps each chain's posterior precisions, for updates."""
LAST_DRAWS = "last_biases", "last_weights", "last_factors"
"""The names under which a compact model keeps the draws at which some chains stopped."""
_LAST_DRAW_VALUES = 1_000_000  # Chains after the first are kept only if all fit in so many.


def empty_draws(space: FeatureSpace, spec: ModelSpec, draws: int, chains: int) -> Parameters:
    """Room for so many draws. Each chain owns an equal run of them."""
    state = {
        WEIGHT_PRECISIONS: np.zeros((chains, space.n_weights), np.float32),
        FACTOR_PRECISIONS: np.zeros((chains, space.n_features, spec.rank), np.float32),
    }
    bias, linear = np.zeros(draws), np.zeros((space.n_weights, draws), np.float32)
    factors = aligned_zeros(space.n_features, draws * spec.width)
    tables = bias, linear, factors
    return Parameters(spec, space.field_of, *tables, crosses=space.crosses, state=state)


def factors_of(parameters: Parameters, draw: int) -> np.ndarray:
    """A view (features, rank) of one draw's factors."""
    first = draw * parameters.spec.width
    return parameters.factors[:, first : first + parameters.spec.rank]


def last_draw(parameters: Parameters, chain: int) -> tuple[float, np.ndarray, np.ndarray]:
    """The bias, linear weights and factors at which a chain stopped. Further chains reuse them."""
    if parameters.is_compact:
        tables = [parameters.state[name] for name in LAST_DRAWS]
        bias, weights, factors = (table[chain % len(table)] for table in tables)
        return float(bias), weights, factors
    chains = len(parameters.state[WEIGHT_PRECISIONS])
    draw = (chain % chains + 1) * (parameters.draws // chains) - 1
    return float(parameters.bias[draw]), parameters.linear[:, draw], factors_of(parameters, draw)


def last_draws(parameters: Parameters) -> dict[str, np.ndarray]:
    """What `last_draw` needs in a compact model. The next sweep's noise dwarfs their rounding."""
    fitting = _LAST_DRAW_VALUES // (len(parameters.linear) * (parameters.spec.rank + 1))
    chains = min(len(parameters.state[WEIGHT_PRECISIONS]), max(fitting, 1))
    tables = zip(*(last_draw(parameters, chain) for chain in range(chains)), strict=True)
    return {
        name: np.array(table, np.float16) for name, table in zip(LAST_DRAWS, tables, strict=True)
    }


def keep_draw(parameters: Parameters, draw: int, state: SweepState) -> None:
    parameters.bias[draw], parameters.linear[:, draw] = state.bias, state.weights.values[:, 0]
    if state.blocks:
        factors_of(parameters, draw)[:] = state.factors()


def keep_precisions(parameters: Parameters, chain: int, state: SweepState) -> None:
    parameters.state[WEIGHT_PRECISIONS][chain] = state.weights.posterior_precisions[:, 0]
    if state.blocks:
        parameters.state[FACTOR_PRECISIONS][chain] = state.factors("posterior_precisions")
