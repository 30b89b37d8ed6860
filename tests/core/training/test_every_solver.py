"""One contract for every model and solver."""

import numpy as np
import polars as pl
import pytest
from planted import loss_of, shop

import fm_core
from fm_core.errors import DivergenceError, OptionError
from fm_core.models import ModelSpec

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
PAIRINGS = [(model, solver) for model, spec in ModelSpec.by_name.items() for solver in spec.solvers]


@pytest.mark.parametrize(("model", "solver"), PAIRINGS)
def test_learns_repeats_survives_a_restart_and_continues(model, solver, tmp_path):
    binary = solver in ("adagrad", "als")
    rows, unseen = shop(4000, binary=binary), shop(1000, seed=1, binary=binary)
    options = {"target": "y", "model": model, "solver": solver, "numeric_encoding": "linear"}
    options |= {"gd": {"l2": 2, "epochs": 80}, "gibbs": {"epochs": 60}}.get(solver, {})
    trained = fm_core.train(rows, **options)
    constant = next(iter(trained.report["baselines"]["constant"].values()))
    assert loss_of(trained, unseen) < constant * {"linear": 0.99, "poly2": 0.9}.get(model, 0.75)

    predictions = trained.predict(unseen)
    assert np.array_equal(fm_core.train(rows, **options).predict(unseen), predictions)
    trained.save(tmp_path / "model.fm")
    stored = fm_core.load(tmp_path / "model.fm")
    assert np.array_equal(stored.predict(unseen), predictions)

    more = shop(1500, seed=2, binary=binary, users=34)
    if solver in ("gd", "closed_form"):
        with pytest.raises(OptionError, match="keeps no state"):
            fm_core.update(stored, more)
    else:
        assert loss_of(fm_core.update(stored, more), more) < loss_of(stored, more)


def test_only_factors_predict_pairs_that_never_occurred_together():
    rows = shop(8000)
    apart = (pl.col("user").str.slice(1).cast(int) + pl.col("item").str.slice(1).cast(int)) % 4 == 0
    errors = {
        model: loss_of(
            fm_core.train(rows.filter(~apart), target="y", model=model, epochs=80),
            rows.filter(apart),
        )
        for model in ("fm", "poly2", "linear")
    }
    assert errors["fm"] < 0.4
    assert min(errors["poly2"], errors["linear"]) > 0.9


def test_l1_gives_a_sparse_model():
    options = {"target": "y", "model": "linear", "numeric_encoding": "linear", "validation": 0}
    model = fm_core.train(shop(2000), **options, l1=40, epochs=1)
    assert model.report["chosen"]["solver"] == "ftrl"
    assert min(model.weights("price").values()) < -0.3
    assert np.mean(np.array(list(model.weights("user").values())) == 0) > 0.8


@pytest.mark.parametrize("solver", ["sgd", "adagrad", "gd"])
@pytest.mark.parametrize("validation", [0, 0.2])
def test_a_rate_that_diverges_fails_and_says_why(solver, validation):
    with pytest.raises(DivergenceError, match="learning_rate 1000"):
        fm_core.train(
            shop(500), target="y", solver=solver, learning_rate=1e3, validation=validation
        )


def test_early_stopping_keeps_the_best_epoch():
    options = {"solver": "adagrad", "learning_rate": 0.5, "l2": 0, "rank": 16}
    report = fm_core.train(shop(600), target="y", **options).report
    best = min(report["curve"], key=lambda point: point["loss"])
    assert report["chosen"]["epochs"] == best["step"] < report["curve"][-1]["step"]
    assert report["metrics"]["rmse"] == pytest.approx(best["loss"], rel=1e-4)


@pytest.mark.parametrize("solver", ["adagrad", "als", "gibbs"])
def test_without_validation_exactly_the_given_epochs_run(solver):
    from fm_core.options import Options
    from fm_core.training import run

    steps = []
    options = Options(target="y", solver=solver, epochs=7, validation=0)
    assert run(shop(200), options, progress=steps.append).report["metrics"] is None
    assert [step.done for step in steps if step.stage == "fitting"] == list(range(8))
