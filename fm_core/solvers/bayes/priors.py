"""The Gaussian prior of each group of features, learned along with the weights.

    value ~ Normal(mean, 1 / precision)        for each group and factor
    mean ~ Normal(0, 1 / precision)
    precision ~ Gamma(2, rate)
    rate ~ Exponential(mean: scale)            for each group
    scale                                      for each role: categories, knots, trends and so on

So a field can use many factors or few, and a field with little evidence of its own is held to what
the others of its role need. A fixed rate either overfits many small fields or starves a large one.
"""

import numpy as np

from fm_core import defaults
from fm_core.solvers.bayes.state import new_block
from fm_core.solvers.bayes.sweep import Block, group_moments

_PRECISIONS = 1e-3, 1e7  # Sums in float32 stay accurate inside these.


class Prior:
    def __init__(
        self,
        groups: np.ndarray,
        roles: np.ndarray,
        values: np.ndarray,
        variance: float,
        n_free_means: int,
        units: np.ndarray | float = 1.0,
    ) -> None:
        """A hierarchical prior over `values` (blocks, features, width), starting at `variance`.

        `groups` gives each feature's group, and `roles` each group's role. The groups after the
        first `n_free_means` have a mean of zero. `units` multiplies each group's variance.
        """
        self.groups, self._roles, self._first_variance = groups, roles, variance
        self._sizes = np.bincount(groups)[:, None]
        self._has_mean = np.arange(len(self._sizes))[:, None] < n_free_means
        self._means = np.zeros((len(values), len(self._sizes), values.shape[2]), np.float32)
        self._units = np.broadcast_to(units, len(roles))
        self._precisions = np.empty_like(self._means)
        self._precisions[:] = 1 / (variance * self._units[:, None])
        self._rates = np.full(len(roles), variance)
        self.blocks: list[Block] = list(map(new_block, values, self._means, self._precisions))

    def draw(self, rng: np.random.Generator, fixed_precisions: bool) -> None:
        """Draw the means and precisions given the values, in place."""
        moments = np.zeros((len(self.blocks), 2, *self._means.shape[1:]))
        for block, own in zip(self.blocks, moments, strict=True):
            group_moments(block.values, self.groups, own)
        sums, squares, count = moments[:, 0], moments[:, 1], self._sizes + self._has_mean
        if not fixed_precisions:
            scatter = np.maximum(squares - 2 * self._means * sums + count * self._means**2, 0)
            gammas = rng.standard_gamma(defaults.PRIOR_SHAPE + count / 2, scatter.shape)
            precisions = gammas / ((self._rates * self._units)[:, None] + scatter / 2)
            self._precisions[:] = precisions.clip(*_PRECISIONS)
            self._draw_rates(rng)
        spread = rng.standard_normal(sums.shape) / np.sqrt(self._precisions)
        drawn = sums / (self._sizes + 1) + spread / np.sqrt(self._sizes + 1)
        self._means[:] = self._has_mean * drawn

    def _draw_rates(self, rng: np.random.Generator) -> None:
        blocks, groups, width = self._precisions.shape
        # The more fields a role has, the less any one of them is expected to matter.
        members = np.bincount(self._roles)
        summed_rates = self._first_variance / members + np.bincount(self._roles, self._rates)
        inverse_scales = rng.standard_gamma(1 + members) / summed_rates
        gammas = rng.standard_gamma(1 + defaults.PRIOR_SHAPE * blocks * width, groups)
        summed_precisions = self._precisions.sum((0, 2)) * self._units
        self._rates = gammas / (inverse_scales[self._roles] + summed_precisions)
