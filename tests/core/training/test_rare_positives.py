"""Probabilities are calibrated when positives are rare."""

import numpy as np
import polars as pl
import pytest
from planted import clicks

import fm_core

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
SOLVERS = ["gibbs", "als", "gd", "sgd", "adagrad", "ftrl"]
QUICK = {"gibbs": 60, "gd": 20}


def calibration(model, rows):
    return model.evaluate(rows)["calibration"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rate", [0.001, 0.999])
def test_every_solver_is_calibrated_on_its_own_rows(solver, rate):
    rows = clicks(20_000, rate)
    model = fm_core.train(rows, target="y", solver=solver, epochs=QUICK.get(solver))
    rarer = min(rate, 1 - rate)
    assert abs(model.predict(rows).mean() - rows["y"].mean()) < 0.05 * rarer


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rate", [0.05, 0.01, 0.003, 0.001])
def test_every_solver_is_calibrated_on_its_default_settings(solver, rate):
    rows = clicks(60_000, rate)
    model = fm_core.train(rows, target="y", solver=solver)
    assert calibration(model, rows) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("model", ["linear", "poly2", "ffm", "fwfm"])
def test_every_model_is_calibrated(model):
    rows = clicks(10_000, 0.003)
    trained = fm_core.train(rows, target="y", model=model, solver="sgd", learning_rate=0.1)
    assert calibration(trained, rows) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("validation", [None, 0])
def test_rows_learned_on_two_threads_are_calibrated(validation):
    rows = clicks(250_000, 0.001)
    options = {"solver": "sgd", "learning_rate": 0.1, "l2": 0, "rank": 64, "epochs": 1}
    model = fm_core.train(rows, target="y", **options, threads=2, validation=validation)
    assert calibration(model, rows) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("solver", ["gibbs", "als", "adagrad"])
def test_weighted_rows_are_calibrated_and_beat_a_constant(solver):
    rows, later = clicks(20_000, 0.01), clicks(50_000, 0.01, seed=1)
    rows = rows.with_columns(w=np.random.default_rng(0).lognormal(size=len(rows)))
    model = fm_core.train(rows, target="y", weight="w", solver=solver, epochs=QUICK.get(solver))
    assert calibration(model, rows) == pytest.approx(1, abs=0.05)
    assert model.evaluate(later)["log_loss"] < -(0.01 * np.log(0.01) + 0.99 * np.log(0.99))


@pytest.mark.parametrize("solver", ["gibbs", "als", "adagrad"])
def test_an_update_stays_calibrated(solver):
    rows, later = clicks(20_000, 0.005), clicks(20_000, 0.005, seed=1)
    model = fm_core.train(rows, target="y", solver=solver, epochs=QUICK.get(solver))
    assert calibration(fm_core.update(model, later), later) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_validation_rows_hold_their_share_of_the_positives(seed):
    model = fm_core.train(clicks(10_000, 0.002), target="y", solver="als", seed=seed)
    assert model.report["baselines"]["constant"]["calibration"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("solver", ["gibbs", "adagrad"])
def test_a_new_user_gets_the_mean_rate_of_the_known_ones(solver):
    random = np.random.default_rng(0)
    user = random.integers(100, size=20_000)
    chances = 1 / (1 + np.exp(5 - random.normal(0, 1.5, 100)[user]))
    rows = pl.DataFrame({"user": user, "y": random.random(20_000) < chances})
    model = fm_core.train(rows, target="y", solver=solver, epochs=QUICK.get(solver))
    unseen = model.predict([{"user": "new"}, {"user": None}])
    np.testing.assert_allclose(unseen, rows["y"].mean(), rtol=0.1)
