"""The report's metrics are what `evaluate` gives for the validation rows."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import fm_core
from fm_core.solvers.validation import Validation
from fm_core.training import pipeline
from fm_core.training.postprocess import with_odds_scaled

SOLVERS = ["gibbs", "als", "gd", "sgd", "adagrad", "ftrl"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(2))
def test_coin_flips_with_a_unique_text_column_have_an_auc_of_one_half(solver, seed):
    labels = np.random.default_rng(seed).integers(2, size=1000)
    rows = pl.DataFrame({"text": [f"row {at}" for at in range(1000)], "y": labels})
    model = fm_core.train(rows, target="y", solver=solver, seed=seed, epochs=40)
    if solver != "gibbs":  # whose draws may beat the constant by luck
        assert "than predicting a constant" in model.report["notes"][0]
    for metrics in (model.report["metrics"], *model.report["baselines"].values()):
        assert metrics["auc"] == pytest.approx(0.5, abs=1e-12)
    assert model.evaluate(rows)["auc"] == pytest.approx(0.5, abs=1e-12)


@pytest.fixture
def measured(monkeypatch):
    """Records the model whose predictions the report measures, and the validation rows.

    The stored model cannot serve for that, because it goes on to learn from those rows.
    """
    scored, found = [], {}
    predict, choose_trainer = Validation.predict, pipeline.choose_trainer

    def recording_predict(validation, parameters):
        scored.append((deepcopy(parameters), predict(validation, parameters)))
        return scored[-1][1]

    def recording_trainer(context, data):
        result = choose_trainer(context, data).train()
        draws = [parameters for parameters, own in scored if own is result.predictions]
        if not draws:  # It was one Gibbs chain, of which the last two thirds count.
            chain = [parameters for parameters, _ in scored if parameters.spec.name == "fm"]
            points = len(result.findings["curve"])
            draws = chain[-points:][points // 3 :]
        tables = {
            name: np.hstack([getattr(draw, name) for draw in draws])
            for name in ("bias", "linear", "factors")
        }
        found.update(parameters=replace(draws[0], **tables), held=data.validation.data)
        return SimpleNamespace(train=lambda: result)

    monkeypatch.setattr(Validation, "predict", recording_predict)
    monkeypatch.setattr(pipeline, "choose_trainer", recording_trainer)
    return found


@pytest.mark.parametrize(
    ("solver", "task", "negative_rate"),
    [
        *((solver, "binary", rate) for solver in SOLVERS for rate in (1, 0.1)),
        *((solver, "regression", 1) for solver in [*SOLVERS, "closed_form"]),
    ],
)
def test_report_equals_evaluate_with_ties_and_row_weights(measured, solver, task, negative_rate):
    random = np.random.default_rng(0)
    a, b = random.integers(4, size=(2, 1500))
    score = 1.5 * (a == b) + 0.4 * a + random.logistic(size=1500)
    y = score > 1 if task == "binary" else score.round().clip(1, 5)
    # Each row has a weight of its own, by which the validation rows are found again.
    rows = pl.DataFrame({"a": a, "b": b, "y": y, "w": random.permutation(1500) + 1})
    options = {"target": "y", "weight": "w", "categorical": ["a", "b"], "threads": 1, "epochs": 40}
    model = "linear" if solver == "closed_form" else "fm"
    stored = fm_core.train(rows, **options, model=model, solver=solver, negative_rate=negative_rate)

    held = rows.filter(pl.col("w").is_in((measured["held"].weights * 750.5).round().astype(int)))
    assert len(held) == stored.report["held_out_rows"]
    held = held.with_columns(
        w=pl.col("w") / pl.when(pl.col("y") > 0).then(1).otherwise(negative_rate)
    )
    validated = replace(stored, parameters=with_odds_scaled(measured["parameters"], negative_rate))
    assert stored.report["metrics"] == pytest.approx(validated.evaluate(held), rel=1e-6)
