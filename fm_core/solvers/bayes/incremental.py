"""Continue a Gibbs or ALS model on new rows only.

This uses a diagonal Gaussian approximation of the previous posterior as the prior. A few sweeps
over the new rows then move each draw to the new posterior. Features that those rows lack do not
move. A new feature's prior has the mean and the variance of the others in its group.
"""

from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import Dataset
from fm_core.jit.random import normals_like
from fm_core.models import ModelSpec
from fm_core.models.parameters import NOISE, Parameters
from fm_core.solvers.bayes.design import DesignMatrix
from fm_core.solvers.bayes.draws import (
    FACTOR_PRECISIONS,
    WEIGHT_PRECISIONS,
    empty_draws,
    factors_of,
)
from fm_core.solvers.bayes.state import SweepState, in_blocks, new_block
from fm_core.solvers.bayes.sweep import PRECISION, Block
from fm_core.solvers.feature_space import FeatureSpace


def _set_new_priors(
    values: np.ndarray, precisions: np.ndarray, groups: np.ndarray, is_old: np.ndarray
) -> None:
    """Give new features their group's mean and precision. Tables are (features, chains, ...)."""
    for group in np.unique(groups[~is_old]):
        new = (groups == group) & ~is_old
        peers = values[(groups == group) & is_old][: defaults.NEW_FEATURE_PEERS]
        if len(peers) > 1:
            values[new], variance = peers.mean(axis=0), peers.var(axis=0).mean(axis=1)
            precisions[new] = 1 / (variance + 1e-8)
        else:
            precisions[new] = 1 / defaults.NEW_GROUP_VARIANCE


class IncrementalUpdate:
    """A copy of `base` with room for new features, which `move_chain` fits to the new rows.

    The sweeps cover only the features that those rows hold. `l2` is the prior precision of an ALS
    model's new features.
    """

    def __init__(
        self, base: Parameters, space: FeatureSpace, spec: ModelSpec, l2: float, data: Dataset
    ) -> None:
        self._loss, self._is_sampled = space.loss, NOISE in base.state
        old, self.chains = len(base.field_of), len(base.state[WEIGHT_PRECISIONS])
        self.parameters = model = empty_draws(space, spec, base.draws, self.chains)
        places = np.r_[:old, space.n_features : space.n_features + len(base.linear) - old]
        is_old = np.zeros(space.n_weights, bool)
        is_old[places] = True
        model.bias[:], model.linear[places] = base.bias, base.linear
        model.factors[:old] = base.factors
        for name, known in ((WEIGHT_PRECISIONS, places), (FACTOR_PRECISIONS, slice(old))):
            model.state[name][:] = l2
            model.state[name][:, known] = base.state[name]
        if self._is_sampled:
            model.state[NOISE] = base.state[NOISE]
            self._learn_new_priors(space, is_old)

        expanded = space.with_crosses(data.rows)
        self._used = np.flatnonzero(np.bincount(expanded.indices))
        self._used_factors = self._used[self._used < space.n_features]
        self._is_old, number_of = is_old[self._used], np.zeros(space.n_weights, np.uint32)
        number_of[self._used] = np.arange(len(self._used))
        rows, expanded = (r._replace(indices=number_of[r.indices]) for r in (data.rows, expanded))
        self._design = DesignMatrix.of(replace(data, rows=rows), expanded, len(self._used))

    def _learn_new_priors(self, space: FeatureSpace, is_old: np.ndarray) -> None:
        model, size = self.parameters, space.n_features
        linear = model.linear.reshape(len(is_old), self.chains, -1)
        _set_new_priors(linear, model.state[WEIGHT_PRECISIONS].T, space.weight_groups, is_old)
        if rank := model.spec.rank:
            factors = model.factors.reshape(size, self.chains, -1, model.spec.width)[..., :rank]
            precisions = model.state[FACTOR_PRECISIONS].swapaxes(0, 1)
            _set_new_priors(factors, precisions, space.group_of, is_old[:size])

    def move_chain(self, chain: int, sweeps: int, seed: int) -> None:
        """Move one chain's draws, and add what the new rows teach to its posterior precisions."""
        model, rng = self.parameters, np.random.default_rng([seed, chain])
        used, used_factors, each = self._used, self._used_factors, model.draws // self.chains
        of_weights = model.state[WEIGHT_PRECISIONS][chain]
        of_factors = model.state[FACTOR_PRECISIONS][chain]
        precisions = [of_weights[used, None], *in_blocks(of_factors[used_factors])]
        for draw in range(chain * each, (chain + 1) * each):
            factors = factors_of(model, draw)
            values = [model.linear[used, draw, None], *in_blocks(factors[used_factors])]
            weights, *blocks = map(new_block, values, map(np.copy, values), precisions)
            state = SweepState(self._design, model.bias[draw], weights, blocks, model.spec.rank)
            if self._is_sampled and (noise_variance := model.state[NOISE][0]):
                state.errors[:, PRECISION] /= noise_variance
            for _ in range(sweeps):
                self._sweep(state, rng)
            model.linear[used, draw] = weights.values[:, 0]
            if blocks:
                factors[used_factors] = state.factors()
        of_weights[used] = weights.posterior_precisions[:, 0]
        if blocks:
            of_factors[used_factors] = state.factors("posterior_precisions")

    def _sweep(self, state: SweepState, rng: np.random.Generator) -> None:
        data, own_prior = self._design.data, np.arange(len(self._used), dtype=np.int32)
        if self._is_sampled:
            state.use(self._loss.augmented_rows(data, state.scores(), rng))
        else:
            state.use(self._loss.irls_rows(data, state.scores()))
        state.move_weights(own_prior, self._noise(state.weights, rng))
        for index, block in enumerate(state.blocks):
            state.move_factors(own_prior, index, self._noise(block, rng))

    def _noise(self, block: Block, rng: np.random.Generator) -> np.ndarray:
        """An old feature's prior mean is already a draw, so it gets only the new rows' share."""
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.fmax(1 - block.precisions / block.posterior_precisions, 0)
        share[~self._is_old[: len(share)]] = 1
        return normals_like(rng, block.values) * np.sqrt(share) * np.float32(self._is_sampled)
