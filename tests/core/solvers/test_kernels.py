"""Each fast kernel against its literal twin, on random, unequal weights."""

from dataclasses import replace

import numpy as np
import pytest
from equations import finite_differences, score
from hypothesis import given
from hypothesis import strategies as st

from fm_core.data.csr import CSRBatch, as_matrix, indptr_of
from fm_core.data.dataset import Dataset
from fm_core.losses import Logistic, Squared
from fm_core.models import ModelSpec, Poly2
from fm_core.models.parameters import SCORE
from fm_core.models.poly2 import FeatureCrosses, list_pairs
from fm_core.solvers.batch import gradient_descent
from fm_core.solvers.online.averaging import Copies, merge
from fm_core.solvers.online.learner import Learner
from fm_core.solvers.online.optimizers import INITIAL_STATE, WEIGHT, make_optimizer

FEATURES, FIELDS = 9, 3
FIELD_OF = (np.arange(FEATURES) % FIELDS).astype(np.uint16)
SPECS = [
    ModelSpec.by_name[kind](rank, FIELDS)
    for kind, rank in [("linear", 0), ("fm", 3), ("fm", 21), ("ffm", 3), ("ffm", 6), ("fwfm", 18)]
]


def random_rows(random, lengths):
    ids = np.concatenate([random.permutation(FEATURES)[:length] for length in lengths])
    values = random.uniform(-1.5, 1.5, len(ids)).astype(np.float32)
    return CSRBatch(indptr_of(np.array(lengths)), ids.astype(np.uint32), values, FIELD_OF[ids])


def entries_of(rows, row):
    own = slice(*rows.indptr[row : row + 2])
    return list(
        zip(*(part[own].tolist() for part in (rows.indices, rows.fields, rows.values)), strict=True)
    )


def random_learner(spec, random):
    learner = Learner.initial(spec, FEATURES, 0.3, int(random.integers(99)))
    for state in (learner.state, learner.shared):
        state[:, WEIGHT] = random.normal(0, 0.3, len(state))
    return learner


def blocks_of(learner):
    """Bias, weights, factors and couplings, in double precision."""
    shared = learner.shared[:, WEIGHT]
    blocks = shared[:1], learner.state[:, WEIGHT], learner.factors, shared[1:]
    return [block.astype(np.float64) for block in blocks]


def one_row(random, target=1.0, weight=1.0):
    return Dataset(random_rows(random, [6]), np.float32([target]), np.float32([weight]))


@pytest.mark.parametrize("spec", SPECS, ids=str)
@given(seed=st.integers(0, 999), lengths=st.lists(st.integers(0, FEATURES), min_size=1, max_size=4))
def test_score_equals_the_literal_double_sum(spec, seed, lengths):
    random = np.random.default_rng(seed)
    learner, rows = random_learner(spec, random), random_rows(random, lengths)
    expected = [
        score(spec, *blocks_of(learner), entries_of(rows, r))[0] for r in range(rows.n_rows)
    ]
    found = learner.parameters(FIELD_OF, None).score(rows)[SCORE]
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_poly2_gives_each_observed_pair_its_own_weight():
    random = np.random.default_rng(0)
    seen, rows = random_rows(random, [5, 5]), random_rows(random, [7])
    crossed = np.ones((FIELDS, FIELDS), bool)
    pairs = FeatureCrosses(FEATURES, crossed, np.unique(list_pairs(seen, crossed).indices))
    weights = random.normal(size=FEATURES + len(pairs.codes)).astype(np.float32)
    plain = Learner.initial(Poly2(0, FIELDS), FEATURES, 0, 0).parameters(FIELD_OF, None)
    x = as_matrix(rows, FEATURES).toarray()[0]
    low, high = pairs.members()
    expected = weights @ np.concatenate([x, x[low] * x[high]])
    found = replace(plain, linear=weights[:, None], crosses=pairs).score(rows)[SCORE, 0]
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("spec", SPECS, ids=str)
@pytest.mark.parametrize("loss", [Squared(), Logistic()], ids=lambda loss: loss.name)
def test_a_step_follows_finite_differences_in_every_block(spec, loss):
    random, rate = np.random.default_rng(1), 1e-3
    learner, data = random_learner(spec, random), one_row(random, weight=1.7)
    before = blocks_of(learner)

    def objective():
        return (
            1.7
            * loss.values_and_gradients(score(spec, *before, entries_of(data.rows, 0)), 1.0)[0][0]
        )

    assert learner.learn(data, make_optimizer("sgd", rate, 0), loss, 0) == pytest.approx(
        objective(), rel=1e-4
    )
    for block, after in zip(before, blocks_of(learner), strict=True):
        expected = finite_differences(objective, block)
        np.testing.assert_allclose((block - after) / rate, expected, rtol=0.02, atol=2e-3)


def test_adagrad_and_ftrl_follow_their_published_updates():
    random, rate, l1 = np.random.default_rng(2), 0.3, 0.4
    steps = [one_row(random, target=random.normal()) for _ in range(30)]
    for solver, tolerance in (("adagrad", 0.04), ("ftrl", 1e-4)):
        learner = Learner.initial(SPECS[0], FEATURES, 0, 0)
        weights, sums = np.zeros((2, FEATURES + 1))
        history = np.full(FEATURES + 1, INITIAL_STATE[1])
        for data in steps:
            learner.learn(data, make_optimizer(solver, rate, 0, l1), Squared(), 0)
            x = np.append(as_matrix(data.rows, FEATURES).toarray()[0], 1)
            gradient = (weights @ x - data.targets[0]) * x
            sums += gradient - (np.sqrt(history + gradient**2) - np.sqrt(history)) / rate * weights
            history += gradient**2
            if solver == "adagrad":
                weights -= rate * gradient / np.sqrt(history)
            else:
                weights = (
                    -np.sign(sums) * np.maximum(np.abs(sums) - l1, 0) * rate / np.sqrt(history)
                )
        np.testing.assert_allclose(learner.state[:, WEIGHT], weights[:-1], atol=tolerance)


def test_matrix_gradient_agrees_with_finite_differences():
    random = np.random.default_rng(3)
    x, by_score = as_matrix(random_rows(random, [4, 0, 9, 2]), FEATURES), random.normal(size=4)
    weights = gradient_descent.Weights(
        np.array([0.2]), random.normal(size=FEATURES), random.normal(size=(FEATURES, 3))
    )
    found = gradient_descent.gradient(x, x.multiply(x), weights, by_score)
    for block, gradient in zip(weights, found, strict=True):
        expected = finite_differences(
            lambda: by_score @ gradient_descent.scores(x, x.multiply(x), weights), block
        )
        np.testing.assert_allclose(gradient, expected, atol=1e-6)


@pytest.mark.parametrize(("history", "expected"), [(1e-4, 0.4), (1e6, 0.2)])
def test_merging_adds_small_changes_and_averages_saturated_ones(history, expected):
    learner = Learner.initial(SPECS[1], 3, 0, 0)
    learner.state[1:, 1:3] += history
    learner.state[1:, WEIGHT] = learner.factors[1:, 0] = 0.1, 0.3
    merge(learner.state, learner.factors, Copies.of(np.zeros(2, np.uint32), 1), np.float32(1))
    assert learner.state[0, WEIGHT] == pytest.approx(expected, rel=0.01)
    assert learner.factors[0, 0] == pytest.approx(expected, rel=0.01)
    assert learner.state[0, 1] == pytest.approx(INITIAL_STATE[1] + 2 * history)
