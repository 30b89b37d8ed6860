"""Gibbs sampling: one Markov chain over the weights, their priors and the noise."""

import numpy as np

from fm_core.jit.compiler import f32
from fm_core.solvers.bayes.normals import normals_like
from fm_core.solvers.bayes.priors import Prior
from fm_core.solvers.bayes.state import Design, SweepState, first_factors
from fm_core.solvers.bayes.sweep import PRECISION, RESIDUAL, sweep_steadiness
from fm_core.solvers.feature_space import FeatureSpace

_OVERSHOOT = 0.9
_CALM_SWEEPS = 3  # far from the posterior, overshooting only delays the approach
_HELD_SWEEPS = 5  # factors need these to find the signal, or their precisions would crush them
_REFRESH_EVERY = 50
_NOISE_RATE = 0.1  # of the Gamma(1, rate) prior on the precision of a standardised target
_STEADINESS_EVERY, _BELIEF = 5, f32(20)
# Where the target is skewed, steady rows are the low ones, and favouring them would bias the mean.
_MOST_SKEW = 1.0
_FEWEST_NOISE_ROWS = 100
_LINEAR_VARIANCE = 2.0  # of a row's linear term, at the start


class Chain:
    def __init__(
        self, problem: FeatureSpace, rank: int, boldness: float, design: Design, seed: list[int]
    ) -> None:
        """`boldness` scales the first factors."""
        self._problem, self._rng = problem, np.random.default_rng(seed)
        spread = boldness * problem.first_spread
        weights = np.zeros((1, problem.weight_count, 1), np.float32)
        factors = first_factors(problem.features, rank, spread, self._rng)
        # A pair that no row holds has weight zero, so that must be the mean of those that rows do.
        roles, groups = problem.role_of, len(problem.role_of)
        of_pairs = np.full(problem.weight_groups.max() + 1 - groups, roles.max() + 1)
        self._weights = Prior(
            problem.weight_groups,
            np.r_[roles, of_pairs],
            weights,
            _LINEAR_VARIANCE / problem.row_length,
            groups,
        )
        self._factors = Prior(problem.group_of, roles, factors, spread**2, groups)
        layers = self._weights.layers[0], self._factors.layers
        self.fit = SweepState(design, problem.binary, problem.constant_score, *layers, rank)
        self.sweeps = 0
        self._precision, self._steadiness = 1.0, np.ones(problem.features, np.float32)
        targets = design.data.targets - design.data.targets.mean()
        self._is_symmetric = abs(np.mean(targets**3)) < _MOST_SKEW * np.mean(targets**2) ** 1.5

    def move_to(self, design: Design) -> None:
        """Go on with other rows. Their precisions start afresh."""
        self.fit = self.fit.on(design)
        self._precision = self._steadiness[:] = 1.0

    def noise_variance(self) -> float:
        """Of the outcomes round their scores, as intervals need it.

        The residuals of rows that use a fallback also hold their field's variance. An interval
        adds that itself, so they are left out where enough rows remain.
        """
        if self._problem.binary:
            return 0.0
        columns, weights = self.fit.design.columns, self.fit.design.data.weights
        counted = weights.copy()
        for feature in self._problem.fallbacks:
            counted[columns.indices[columns.indptr[feature] : columns.indptr[feature + 1]]] = 0
        if np.count_nonzero(counted) < _FEWEST_NOISE_ROWS:
            counted = weights
        squares = self.fit.errors[:, RESIDUAL] ** 2
        return float(2 * _NOISE_RATE / len(weights) + np.average(squares, weights=counted))

    def sweep(self) -> None:
        overshoot = _OVERSHOOT if self.sweeps >= _CALM_SWEEPS else 0
        self.draw_noise()
        self.draw_weights(overshoot)
        self.draw_factors(overshoot)
        self.sweeps += 1
        if not self.sweeps % _REFRESH_EVERY:
            self.fit.refresh()

    def draw_noise(self) -> None:
        fit, weights = self.fit, self.fit.design.data.weights
        if self._problem.binary:
            fit.draw_working_rows(self._rng)
            return
        precisions, squares = fit.errors[:, PRECISION], fit.errors[:, RESIDUAL] ** 2
        rate = _NOISE_RATE + float((precisions * squares).sum()) / (2 * self._precision)
        drawn = self._rng.standard_gamma(1 + len(weights) / 2) / rate
        precisions *= drawn / self._precision
        self._precision = drawn
        if self._is_symmetric and not self.sweeps % _STEADINESS_EVERY:
            noise = normals_like(self._rng, self._steadiness)
            sweep_steadiness(fit.design.columns, self._steadiness, fit.errors, noise, _BELIEF)

    def draw_weights(self, overshoot: float) -> None:
        fit, prior = self.fit, self._weights
        fit.move_bias(self._rng.normal())
        fit.move_weights(prior.groups, normals_like(self._rng, fit.weights.values), overshoot)
        prior.draw(self._rng, self.sweeps < _HELD_SWEEPS)

    def draw_factors(self, overshoot: float) -> None:
        fit, prior = self.fit, self._factors
        for index, block in enumerate(fit.blocks):
            fit.move_factors(prior.groups, index, normals_like(self._rng, block.values), overshoot)
        if fit.blocks:
            prior.draw(self._rng, self.sweeps < _HELD_SWEEPS)
