"""Solvers that minimise one objective reach the minimum that other tools find."""

import numpy as np
import polars as pl
import pytest
from planted import loss_of, shop
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

import fm_core
from fm_core.errors import OptionError

TEXTBOOK = {"target": "y", "model": "linear", "numeric_encoding": "linear", "validation": 0}


def design(rows):
    return rows.drop("y").to_dummies(["user", "item"]).to_numpy().astype(float)


def standardised(rows):
    return rows.with_columns((pl.col("price") - pl.col("price").mean()) / pl.col("price").std(0))


@pytest.mark.parametrize(("solver", "epochs"), [("closed_form", None), ("gd", 3000), ("als", 200)])
def test_no_penalty_matches_lstsq_on_collinear_columns(solver, epochs):
    rows = shop(600)
    x = np.column_stack([design(rows), np.ones(len(rows))])
    expected = x @ np.linalg.lstsq(x, rows["y"].to_numpy(), rcond=None)[0]
    model = fm_core.train(rows, **TEXTBOOK, solver=solver, l2=0, epochs=epochs)
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-4)


def test_ridge_matches_scikit_learn():
    rows = standardised(shop(600))
    expected = Ridge(5.0).fit(design(rows), rows["y"]).predict(design(rows))
    model = fm_core.train(rows, **TEXTBOOK, solver="closed_form", l2=5)
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-4)


@pytest.mark.parametrize(("solver", "tolerance"), [("gd", 1e-4), ("als", 5e-3)])
def test_logistic_regression_matches_scikit_learn(solver, tolerance):
    rows = standardised(shop(600, binary=True))
    theirs = LogisticRegression(C=1 / 2, tol=1e-10, max_iter=2000).fit(design(rows), rows["y"])
    model = fm_core.train(rows, **TEXTBOOK, solver=solver, l2=2, epochs=1000)
    expected = theirs.predict_proba(design(rows))[:, 1]
    np.testing.assert_allclose(model.predict(rows), expected, atol=tolerance)


def test_the_sweep_finds_the_fm_that_gradient_descent_finds():
    rows = shop(2000)
    options = {**TEXTBOOK, "model": "fm", "rank": 2, "l2": 3}
    slow = fm_core.train(rows, **options, solver="gd", epochs=1500)
    fast = fm_core.train(rows, **options, solver="als", epochs=500)
    np.testing.assert_allclose(fast.predict(rows), slow.predict(rows), atol=0.01)


@pytest.mark.parametrize("solver", ["closed_form", "gd", "als"])
def test_weight_three_is_three_copies(solver):
    rows = shop(400).with_columns(w=pl.when(pl.col("price") > 0.5).then(3).otherwise(1))
    copies = pl.concat([rows, *[rows.filter(pl.col("w") == 3)] * 2]).drop("w")
    options = {**TEXTBOOK, "solver": solver, "l2": 4, "epochs": 500}
    weighted, copied = fm_core.train(rows, **options, weight="w"), fm_core.train(copies, **options)
    np.testing.assert_allclose(weighted.predict(rows), copied.predict(rows), atol=1e-4)
    assert loss_of(weighted, rows) == pytest.approx(loss_of(copied, copies), abs=1e-4)


@pytest.mark.slow
def test_closed_form_stays_sparse_at_a_million_features(tmp_path):
    random, count = np.random.default_rng(0), 1_000_000
    ids = np.column_stack([np.arange(2 * count) // 2, count + random.integers(9, size=2 * count)])
    targets = random.normal(size=count + 9)[ids].sum(axis=1)
    cells = {
        name: pl.format("{}:1", pl.Series(column)) for name, column in zip("ab", ids.T, strict=True)
    }
    pl.DataFrame({"y": targets}).with_columns(**cells).write_csv(
        tmp_path / "rows.libsvm", separator=" ", include_header=False
    )
    model = fm_core.train(tmp_path / "rows.libsvm", solver="closed_form", l2=1e-3, validation=0)
    head = sparse.csr_array((np.ones(200), ids[:100].ravel(), np.arange(0, 201, 2)))
    assert model.encoder.n_features > count
    np.testing.assert_allclose(model.predict(head), targets[:100], atol=0.02)


def test_an_unsupported_pairing_names_one_that_works():
    with pytest.raises(OptionError, match=r"gibbs cannot train ffm.*adagrad"):
        fm_core.train(shop(50), target="y", model="ffm", solver="gibbs")
    with pytest.raises(OptionError, match=r"squared loss.*gd"):
        fm_core.train(shop(50, binary=True), target="y", solver="closed_form")
