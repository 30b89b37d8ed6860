"""What every loss must do, and that one defined outside the package trains and predicts."""

import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

import fm_core
from fm_core.data.csr import CSRBatch
from fm_core.data.dataset import Dataset
from fm_core.errors import OptionError
from fm_core.losses import Loss


class Counts(Loss):
    """A user's own loss: half the Poisson deviance, with a log link."""

    name = "test_counts"
    standardizes_target = False

    def inverse_link(self, score):
        return np.exp(score)

    def value_and_gradient(self, score, target):
        mean = np.exp(score)
        return mean - target + target * (np.log(np.maximum(target, 1e-9)) - score), mean - target

    def initial_score(self, mean_target):
        return np.log(mean_target)


FITTED = [loss for loss in Loss.by_name.values() if loss.solvers]
each_loss = pytest.mark.parametrize("loss", FITTED, ids=lambda loss: loss.name)
TARGETS = np.array([0.0, 1, 0, 0, 1, 0, 0, 0])


@njit
def compiled(loss, score, target):
    return loss.inverse_link(score), loss.value_and_gradient(score, target)


def visits(count, seed=0):
    """Counts whose rate multiplies across the fields, and is often near zero."""
    random = np.random.default_rng(seed)
    shop, day = random.integers(6, size=(2, count))
    rate = np.exp(0.6 * shop - 0.5 * day - 0.5)
    names = {"shop": [f"s{at}" for at in shop], "day": [f"d{at}" for at in day]}
    return pl.DataFrame(names | {"visits": random.poisson(rate)}), rate


@each_loss
@given(score=st.floats(-5, 5), target=st.sampled_from([0.0, 1.0]))
def test_gradient_is_the_derivative_in_kernels_and_on_arrays(loss, score, target):
    values, gradients = loss.values_and_gradients(score + np.array([-1e-5, 0, 1e-5]), target)
    assert values[1] > -1e-12
    assert gradients[1] == pytest.approx((values[2] - values[0]) / 2e-5, abs=1e-4, rel=1e-4)
    prediction, found = compiled(loss, score, target)
    assert found == pytest.approx((values[1], gradients[1]), abs=1e-6)
    assert prediction == pytest.approx(loss.predictions(np.array([score]))[0])


@pytest.mark.parametrize("loss", Loss.by_name.values(), ids=Loss.by_name)
def test_predictions_rise_with_the_score_inside_their_range(loss):
    predictions, (low, high) = loss.predictions(np.linspace(-5, 5, 50)), loss.prediction_range
    assert (np.diff(predictions) > 0).all() and low < predictions[0] and predictions[-1] < high


@each_loss
def test_initial_score_is_the_best_constant(loss):
    scores = np.full(len(TARGETS), loss.initial_score(TARGETS.mean()))
    assert loss.predictions(scores) == pytest.approx(TARGETS.mean(), abs=1e-5)
    assert loss.values_and_gradients(scores, TARGETS)[1].mean() == pytest.approx(0, abs=1e-5)


@each_loss
def test_error_comes_first_and_prefers_the_better_predictions(loss):
    weights, close, far = np.arange(1.0, 9), 0.1 + 0.8 * TARGETS, 0.4 + 0.2 * TARGETS
    first = next(iter(loss.evaluate(close, TARGETS, weights).items()))
    assert first == (loss.error_name, loss.error(close, TARGETS, weights))
    assert first[1] < loss.error(far, TARGETS, weights)
    assert (loss.row_errors(close, TARGETS) < loss.row_errors(far, TARGETS)).all()


@each_loss
def test_strata_hold_each_row_once(loss):
    assert sorted(np.concatenate(loss.strata(TARGETS))) == list(range(len(TARGETS)))


@pytest.mark.parametrize("loss", [loss for loss in FITTED if "als" in loss.solvers], ids=repr)
def test_working_rows_have_the_gradient_of_the_loss(loss):
    no_entries = CSRBatch(np.zeros(9, np.int64), np.empty(0, np.uint32))
    data, scores = Dataset(no_entries, TARGETS, np.arange(1.0, 9)), np.linspace(-2, 2, 8)
    working = loss.irls_rows(data, scores) or (TARGETS, TARGETS - scores, data.weights)
    gradients = loss.values_and_gradients(scores, TARGETS)[1] * data.weights
    assert -working[1] * working[2] == pytest.approx(gradients)
    assert working[0] - scores == pytest.approx(working[1])


@pytest.mark.parametrize("solver", ["auto", "gd"])
def test_a_loss_from_outside_the_package_trains_and_predicts(solver):
    (rows, _), (later, rate) = visits(6000), visits(300, seed=1)
    options = {"target": "visits", "model": "linear", "solver": solver}
    model = fm_core.train(rows, **options, loss="test_counts")
    predictions = model.predict(later)
    assert np.abs(np.log(predictions / rate)).mean() < 0.1
    assert fm_core.train(rows, **options).predict(later).min() < 0 < predictions.min()
    assert model.report["metrics"]["rmse"] < 0.7 * model.report["baselines"]["constant"]["rmse"]
    assert np.exp(model.explain(later[:1])[0]["score"]) == pytest.approx(predictions[0], rel=1e-4)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(later), predictions)


def test_an_update_keeps_the_loss_and_a_file_asks_for_its_class(tmp_path):
    rows = visits(600)[0]
    model = fm_core.train(rows, target="visits", model="linear", loss="test_counts")
    assert type(fm_core.update(model, rows).loss) is Counts
    with pytest.raises(OptionError, match="keeps the base's loss"):
        fm_core.update(model, rows, loss="squared")
    model.save(tmp_path / "model.fm")
    script = f"import fm_core; fm_core.load({str(tmp_path / 'model.fm')!r})"
    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ArtifactError" in other.stderr and "'test_counts'. If it is your own" in other.stderr


def test_a_named_loss_decides_the_task_and_what_does_not_fit_is_refused():
    rows = visits(200)[0].with_columns(pl.col("visits") > 0).cast({"visits": pl.Int8})
    assert fm_core.train(rows, target="visits", loss="squared").report["task"] == "regression"
    for options, cause in [
        ({"loss": "sqared"}, "Did you mean 'squared'"),
        ({"loss": "probit"}, "no solver fits it"),
        ({"loss": "logistic", "task": "regression"}, "is for task binary"),
        ({"loss": "test_counts", "solver": "gibbs"}, "Use adagrad, ftrl, sgd, gd"),
    ]:
        with pytest.raises(OptionError, match=cause):
            fm_core.train(rows, target="visits", **options)


def test_a_loss_that_is_defined_again_runs_its_new_code(monkeypatch):
    monkeypatch.setattr(Loss, "by_name", dict(Loss.by_name))

    def define(factor):
        class Scaled(Loss):
            name = "test_scaled"

            def value_and_gradient(self, score, target):
                return factor * score, factor

        return Scaled()

    assert [compiled(define(factor), 1.0, 0.0)[1][1] for factor in (2.0, 3.0)] == [2.0, 3.0]
