"""The sampler's random variates against their exact distributions."""

import numpy as np
import pytest
from scipy import stats

from fm_core.jit.random import normals_like
from fm_core.losses.polya_gamma import draw_polya_gamma

COUNT = 400_000


def test_normals_are_normal_and_independent_within_and_between_calls():
    random = np.random.default_rng(0)
    first, second = (normals_like(random, np.empty(COUNT + 1)) for _ in range(2))
    assert stats.kstest(first, "norm").pvalue > 0.001
    shifted = [np.roll(first, lag) for lag in range(1, 6)]
    for other in (second, *shifted):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / COUNT**0.5
        assert abs(np.corrcoef(first**2, other**2)[0, 1]) < 4 / COUNT**0.5


@pytest.mark.parametrize("shape", [0.02, 0.5, 1, 3.7])
@pytest.mark.parametrize("tilt", [0, 1.5, -7, 40])
def test_polya_gamma_draws_have_the_exact_mean_and_laplace_transform(shape, tilt):
    shapes, tilts = np.full(COUNT, shape, np.float32), np.full(COUNT, tilt, np.float32)
    drawn = draw_polya_gamma(np.random.default_rng(0), shapes, tilts).astype(float)
    mean = shape * (np.tanh(tilt / 2) / (2 * tilt) if tilt else 1 / 4)
    checks = [(drawn, mean)]
    for t in np.array([0.3, 1, 3]) / mean:
        exact = (np.cosh(tilt / 2) / np.cosh(np.sqrt(tilt**2 / 4 + t / 2))) ** shape
        checks.append((np.exp(-t * drawn), exact))
    for values, expected in checks:
        assert values.mean() == pytest.approx(expected, abs=4 * stats.sem(values))


def test_any_shape_and_tilt_give_a_positive_draw():
    shapes, tilts = np.meshgrid([1e-30, 1e-6, 1, 50], [0, 1e-30, 1e30, np.inf, np.nan])
    pairs = (np.tile(part.ravel(), 1000).astype(np.float32) for part in (shapes, tilts))
    drawn = draw_polya_gamma(np.random.default_rng(0), *pairs)
    assert ((drawn > 0) & (drawn < 100)).all()
