"""A model that loses to a constant says so before anything else, wherever its result is shown."""

import json
import subprocess
import sys
import warnings

import numpy as np
import polars as pl
import pytest
from service_kit import QUICK, as_csv, shop_rows, trained

import fm_core
from fm_core.sklearn import FMClassifier, FMRegressor

WORSE = "This model is worse than predicting a constant on its validation rows"
OVERFIT = {"model": "fm", "solver": "als", "l2": 0.01, "epochs": 10}


def noise(binary=True, count=400):
    """Rows whose target does not depend on their fields. The spare column earns a note too."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=count) if binary else random.normal(size=count)
    users, items = random.integers(40, size=(2, count))
    return [
        {"user": f"u{user}", "item": f"i{item}", "spare": None, "y": target}
        for user, item, target in zip(users, items, y.tolist(), strict=True)
    ]


@pytest.mark.parametrize(("binary", "metric"), [(True, "log_loss"), (False, "rmse")])
def test_python_warns_first(binary, metric):
    with pytest.warns(UserWarning, match=WORSE) as caught:
        model = fm_core.train(noise(binary), target="y", **OVERFIT)
    first, other = model.report["notes"]
    assert (str(caught[0].message), caught[0].filename) == (first, __file__)
    ours, theirs = model.report["metrics"][metric], model.report["baselines"]["constant"][metric]
    assert ours > theirs and f"{ours:.4g} against {theirs:.4g}" in first
    assert "spare" in other

    flipped = [row | {"y": 1 - row["y"]} for row in noise(binary)]
    with pytest.warns(UserWarning, match=WORSE):
        assert fm_core.update(model, flipped).report["notes"][0].startswith(WORSE)


@pytest.mark.parametrize("estimator", [FMClassifier, FMRegressor])
def test_estimators_warn(estimator):
    frame = pl.DataFrame(noise())
    with pytest.warns(UserWarning, match=WORSE):
        estimator(**OVERFIT).fit(frame.select("user", "item"), frame["y"])


def test_ranking_is_compared_with_the_most_popular_items():
    random = np.random.default_rng(0)
    plays = pl.DataFrame(
        {"user": random.integers(300, size=1500), "item": random.geometric(0.1, size=1500)}
    )
    with pytest.warns(UserWarning, match="worse than recommending the most popular items"):
        model = fm_core.train(
            plays, task="ranking", item_field="item", epochs=1, learning_rate=1e-7
        )
    assert "most popular items" in model.report["notes"][0]


@pytest.mark.parametrize("validation", [0.2, 0])
def test_a_model_that_wins_or_was_not_measured_gets_no_warning(validation, client, registry):
    with warnings.catch_warnings(action="error"):
        model = fm_core.train(shop_rows(), **QUICK | {"epochs": 30, "validation": validation})
    assert model.report["notes"] == []
    registry.publish(model)
    assert client.get("/models").json()["models"][0]["versions"][0]["warning"] is None
    pages = client.get("/").text + client.get("/console/models/default/1").text
    assert "worse than" not in pages and "no better than" not in pages


def test_the_constant_has_not_seen_the_validation_rows():
    """With two rows, one is held out, and the constant is the other's target."""
    rows = [{"x": "a", "y": 0, "w": 1}, {"x": "a", "y": 10, "w": 3}]
    options = {"target": "y", "task": "regression", "solver": "als", "validation": 0.5}
    for weight in (None, "w"):
        with warnings.catch_warnings(action="ignore"):
            report = fm_core.train(rows, weight=weight, **options).report
        assert report["held_out_rows"] == 1
        assert report["baselines"]["constant"]["rmse"] == pytest.approx(10)


def test_job_models_and_console_warn_first(client):
    job = trained(client, rows=noise(), target="y", **OVERFIT)
    warning = job["notes"][0]
    assert warning.startswith(WORSE)
    assert next(iter(job.items())) == ("warning", warning)
    assert client.get("/models").json()["models"][0]["versions"][0]["warning"] == warning
    details = client.get("/models/default").json()
    assert details["warning"] == details["report"]["notes"][0] == warning
    for path, first_fact in [
        (f"/console/jobs/{job['job_id']}", "learned from"),
        ("/console/models/default/1", "Predicts"),
    ]:
        page = client.get(path).text
        assert page.count(warning) == 1 and page.index(warning) < page.index(first_fact)
    assert client.get("/").text.count("no better than baseline") == 2


@pytest.mark.slow
def test_command_warns_first(tmp_path):
    def fm(*arguments):
        command = [sys.executable, "-m", "app.cli", *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    (data := tmp_path / "rows.csv").write_bytes(as_csv(noise()))
    train = ["train", data, "--target=y", *(f"--{key}={value}" for key, value in OVERFIT.items())]
    done = fm(*train)
    assert done.stdout.startswith(f"Warning: {WORSE}") and WORSE not in done.stderr
    key, warning = next(iter(json.loads(fm(*train, "--json").stdout).items()))
    assert key == "warning" and warning.startswith(WORSE)
    assert fm("models").stderr.startswith(f"Warning: Version 1 of default: {WORSE}")
