"""The Gaussian prior of each group of features, learned along with the weights.

    value ~ Normal(mean, 1 / precision)        for each group and lane
    mean ~ Normal(0, 1 / precision)
    precision ~ Gamma(2, rate)
    rate ~ Exponential(mean: scale)            for each group
    scale                                      for each role: categories, knots, trends and so on

So a field can use many lanes or few, and a field with little evidence of its own is held to what
the others of its role need. A fixed rate either overfits many small fields or starves a large one.
"""

import numpy as np

from fm_core.solvers.bayes.state import new_layer
from fm_core.solvers.bayes.sweep import Layer, group_moments

_SHAPE = 2.0
_PRECISIONS = 1e-3, 1e7  # float32 sums stay accurate inside these


class Prior:
    def __init__(
        self, groups: np.ndarray, roles: np.ndarray, values: np.ndarray, variance: float,
        zero_means_from: int,
    ) -> None:  # fmt: skip
        """For `values` of (layers, features, lanes). Later groups' means are held at zero."""
        self.groups, self._roles, self._first_variance = groups, roles, variance
        self._sizes = np.bincount(groups)[:, None]
        self._has_mean = np.arange(len(self._sizes))[:, None] < zero_means_from
        self._means = np.zeros((len(values), len(self._sizes), values.shape[2]), np.float32)
        self._precisions = np.full_like(self._means, 1 / variance)
        self._rates = np.full(len(roles), variance)
        self.layers: list[Layer] = list(map(new_layer, values, self._means, self._precisions))

    def draw(self, rng: np.random.Generator, hold_precisions: bool) -> None:
        moments = np.zeros((len(self.layers), 2, *self._means.shape[1:]))
        for layer, own in zip(self.layers, moments, strict=True):
            group_moments(layer.values, self.groups, own)
        sums, squares, count = moments[:, 0], moments[:, 1], self._sizes + self._has_mean
        if not hold_precisions:
            scatter = np.maximum(squares - 2 * self._means * sums + count * self._means**2, 0)
            gammas = rng.standard_gamma(_SHAPE + count / 2, scatter.shape)
            precisions = gammas / (self._rates[:, None] + scatter / 2)
            self._precisions[:] = precisions.clip(*_PRECISIONS)
            self._draw_rates(rng)
        spread = rng.standard_normal(sums.shape) / np.sqrt(self._precisions)
        self._means[:] = self._has_mean * (
            sums / (self._sizes + 1) + spread / np.sqrt(self._sizes + 1)
        )

    def _draw_rates(self, rng: np.random.Generator) -> None:
        layers, groups, lanes = self._precisions.shape
        # The more fields a role has, the less any one of them is expected to matter.
        members = np.bincount(self._roles)
        summed_rates = self._first_variance / members + np.bincount(self._roles, self._rates)
        inverse_scales = rng.standard_gamma(1 + members) / summed_rates
        gammas = rng.standard_gamma(1 + _SHAPE * layers * lanes, groups)
        self._rates = gammas / (inverse_scales[self._roles] + self._precisions.sum((0, 2)))
