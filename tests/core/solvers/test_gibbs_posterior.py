"""The Gibbs sampler against posteriors that are known exactly.

The first tests hold the priors fixed. The others go through `train`, with so many rows for each
weight that the learned prior does not matter.
"""

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats
from scipy.special import expit, log_expit, logit, softmax

import fm_core
from fm_core.data.csr import CSRBatch
from fm_core.data.dataset import Dataset
from fm_core.jit.random import normals_like
from fm_core.losses import Logistic, Squared
from fm_core.solvers.bayes.design import DesignMatrix
from fm_core.solvers.bayes.priors import Prior
from fm_core.solvers.bayes.state import SweepState, in_blocks, new_block

OVER_RELAXATION = 0.9
TEXTBOOK = {"target": "y", "model": "linear", "numeric_encoding": "linear", "validation": 0}


def state_of(x, targets, weights, precision, factors=None):
    """A sampler's state with a flat prior on the bias, and a fixed normal prior on the rest."""
    matrix = sparse.csr_array(x.astype(np.float32))
    rows = CSRBatch(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)
    data = Dataset(rows, targets.astype(np.float32), weights.astype(np.float32))

    def with_prior(values):
        means = np.zeros((1, values.shape[1]), np.float32)
        return new_block(values, means, means + np.float32(precision))

    blocks = [] if factors is None else list(map(with_prior, in_blocks(factors)))
    linear, rank = (
        with_prior(np.zeros((x.shape[1], 1), np.float32)),
        len(blocks) and factors.shape[1],
    )
    return SweepState(DesignMatrix.of(data, rows, x.shape[1]), 0.0, linear, blocks, rank)


