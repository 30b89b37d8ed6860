"""Alternating least squares: the Gibbs sweep with no noise and one fixed prior.

It minimises the same objective as gradient descent.
"""

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.models.parameters import Parameters
from fm_core.progress import Listener, Progress
from fm_core.solvers.bayes.design import DesignMatrix
from fm_core.solvers.bayes.draws import empty_draws, keep_draw, keep_precisions
from fm_core.solvers.bayes.state import SweepState, initial_factors, new_block
from fm_core.solvers.bayes.sweep import Block
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters

SMALLEST_L2 = 1e-6  # Without any penalty, a feature with no rows would have no solution.


def solve(
    space: FeatureSpace, hyper: Hyperparameters, data: Dataset, seed: int, progress: Listener
) -> Parameters:
    """Run `hyper.epochs` sweeps."""

    def with_prior(values: np.ndarray) -> Block:
        means = np.zeros((1, values.shape[1]), np.float32)
        return new_block(values, means, means + np.float32(max(hyper.l2 or 0, SMALLEST_L2)))

    rng, design = np.random.default_rng(seed), DesignMatrix.sorted(space, data)
    weights = with_prior(np.zeros((space.n_weights, 1), np.float32))
    factors = initial_factors(space.n_features, hyper.rank, space.init_scale, rng)
    blocks = list(map(with_prior, factors))
    state = SweepState(design, space.initial_score, weights, blocks, hyper.rank)
    one_group = np.zeros(space.n_weights, np.int32)
    progress(Progress("fitting", 0, hyper.epochs))
    for done in range(1, hyper.epochs + 1):
        state.use(space.loss.irls_rows(design.data, state.scores()))
        state.move_bias(0)
        state.move_weights(one_group, weights.noise)
        for index, block in enumerate(blocks):
            state.move_factors(one_group, index, block.noise)
        progress(Progress("fitting", done, hyper.epochs))
    parameters = empty_draws(space, hyper.spec, draws=1, chains=1)
    keep_draw(parameters, 0, state)
    keep_precisions(parameters, 0, state)
    return parameters
