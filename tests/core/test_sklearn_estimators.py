import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from fm_core.sklearn import FMClassifier, FMRegressor
from fm_core.storage.registry import Registry

QUICK = {"model": "fm", "solver": "gibbs", "rank": 4, "epochs": 30, "threads": 1}
EXPECTED_FAILURES = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")],
    "A weight of 3 gives the objective of three copies, but not their random splits and draws.",
)


@pytest.fixture(scope="module")
def shop():
    """Bought is the exclusive or of two fields, which only an interaction can learn."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"colour": rng.choice(["red", "blue"], 400), "size": rng.choice([7, 9], 400)}
    )
    bought = (frame["colour"] == "red") ^ (frame["size"] == 7)
    return frame, bought.map({True: "yes", False: "no"}).rename("bought")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
@parametrize_with_checks(
    [FMClassifier(), FMRegressor()], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        lambda frame: frame.astype("category"),
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        pd.DataFrame.to_numpy,
        lambda frame: sparse.csr_array(pd.get_dummies(frame.astype(str)).to_numpy(float)),
    ],
    ids=["pandas", "categories", "polars", "array", "sparse"],
)
def test_every_form_of_input_learns_an_interaction(shop, form):
    frame, bought = shop
    assert FMClassifier(**QUICK).fit(form(frame), bought).score(form(frame), bought) == 1


def test_a_pipeline_is_searched_and_dumped(shop, tmp_path):
    frame, bought = shop
    pipeline = make_pipeline(OneHotEncoder(), FMClassifier(solver="gibbs", epochs=np.int64(30)))
    search = GridSearchCV(pipeline, {"fmclassifier__model": ["linear", "fm"]}, cv=2).fit(
        frame, bought
    )
    assert search.best_params_ == {"fmclassifier__model": "fm"}
    joblib.dump(search, tmp_path / "search")
    assert (
        joblib.load(tmp_path / "search").predict_proba(frame) == search.predict_proba(frame)
    ).all()


def test_sample_weights_count():
    X, y = [["a"], ["b"]] * 100, [0, 0, 1, 1] * 50
    regressor = FMRegressor(model="linear", solver="closed_form", validation=0)
    regressor.fit(X, y, sample_weight=[1, 1, 3, 3] * 50)
    assert regressor.predict([["a"]]) == pytest.approx([0.75], abs=0.01)


@pytest.mark.parametrize("labels", [["NA", "None"], ["a", "A"], ["", " "], [False, True], [3, 7]])
def test_any_two_labels_are_two_classes(shop, labels):
    frame, bought = shop
    y = np.array(labels)[(bought == "yes").to_numpy(int)]
    assert FMClassifier(**QUICK).fit(frame, y).score(frame, y) == 1


def test_columns_are_named_or_counted(shop):
    frame, bought = shop
    fitted = FMClassifier(**QUICK, categorical=[1], drop=["colour"]).fit(frame, bought)
    assert [(field.name, field.kind) for field in fitted.model_.encoder.fields] == [
        ("size", "categorical")
    ]


def test_a_published_estimator_serves_the_same_predictions(shop):
    frame, bought = shop
    fitted = FMClassifier(**QUICK).fit(frame, bought)
    assert fitted.publish("shop") == 1
    served = Registry().load("shop")
    assert (served.encoder.target.column, served.encoder.target.positive) == ("bought", "yes")
    assert served.predict(frame.to_dict("records")) == pytest.approx(
        fitted.predict_proba(frame)[:, 1]
    )


@pytest.mark.parametrize(
    ("X", "kinds"),
    [
        (pd.DataFrame({"a": pd.Categorical([1, 2]), "b": [1, 2]}), ["categorical", "numeric"]),
        (pd.DataFrame([[1], [2]], dtype="category"), ["categorical"]),
        (pl.DataFrame({"a": ["1", "2"]}, {"a": pl.Categorical}), ["categorical"]),
        (np.array([["2024-01-01"], ["2024-03-01"]], "M8[ns]"), ["datetime"]),
        ([[2**62 + 1, 0.5], [2**62 + 2, 1.5]], ["categorical", "numeric"]),
    ],
    ids=["pandas", "unnamed", "polars", "dates", "long ids"],
)
def test_each_column_keeps_its_type(X, kinds):
    fitted = FMRegressor(model="linear", solver="closed_form", validation=0).fit(X, [0, 1])
    assert [field["kind"] for field in fitted.model_.report["fields"]] == kinds
    assert np.diff(fitted.predict(X)) > 0


def test_float32_features_predict_as_the_float64_ones_that_were_fitted():
    rng = np.random.default_rng(0)
    levels = rng.integers(30, size=900)
    X, y = (levels / 7).reshape(-1, 1), rng.normal(size=30)[levels]
    fitted = FMRegressor(model="linear", solver="closed_form").fit(X, y)
    for narrow in (X.astype("f4"), X.astype("f4").tolist(), [[np.float32(x)] for [x] in X]):
        assert np.array_equal(fitted.predict(narrow), fitted.predict(X))