def linear_draws(state, loss, sweeps):
    random, groups, draws = np.random.default_rng(1), np.zeros(len(state.weights.values), "i4"), []
    for _ in range(sweeps):
        state.use(loss.augmented_rows(state.design.data, state.scores(), random))
        state.move_bias(random.normal())
        state.move_weights(groups, normals_like(random, state.weights.values), OVER_RELAXATION)
        draws.append([state.bias, *state.weights.values[:, 0]])
    return np.array(draws[sweeps // 20 :])


def assert_moments(draws, mean, covariance, tolerance):
    """The mean and the covariance agree, in units of the exact standard deviations."""
    spread = np.sqrt(np.diag(covariance))
    assert np.abs((draws.mean(axis=0) - mean) / spread).max() < tolerance
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(spread, spread)).max() < tolerance


def logistic_posterior(levels, positives, negatives, precision):
    """The bias and slope on a grid, and each point's probability."""
    centre = logit(positives.sum() / (positives + negatives).sum())
    reach = 10 / np.sqrt(min(positives.sum(), negatives.sum()))
    axes = np.linspace(centre - 2 * reach, centre + reach, 400), np.linspace(-1, 1, 400) * reach
    grid = np.stack(np.meshgrid(axes[0], axes[1] + 0.5), -1).reshape(-1, 2)
    scores = grid[:, :1] + grid[:, 1:] * levels
    density = log_expit(scores) @ positives + log_expit(-scores) @ negatives
    return grid, softmax(density - precision * grid[:, 1] ** 2 / 2)


def logistic_rows(count, rate):
    random = np.random.default_rng(0)
    x = random.choice([-1.0, 0.0, 1.0], count)
    return x, random.random(count) < expit(logit(rate) + 0.5 * x)


def by_level(x, amounts):
    return np.bincount(x.astype(int) + 1, amounts)


def test_linear_model_matches_its_conjugate_posterior():
    random = np.random.default_rng(0)
    x = np.column_stack([np.eye(3)[random.integers(3, size=30)], random.normal(size=(30, 2))])
    targets, precisions = x @ random.normal(size=5) + random.normal(size=30), random.gamma(2, 1, 30)
    design = np.column_stack([np.ones(30), x])
    covariance = np.linalg.inv(design.T * precisions @ design + np.diag([0, 4, 4, 4, 4, 4]))
    draws = linear_draws(state_of(x, targets, precisions, 4), Squared(), 20_000)
    assert_moments(draws, covariance @ (design.T * precisions) @ targets, covariance, 0.08)


@pytest.mark.parametrize(
    ("count", "rate", "weighted"),
    [(40, 0.5, False), (1500, 0.005, False), (40, 0.5, True), (1500, 0.005, True)],
)
def test_logistic_model_matches_numerical_integration(count, rate, weighted):
    x, labels = logistic_rows(count, rate)
    weights = np.random.default_rng(2).gamma(0.7, 1.4, count) if weighted else np.ones(count)
    tallies = by_level(x, weights * labels), by_level(x, weights * ~labels)
    grid, chances = logistic_posterior(np.array([-1, 0, 1]), *tallies, precision=2)
    sweeps = 8000 if rate == 0.5 else 40_000
    draws = linear_draws(state_of(x[:, None], labels, weights, 2), Logistic(), sweeps)
    assert_moments(draws, chances @ grid, np.cov(grid.T, aweights=chances, ddof=0), 0.15)


def test_factors_of_a_pair_match_numerical_integration():
    """One pair of rank 2. Its dot product has a Laplace prior, whatever the rotation."""
    targets, random = np.array([0.9, 0.2, 1.4]), np.random.default_rng(0)
    state = state_of(np.ones((3, 2)), targets, np.ones(3), 2, np.full((2, 2), 0.3, np.float32))
    products = []
    for _ in range(20_000):
        noise = normals_like(random, state.blocks[0].values)
        state.move_factors(np.zeros(2, np.int32), 0, noise, OVER_RELAXATION)
        products.append(np.dot(*state.factors()))
    grid = np.linspace(-4, 5, 2001)
    chances = softmax(-2 * np.abs(grid) - ((targets[:, None] - grid) ** 2).sum(axis=0) / 2)
    exact = grid[np.searchsorted(chances.cumsum(), [0.1, 0.5, 0.9])]
    np.testing.assert_allclose(np.quantile(products, [0.1, 0.5, 0.9]), exact, atol=0.04)


def test_learned_prior_finds_the_mean_and_spread_of_a_large_group():
    random = np.random.default_rng(0)
    values = random.normal(0.7, 0.2, (1, 2000, 1)).astype(np.float32)
    prior, drawn = Prior(np.zeros(2000, np.int32), np.zeros(1, int), values, 0.1, 1), []
    for _ in range(500):
        prior.draw(random, fixed_precisions=False)
        drawn.append([prior.blocks[0].means.item(), prior.blocks[0].precisions.item()])
    means, precisions = np.array(drawn[20:]).T
    assert means.mean() == pytest.approx(values.mean(), abs=0.002)
    assert means.std() == pytest.approx(values.std() / 2000**0.5, rel=0.15)
    assert precisions.mean() == pytest.approx(1 / values.var(), rel=0.02)
    assert precisions.std() == pytest.approx((2 / 2000) ** 0.5 / values.var(), rel=0.15)


def test_trained_regression_gives_the_textbook_prediction_interval():
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    y = 50 + 8 * x + random.normal(0, 3, 300)
    model = fm_core.train(pl.DataFrame({"x": x, "y": y}), **TEXTBOOK, epochs=2000, threads=2)
    design, points = np.column_stack([np.ones(300), x]), np.array([[1, 0], [1, 40]])
    slopes, squares = np.linalg.lstsq(design, y, rcond=None)[:2]
    leverage = np.diag(points @ np.linalg.inv(design.T @ design) @ points.T)
    reach = stats.t.ppf(0.95, 298) * np.sqrt(squares / 298 * (1 + leverage))
    low, high = model.interval([{"x": 0}, {"x": 40}], 0.9).T
    np.testing.assert_allclose((high - low) / 2, reach, rtol=0.1)
    assert (np.abs((high + low) / 2 - points @ slopes) < 0.15 * reach).all()


@pytest.mark.parametrize(("count", "rate"), [(600, 0.5), (10_000, 0.005)])
def test_trained_classifier_gives_the_posterior_mean_and_interval(count, rate):
    (x, labels), levels = logistic_rows(count, rate), np.array([-1, 0, 1])
    grid, chances = logistic_posterior(levels, by_level(x, labels), by_level(x, ~labels), 0)
    scores = grid[:, :1] + grid[:, 1:] * levels
    spread = np.sqrt(chances @ (scores - chances @ scores) ** 2)
    model = fm_core.train(
        pl.DataFrame({"x": x, "y": labels}), **TEXTBOOK, epochs=4000, threads=2, compact=False
    )
    asked = [{"x": level} for level in levels.tolist()]
    gaps = logit(model.predict(asked)) - logit(chances @ expit(scores))
    assert (np.abs(gaps) < 0.4 * spread).all()
    low, high = logit(model.interval(asked, 0.9)).T
    np.testing.assert_allclose((high - low) / 2, stats.norm.ppf(0.95) * spread, rtol=0.2)
