"""A run of updates stays near a retrain on all the rows."""

import numpy as np
import polars as pl
import pytest
from planted import clicks, loss_of

import fm_core
from benchmarks.planted import log, ratings
from fm_core import defaults
from fm_core.errors import ArtifactError
from fm_core.training.replay import Replay

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")


def after_updates(first, batches, **options):
    """The base, the last update and a retrain."""
    options |= {"target": "y", "threads": 1}
    model = base = fm_core.train(first, **options)
    for batch in batches:
        model = fm_core.update(model, batch, threads=1)
    return base, model, fm_core.train(pl.concat([first, *batches]), **options)


@pytest.mark.parametrize("keep_rows", [True, False])
@pytest.mark.parametrize("solver", [pytest.param("gibbs", marks=pytest.mark.slow), "adagrad"])
def test_fifty_tiny_updates_do_no_harm(solver, keep_rows):
    batches, unseen = [ratings(40, seed) for seed in range(1, 51)], ratings(5000, 99)
    models = after_updates(ratings(8000, 0), batches, solver=solver, keep_rows=keep_rows)
    before, updated, retrained = (loss_of(model, unseen) for model in models)
    assert updated < before and updated < (1.02 if keep_rows else 1.04) * retrained


@pytest.mark.parametrize("solver", ["gibbs", "adagrad"])
def test_daily_updates_are_not_misled_by_one_day_of_flipped_labels(solver):
    rows = log("shocks", 0, binary=True, days=50, rows_a_day=150)
    days = rows.with_columns(day=pl.col("at").dt.date()).partition_by("day", include_key=False)
    days[33] = days[33].with_columns(y=1 - pl.col("y"))
    _, updated, retrained = after_updates(pl.concat(days[:26]), days[26:34], solver=solver, rank=4)
    ours, theirs = (model.evaluate(pl.concat(days[34:])) for model in (updated, retrained))
    assert ours["log_loss"] < 1.02 * theirs["log_loss"] and ours["auc"] > theirs["auc"] - 0.02


@pytest.mark.parametrize("solver", ["gibbs", "als", "adagrad"])
def test_an_update_with_many_times_the_rows_is_near_a_retrain(solver):
    options = {"epochs": 200} if solver == "gibbs" else {}
    _, updated, retrained = after_updates(
        ratings(1500, 0), [ratings(12_000, 1)], solver=solver, **options
    )
    assert loss_of(updated, ratings(5000, 99)) < 1.02 * loss_of(retrained, ratings(5000, 99))


def test_old_rows_keep_their_weights_when_an_update_downsamples_differently():
    old, new = clicks(6000, 0.2), clicks(6000, 0.2, seed=1)
    thinned = new.filter((pl.col("y") == 1) | (pl.int_range(pl.len()) % 4 == 0))
    base = fm_core.train(old, target="y", solver="als", rank=2)
    updated = fm_core.update(base, thinned, negative_rate=0.25)
    assert updated.evaluate(new)["calibration"] == pytest.approx(1, abs=0.06)


def test_a_model_keeps_a_bounded_uniform_sample_of_too_many_rows(monkeypatch):
    monkeypatch.setattr(defaults, "REPLAY_BYTES", 20_000)
    options = {"target": "y", "solver": "adagrad", "epochs": 1, "validation": 0}
    model = fm_core.train(ratings(1500, 0).with_columns(y=pl.col("y") + 100), **options)
    assert Replay.of(model).is_complete
    for seed in (1, 2, 3):
        model = fm_core.update(model, ratings(1500, seed).with_columns(y=pl.col("y") + 104))
    kept = Replay.of(model)
    assert not kept.is_complete and kept.n_rows == 6000 and 1500 < len(kept.rows) < 2300
    assert model.encoder.target.outcomes(kept.rows.targets).mean() == pytest.approx(106.5, abs=0.2)


def test_without_keep_rows_a_model_holds_no_rows():
    model = fm_core.train(ratings(500, 0), target="y", epochs=5, keep_rows=False)
    for each in (model, fm_core.update(model, ratings(500, 1))):
        assert not [name for name in each.parameters.state if name.endswith(".targets")]


def test_stored_rows_that_do_not_fit_the_model_are_refused():
    model = fm_core.train(ratings(500, 0), target="y", epochs=5)
    features = model.parameters.state["replay.features"]
    model.parameters.state["replay.features"] = np.full(features.shape, 10**6)
    with pytest.raises(ArtifactError, match="stored rows are damaged"):
        fm_core.update(model, ratings(50, 1))
