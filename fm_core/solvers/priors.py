"""The Gaussian prior of each group of features, learned along with the weights."""

import os

import numpy as np

from fm_core.solvers.residuals import new_layer
from fm_core.solvers.sweep import Layer, group_moments

X = lambda n, d: type(d)(os.environ.get("X_" + n, d))


class Prior:
    def __init__(self, groups, layers, lanes, precision, centred=None):
        self.groups = groups
        self.sizes = np.bincount(groups)[:, None]
        form = (layers, len(self.sizes), lanes)
        self.means = np.zeros(form, np.float32)
        self.precisions = np.full(form, precision, np.float32)
        self.rate = 1 / precision
        self.rates = np.full((1, len(self.sizes), 1), 1 / precision)
        self.free = np.ones((len(self.sizes), 1)) if centred is None else ~centred[:, None]
        self.kind = "V" if lanes > 1 else "W"

    def layers(self, values):
        return [new_layer(*parts) for parts in zip(values, self.means, self.precisions, strict=True)]

    def draw(self, layers, rng, step):
        k = self.kind
        moments = np.zeros((len(layers), 5, *self.means.shape[1:]))
        for layer, own in zip(layers, moments, strict=True):
            group_moments(layer, self.groups, own)
        sums, squares, known, spread, centres = moments.transpose(1, 0, 2, 3)
        m0 = X(k + "M0", 1.0)
        free = self.free * X(k + "FREE", 1)
        fast = step < X(k + "FAST", 0)
        if fast:
            count, scatter = np.maximum(known, 0), spread + m0 * self.means**2
        else:
            count = self.sizes + free + 0 * sums
            scatter = squares - 2 * self.means * sums + (self.sizes + m0) * self.means**2
        a = X(k + "A", 1.0)
        mode = X(k + "MODE", int(k == "V"))
        if step >= X(k + "HOLD", 5):
            if mode == 2:
                count, scatter = count.sum((0, 2), keepdims=True), scatter.sum((0, 2), keepdims=True)
            rate = self.rates if mode == 1 else self.rate
            p = rng.standard_gamma(a + count / 2) / (rate + np.maximum(scatter, 0) / 2)
            p = p.clip(1e-3, 1e7)
            self.precisions[:] = p
            if mode == 1:
                a0 = X(k + "A0", 1.0)
                self.rates = rng.standard_gamma(a0 + a * p.shape[0] * p.shape[2], self.rates.shape) / (a0 / self.rate + p.sum((0, 2), keepdims=True))
                self.rate = (1 + a0 * self.rates.sum()) / rng.standard_gamma(1 + a0 * self.rates.size) if X("TOP", 0) else self.rate
            elif X(k + "RATE", 0.0):
                self.rate = X(k + "RATE", 0.0)
            else:
                self.rate = rng.standard_gamma(1 + a * p.size) / (1 + p.sum())
        n = self.sizes + m0
        self.means[:] = free * (sums / n + rng.standard_normal(sums.shape) / np.sqrt(n * self.precisions))
