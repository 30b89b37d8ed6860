"""The Gaussian prior of each group of features, learned along with the weights.

    value ~ Normal(mean, 1 / precision)        for each group and lane
    mean ~ Normal(0, 1 / precision)
    precision ~ Gamma(1/2, rate)
    rate ~ Exponential(mean: the first variance)

A group's factors share a rate, so a field can use many lanes or few. Linear weights share one
rate across the groups. A fixed rate either overfits many small fields or starves a large one.
"""

import numpy as np

from fm_core.solvers.residuals import new_layer
from fm_core.solvers.sweep import Layer, group_moments

_SHAPE = 0.5
_PRECISIONS = 1e-3, 1e7  # float32 sums stay accurate inside these


class Prior:
    def __init__(
        self, groups: np.ndarray, values: np.ndarray, variance: float, zero_means_from: int
    ) -> None:
        """For `values` of (layers, features, lanes). Later groups' means are held at zero."""
        self.groups, self._first_variance = groups, variance
        self._sizes = np.bincount(groups)[:, None]
        self._has_mean = np.arange(len(self._sizes))[:, None] < zero_means_from
        self._means = np.zeros((len(values), len(self._sizes), values.shape[2]), np.float32)
        self._precisions = np.full_like(self._means, 1 / variance)
        self._sharing = (0, 2) if values.shape[2] > 1 else (0, 1, 2)
        self._rates: np.ndarray | float = variance
        self.layers: list[Layer] = list(map(new_layer, values, self._means, self._precisions))

    def draw(self, rng: np.random.Generator, hold_precisions: bool) -> None:
        moments = np.zeros((len(self.layers), 2, *self._means.shape[1:]))
        for layer, own in zip(self.layers, moments, strict=True):
            group_moments(layer.values, self.groups, own)
        sums, squares, count = moments[:, 0], moments[:, 1], self._sizes + self._has_mean
        if not hold_precisions:
            scatter = np.maximum(squares - 2 * self._means * sums + count * self._means**2, 0)
            gammas = rng.standard_gamma(_SHAPE + count / 2, scatter.shape)
            self._precisions[:] = (gammas / (self._rates + scatter / 2)).clip(*_PRECISIONS)
            summed = self._precisions.sum(self._sharing, keepdims=True)
            gammas = rng.standard_gamma(1 + _SHAPE * scatter.size / summed.size, summed.shape)
            self._rates = gammas / (1 / self._first_variance + summed)
        spread = rng.standard_normal(sums.shape) / np.sqrt(self._precisions)
        self._means[:] = self._has_mean * (
            sums / (self._sizes + 1) + spread / np.sqrt(self._sizes + 1)
        )
