"""Alternating least squares: the Gibbs sweep with no noise and one fixed prior.

It minimises the same objective as gradient descent.
"""

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.models.parameters import Parameters
from fm_core.progress import Listener, Progress
from fm_core.solvers.bayes.draws import empty_draws, keep_certainty, keep_draw
from fm_core.solvers.bayes.state import Design, SweepState, first_factors, new_layer
from fm_core.solvers.bayes.sweep import Layer
from fm_core.solvers.feature_space import FeatureSpace, Hyperparameters

SMALLEST_L2 = 1e-6  # so that a feature with no rows has a solution


def alternate(
    problem: FeatureSpace, recipe: Hyperparameters, data: Dataset, seed: int, progress: Listener
) -> Parameters:
    def layer(values: np.ndarray) -> Layer:
        means = np.zeros((1, values.shape[1]), np.float32)
        return new_layer(values, means, means + np.float32(max(recipe.l2 or 0, SMALLEST_L2)))

    weights = layer(np.zeros((problem.weight_count, 1), np.float32))
    rng = np.random.default_rng(seed)
    factors = first_factors(problem.features, recipe.rank, problem.first_spread, rng)
    blocks = list(map(layer, factors))
    design = Design.for_sweeps(problem, data)
    fit = SweepState(design, problem.binary, problem.constant_score, weights, blocks, recipe.rank)
    one_group = np.zeros(problem.weight_count, np.int32)
    progress(Progress("fitting", 0, recipe.epochs))
    for done in range(1, recipe.epochs + 1):
        if problem.binary:
            fit.reweight_working_rows()
        fit.move_bias(0)
        fit.move_weights(one_group, weights.noise)
        for index, block in enumerate(blocks):
            fit.move_factors(one_group, index, block.noise)
        progress(Progress("fitting", done, recipe.epochs))
    parameters = empty_draws(problem, recipe.shape(problem), draws=1, chains=1)
    keep_draw(parameters, 0, fit)
    keep_certainty(parameters, 0, fit)
    return parameters
