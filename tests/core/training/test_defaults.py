"""Small inputs that FM tools tend to get wrong, on default settings."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import loss_of, shop

import fm_core
from fm_core.errors import DataError, FMError, MemoryBudgetError, OptionError

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
UNSEEN = shop(1000, seed=1)


def train(rows, **options):
    return fm_core.train(rows, **{"target": "y", "epochs": 120, **options})


@pytest.fixture(scope="module")
def model():
    return train(shop(3000))


def test_report_shows_what_interactions_bought(model):
    report = model.report
    assert (report["chosen"]["model"], report["chosen"]["solver"]) == ("fm", "gibbs")
    linear, constant = (report["baselines"][name]["rmse"] for name in ("linear", "constant"))
    assert report["metrics"]["rmse"] < 0.4 < 1 < linear < constant
    table = np.array(report["interactions"]["table"])
    assert table[0, 1] > 5 * table[0, 2]


def test_eight_rows_give_a_working_model():
    rows = [{"colour": colour, "y": colour == "black"} for colour in ["black", "red"] * 4]
    black, red = fm_core.train(rows, target="y").predict(rows[:2])
    assert black > 0.7 > 0.3 > red


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
def test_numbers_of_very_different_sizes(solver):
    random = np.random.default_rng(0)
    price, ratio = random.normal(30_000, 5000, 1000), random.normal(0.3, 0.05, 1000)
    price[0] = ratio[0] = 0
    rows = pl.DataFrame({"price": price, "ratio": ratio, "y": price / 5000 + 20 * ratio})
    assert train(rows, solver=solver).evaluate(rows[1:])["r2"] > 0.95


def test_missing_cells_are_values_and_missing_targets_are_skipped():
    rows = shop(400).to_dicts()
    for row in rows[:40]:
        row |= {"price": float("nan"), "user": None, "y": 9.0}
    for row in rows[40:47]:
        row["y"] = None
    model = train(rows)
    assert model.report["rows"] == 393
    assert "Skipped 7 rows with an empty target." in model.report["notes"]
    assert model.predict({"price": None, "user": "", "item": "i1"})[0] == pytest.approx(9, abs=1)
    assert np.isfinite(model.predict({"price": 1e300, "user": "new", "item": None})).all()


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (-1, 1), (1, 2), ("no", "yes"), (False, True)])
def test_two_labels_are_two_classes(no, yes):
    rows = [{"a": "xy"[at % 2], "y": (no, yes)[at % 2]} for at in range(40)]
    model = train(rows, epochs=30)
    assert model.report["positive"].lower() == str(yes).lower()
    assert model.predict({"a": "y"})[0] > 0.8


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["cat", "dog"], "positive"),
        (["yes"], "one"),
        (["a", "b", "c"], "more than two"),
        ([], "no rows"),
    ],
)
def test_unclear_targets_name_the_cause(labels, cause):
    with pytest.raises((DataError, OptionError), match=cause):
        train([{"a": "x", "y": label} for label in labels * 5])


def test_spellings_of_an_id_are_one_category_and_fields_stay_apart():
    names = ["user_id", "user_age", "emp.var.rate", "class", "model_config", "_x", "颜色"]
    rows = [
        dict.fromkeys(names, "red") | {"user_id": user, "zip": code, "y": y}
        for user, code, y in [(196, "02134", 5.5), ("196", "02134", 5.4), (7, "2134", 0.3)] * 20
    ]
    model = train(rows, epochs=30)
    assert model.encoder.values("zip") == ["02134", "2134"]
    assert len(set(model.predict([rows[0] | {"user_id": id_} for id_ in (196, "196", 196.0)]))) == 1
    assert (
        len({dict(model.encoder.feature_names(name))["red"] for name in names[1:]})
        == len(names) - 1
    )


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
@pytest.mark.parametrize(("name", "each"), [("customer_no", 10), ("user_id:token", 10), ("x", 3)])
def test_undeclared_integer_ids_do_as_well_as_declared_ones(solver, name, each):
    random = np.random.default_rng(0)
    effects, codes = random.normal(size=300), random.choice(10**6, 300, replace=False)

    def rows(drawn):
        return pl.DataFrame({name: codes[drawn], "y": random.normal(effects[drawn], 0.1)})

    drawn = random.integers(300, size=300 * each)
    first, later = rows(drawn), rows(drawn)
    declared = train(first, solver=solver, categorical=[name])
    assert loss_of(train(first, solver=solver), later) < 1.1 * loss_of(declared, later)


def test_recurring_whole_numbers_that_measure_something_still_interpolate():
    random = np.random.default_rng(0)
    cents = 2 * random.integers(300, size=3000)
    model = train(pl.DataFrame({"cents": cents, "y": random.normal(cents / 100, 0.1)}))
    found = model.predict([{"cents": value} for value in (101, 300, 499)])
    np.testing.assert_allclose(found, [1.01, 3, 4.99], atol=0.05)


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
def test_probabilities_are_calibrated_also_after_downsampling(solver):
    random = np.random.default_rng(0)
    level = random.integers(3, size=9000)
    rows = pl.DataFrame({"a": level, "y": random.random(9000) < 0.2 + 0.1 * level})
    assert train(rows, solver=solver).predict(rows).mean() == pytest.approx(0.3, abs=0.02)
    kept = rows.filter(rows["y"].to_numpy() | (random.random(9000) < 0.25))
    model = train(kept, solver=solver, negative_rate=0.25)
    assert model.predict(rows).mean() == pytest.approx(0.3, abs=0.02)
    assert fm_core.update(model, kept[:2000]).predict(rows).mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
def test_weights_count(solver):
    rows = [{"a": "x", "y": y, "w": 3000 if y else 1000} for y in [0, 1] * 500]
    assert train(rows, weight="w", solver=solver).predict({"a": "x"})[0] == pytest.approx(
        0.75, abs=0.03
    )


@pytest.mark.parametrize("solver", ["auto", "adagrad"])
@pytest.mark.parametrize("by", ["user", "y"])
def test_a_sorted_file_is_as_good_as_a_shuffled_one(solver, by):
    losses = [
        loss_of(train(rows, solver=solver), UNSEEN) for rows in (shop(3000), shop(3000).sort(by))
    ]
    assert losses[1] < 1.1 * losses[0]


def test_noise_fields_and_a_row_id_cost_almost_nothing(model):
    def with_noise(rows, seed):
        random = np.random.default_rng(seed)
        noise = {f"n{k}": random.choice(list("abcdefghij"), len(rows)) for k in range(5)}
        return rows.with_columns(
            **noise, row=pl.Series([f"r{seed}-{at}" for at in range(len(rows))])
        )

    noisy = train(with_noise(shop(3000), 0), epochs=None)
    assert loss_of(noisy, with_noise(UNSEEN, 1)) < 1.05 * loss_of(model, UNSEEN)


def test_a_curve_is_learned_and_list_order_does_not_matter():
    age = np.random.default_rng(0).uniform(20, 80, 800)
    rows = [
        {"age": a, "tags": ["red", "blue"][: 1 + i % 2], "y": ((a - 50) / 10) ** 2}
        for i, a in enumerate(age)
    ]
    model = train(rows)
    found = model.predict([{"age": a, "tags": ["red", "blue"]} for a in (25, 50, 75)])
    np.testing.assert_allclose(found, [6.25, 0, 6.25], atol=0.3)
    assert model.predict({"age": 25, "tags": ["blue", "red"]})[0] == pytest.approx(
        found[0], abs=1e-5
    )


def test_ratings_stay_in_range_but_a_linear_model_extrapolates():
    ratings = shop(1500).with_columns(y=(3 + 2 * pl.col("y")).round().clip(1, 5))
    predictions = train(ratings).predict(UNSEEN)
    assert (predictions.min(), predictions.max()) == (1, 5)
    line = [{"x": x / 7, "y": 2 * x / 7 + 1} for x in range(200)]
    for solver in ("auto", "closed_form"):
        model = train(line, model="linear", solver=solver)
        assert model.predict({"x": 60})[0] == pytest.approx(121, rel=0.1)


def test_a_model_too_large_is_refused_before_it_is_allocated():
    codes = np.arange(12_800) // 2
    rows = pl.DataFrame({f"f{at}": codes for at in range(86)}).with_columns(y=codes % 2)
    options = {"model": "ffm", "rank": 50, "memory": "8GB", "categorical": rows.columns[:-1]}
    with pytest.raises(MemoryBudgetError, match=r"550,\d+ features, 86 fields.*need 19\.\d GB"):
        train(rows, **options)


def test_intervals_cover_outcomes_and_need_gibbs(model):
    low, high = model.interval(UNSEEN, 0.9).T
    assert 0.86 < np.mean((low <= UNSEEN["y"].to_numpy()) & (UNSEEN["y"].to_numpy() <= high)) < 0.94
    classifier = train(shop(500, binary=True))
    (low, high), chances = classifier.interval(UNSEEN, 0.9).T, classifier.predict(UNSEEN)
    assert ((low > 0) & (low <= chances) & (chances <= high) & (high <= 1)).mean() > 0.97
    with pytest.raises(OptionError, match="gibbs"):
        train(shop(100), solver="als").interval(UNSEEN)


CELLS = (
    st.none() | st.integers(-3, 3) | st.floats(-1e6, 1e6) | st.sampled_from(["a", "b", "a|b", ""])
)


@settings(max_examples=25)
@given(
    st.lists(st.fixed_dictionaries({"p": CELLS, "q": CELLS, "y": st.integers(0, 4)}), max_size=12),
    st.sampled_from([None, 0.5, 0.9]),
    st.sampled_from(["auto", "adagrad", "als"]),
)
def test_any_small_table_gives_a_model_or_a_clear_error(rows, validation, solver):
    try:
        model = train(rows, epochs=5, validation=validation, solver=solver)
    except (DataError, OptionError) as error:
        assert isinstance(error, FMError) and str(error).endswith((".", "?"))
    else:
        assert np.isfinite(model.predict(rows)).all()


def test_mostly_zero_spending_is_predicted_without_bias():
    random = np.random.default_rng(0)
    user = random.integers(200, size=6000)
    spent = (random.random(6000) < 0.15) * random.lognormal(random.normal(0, 0.7, 200)[user], 0.7)
    rows = pl.DataFrame({"user": user, "y": spent})
    assert train(rows).predict(rows).mean() == pytest.approx(spent.mean(), rel=0.1)


def test_rows_of_noisy_users_count_for_less():
    random = np.random.default_rng(0)
    user, item = random.integers(20, size=4000), random.integers(200, size=4000)
    quality = random.normal(size=200)[item]
    noise = random.normal(0, np.where(user < 10, 0.2, 2))
    rows = pl.DataFrame({"user": user, "item": item, "y": quality + noise})
    error = train(rows).predict(rows) - quality
    assert error.std() < 0.2  # equal weights would leave 0.3


def test_pure_noise_in_many_numeric_fields_is_not_learned():
    random = np.random.default_rng(0)
    rows = pl.DataFrame(random.normal(size=(900, 30))).with_columns(y=random.integers(2, size=900))
    assert loss_of(fm_core.train(rows[:400], target="y"), rows[400:]) < 0.72
