"""The bias, weights and factors that users are given rebuild the model's score."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from planted import shop
from scipy.special import logit

import fm_core
from fm_core.errors import OptionError

ROWS = shop(1000).with_columns(y=500 + 100 * pl.col("y"))


def rebuilt(model, row):
    names, kind = (
        [field["name"] for field in model.report["fields"]],
        model.report["chosen"]["model"],
    )
    terms = [(f, label, x) for f, xs in model.features(row).items() for label, x in xs.items()]

    def pair_weight(first, one, second, other):
        if kind == "linear":
            return 0
        if kind == "poly2":
            return model.pair_weights(first, second).get((one, other), 0)
        ours, theirs = model.factors(first)[one], model.factors(second)[other]
        places = names.index(first), names.index(second)
        if kind == "ffm":
            return ours[places[1]] @ theirs[places[0]]
        return ours @ theirs * (model.field_weights()[places] if kind == "fwfm" else 1)

    score = model.bias + sum(model.weights(field)[label] * x for field, label, x in terms)
    return score + sum(pair_weight(*a[:2], *b[:2]) * a[2] * b[2] for a, b in combinations(terms, 2))


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
def test_weights_and_factors_explain_the_differences_between_rows(solver):
    rows = ROWS.drop("price")
    model = fm_core.train(rows, target="y", solver=solver, epochs=40)
    weights, factors = (
        [get(field) for field in ("user", "item")] for get in (model.weights, model.factors)
    )
    scores = [
        weights[0][user] + weights[1][item] + factors[0][user] @ factors[1][item]
        for user, item, _ in rows.rows()
    ]
    assert np.ptp(model.predict(rows) - scores) < 0.01


@pytest.mark.parametrize("kind", ["linear", "poly2", "fm", "ffm", "fwfm"])
def test_every_model_is_rebuilt_with_numbers_and_lists(kind):
    rows = ROWS.with_columns(tags=pl.format("{}|all", "item"))
    model = fm_core.train(rows, target="y", model=kind, epochs=20)
    for row in rows.drop("y").head(2).to_dicts():
        assert rebuilt(model, row) == pytest.approx(model.predict(row)[0], abs=0.01)


def test_a_classifier_is_rebuilt_in_log_odds():
    rows = shop(500, binary=True)
    model = fm_core.train(rows, target="y", solver="als", negative_rate=0.2)
    row = rows.drop("y").row(0, named=True)
    assert rebuilt(model, row) == pytest.approx(logit(model.predict(row)[0]), abs=1e-4)


def test_libsvm_weights_apply_to_the_values_as_written(tmp_path):
    values = np.random.default_rng(0).integers(1, 50, (300, 2))
    (path := tmp_path / "rows.libsvm").write_text(
        "".join(f"{a * b} 1:{a} 2:{b}\n" for a, b in values)
    )
    model = fm_core.train(path, epochs=30)
    w, v = model.weights("features"), model.factors("features")
    score = model.bias + 7 * w["1"] + 30 * w["2"] + 7 * 30 * v["1"] @ v["2"]
    assert score == pytest.approx(model.predict({"1": 7, "2": 30})[0], abs=0.01)


def test_numbers_that_a_model_lacks_are_refused():
    model = fm_core.train(ROWS, target="y", model="linear", epochs=5)
    with pytest.raises(OptionError, match="no factors"):
        model.factors("user")
    with pytest.raises(OptionError, match="poly2"):
        model.pair_weights("user", "item")
    with pytest.raises(OptionError, match="fwfm"):
        model.field_weights()
