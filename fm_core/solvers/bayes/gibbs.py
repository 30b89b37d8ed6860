"""Gibbs sampling: one Markov chain over the weights, their priors and the noise."""

from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.jit.random import normals_like
from fm_core.solvers.bayes.design import DesignMatrix
from fm_core.solvers.bayes.priors import Prior
from fm_core.solvers.bayes.start import Start
from fm_core.solvers.bayes.state import SweepState, in_blocks, initial_factors
from fm_core.solvers.bayes.sweep import PRECISION, RESIDUAL
from fm_core.solvers.feature_space import FeatureSpace

_REFRESH_SWEEPS = 50  # The residuals are recomputed this often, before rounding errors build up.
_PRIOR_DRAWS = 8  # A model stores no priors. These many draws find them again from its weights.


class Chain:
    """A chain whose first factors are `init_scale` times the usual size."""

    def __init__(
        self,
        space: FeatureSpace,
        rank: int,
        init_scale: float,
        design: DesignMatrix,
        seed: list[int],
    ) -> None:
        self._space, self._rng = space, np.random.default_rng(seed)
        row_length, units = Start.of(space, design)
        space = replace(space, row_length=row_length)
        roles, n_groups, scale = space.role_of, len(space.role_of), init_scale * space.init_scale
        weights = np.zeros((1, space.n_weights, 1), np.float32)
        scales = (scale * np.sqrt(units)).astype(np.float32)[space.group_of, None]
        factors = initial_factors(space.n_features, rank, scales, self._rng)
        # A cross that no row holds has weight zero, so the others' prior mean must be zero too.
        cross_roles = np.full(space.weight_groups.max() + 1 - n_groups, roles.max() + 1)
        variance = defaults.LINEAR_PRIOR_VARIANCE / space.row_length
        all_roles, all_units = np.r_[roles, cross_roles], np.r_[units, np.ones(len(cross_roles))]
        self._weights = Prior(
            space.weight_groups, all_roles, weights, variance, n_groups, all_units
        )
        self._factors = Prior(space.group_of, roles, factors, scale**2, n_groups, units)
        blocks = self._weights.blocks[0], self._factors.blocks
        self.state, self.sweeps = SweepState(design, space.initial_score, *blocks, rank), 0
        self._has_noise, self._noise_precision, self._is_resumed = False, 1.0, False
        self._noise_scales = np.ones(space.n_features, np.float32)
        targets = design.data.targets - design.data.targets.mean()
        most_skew = defaults.NOISE_SCALE_MAX_SKEW * np.mean(targets**2) ** 1.5
        self._is_symmetric = abs(np.mean(targets**3)) < most_skew

    def resume(self, bias: float, weights: np.ndarray, factors: np.ndarray) -> None:
        """Start from an earlier chain's draw, which may have fewer features and crosses."""
        state, old, size = self.state, len(factors), self._space.n_features
        state.bias = bias
        state.weights.values[np.r_[:old, size : size + len(weights) - old], 0] = weights
        for block, values in zip(state.blocks, in_blocks(factors), strict=True):
            block.values[:old] = values
        state.refresh()
        for prior in (self._weights, self._factors)[: 1 + bool(state.blocks)] * _PRIOR_DRAWS:
            prior.draw(self._rng, fixed_precisions=False)
        self._is_resumed = True

    def move_to(self, design: DesignMatrix) -> None:
        """Continue on other rows. Their noise precisions start afresh."""
        self.state = self.state.on(design)
        self._noise_precision = self._noise_scales[:] = 1.0

    def sweep(self) -> None:
        """Draw the noise or the latent variables, the bias, the weights and then the factors."""
        state, rng, loss = self.state, self._rng, self._space.loss
        relaxation = defaults.OVER_RELAXATION if self.sweeps >= defaults.UNRELAXED_SWEEPS else 0
        fixed_priors = self.sweeps < defaults.FIXED_PRIOR_SWEEPS and not self._is_resumed
        if not state.use(loss.augmented_rows(state.design.data, state.scores(), rng)):
            self._draw_noise()
        state.move_bias(rng.normal())
        noise = normals_like(rng, state.weights.values)
        state.move_weights(self._weights.groups, noise, relaxation)
        self._weights.draw(rng, fixed_priors)
        for index, block in enumerate(state.blocks):
            noise = normals_like(rng, block.values)
            state.move_factors(self._factors.groups, index, noise, relaxation)
        if state.blocks:
            self._factors.draw(rng, fixed_priors)
        self.sweeps += 1
        if not self.sweeps % _REFRESH_SWEEPS:
            state.refresh()

    def noise_variance(self) -> float:
        """The variance of the outcomes round their scores, as intervals need it.

        The residuals of rows that use a fallback also hold their field's variance. An interval
        adds that itself, so those rows are left out if enough others remain.
        """
        if not self._has_noise:
            return 0.0
        design = self.state.design
        weights = design.data.weights
        counted = weights * ~design.holds_any(self._space.fallbacks)
        if np.count_nonzero(counted) < defaults.MIN_NOISE_ROWS:
            counted = weights
        mean_square = np.average(self.state.errors[:, RESIDUAL] ** 2, weights=counted)
        return float(2 * defaults.NOISE_PRIOR_RATE / len(weights) + mean_square)

    def _draw_noise(self) -> None:
        """Draw the precision of Gaussian noise, and at times each category's scale of it."""
        errors, self._has_noise = self.state.errors, True
        precisions, squares = errors[:, PRECISION], errors[:, RESIDUAL] ** 2
        scatter = float((precisions * squares).sum()) / (2 * self._noise_precision)
        shape, rate = 1 + len(errors) / 2, defaults.NOISE_PRIOR_RATE + scatter
        drawn = self._rng.standard_gamma(shape) / rate
        precisions *= drawn / self._noise_precision
        self._noise_precision = drawn
        if self._is_symmetric and not self.sweeps % defaults.NOISE_SCALE_SWEEPS:
            noise, prior = normals_like(self._rng, self._noise_scales), defaults.NOISE_SCALE_PRIOR
            self.state.move_noise_scales(self._noise_scales, noise, prior)
