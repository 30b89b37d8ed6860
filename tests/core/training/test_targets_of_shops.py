"""Amounts, counts and aggregated rows."""

import numpy as np
import polars as pl
import pytest
from planted import loss_of, shop

import fm_core
from fm_core.errors import DataError, OptionError
from fm_core.losses.polya_gamma import draw_polya_gamma

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
QUICK = {"epochs": 100, "threads": 1}


def customers(kind, rows, seed=0):
    """Counts, or spend of which about 70% is zero. Their means multiply across the fields."""
    truth, random = np.random.default_rng(7), np.random.default_rng(seed)
    user, shelf = random.integers(80, size=rows), random.integers(12, size=rows)
    rate = np.exp(truth.normal(0, 0.8, 80)[user] + truth.normal(0, 0.8, 12)[shelf])
    y = random.poisson(rate) if kind == "count" else random.gamma(2 * random.poisson(rate / 3), 15)
    return pl.DataFrame({"user_id": user, "shelf": [f"s{at}" for at in shelf], "y": y})


@pytest.mark.parametrize("kind", ["count", "spend"])
def test_counts_and_spend_get_a_log_link_and_intervals_that_hold_at_every_level(kind, tmp_path):
    later = customers(kind, 6000, seed=1)
    fm_core.train(customers(kind, 12_000), target="y", **QUICK).save(tmp_path / "model.fm")
    model = fm_core.load(tmp_path / "model.fm")
    predictions, (low, high) = model.predict(later), model.interval(later, 0.9).T
    assert model.report["loss"] in ("poisson", "tweedie") and min(predictions.min(), low.min()) >= 0
    assert predictions.mean() == pytest.approx(later["y"].mean(), rel=0.05)
    is_inside = later["y"].is_between(pl.Series(low), pl.Series(high)).to_numpy()
    by_tenth = [is_inside[rows].mean() for rows in np.array_split(predictions.argsort(), 10)]
    assert min(by_tenth) > 0.84 and by_tenth[-1] < 0.97
    [explained] = model.explain(later[:1].to_dicts())
    assert np.exp(explained["score"]) == pytest.approx(predictions[0], rel=1e-3)
    new = model.interval({"user_id": 999, "shelf": "s0"})[0] / model.predict(
        {"user_id": 999, "shelf": "s0"}
    )
    alike = np.abs(predictions - model.predict({"user_id": 999, "shelf": "s0"})).argmin()
    assert new[1] > high[alike] / predictions[alike]


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.parametrize("solver", ["gibbs", "als", "gd", "adagrad", "ftrl", "sgd"])
def test_every_solver_fits_a_log_link_in_any_unit(loss, solver):
    rows, later = (
        customers("spend", 4000, seed).with_columns(y=pl.col("y") * 1e4) for seed in (0, 1)
    )
    options = QUICK if solver == "gibbs" else {"rank": 2}
    found = fm_core.train(rows, target="y", loss=loss, solver=solver, **options)
    assert found.evaluate(later)["r2"] > 0.13 and found.predict(later).min() > 0


@pytest.mark.parametrize("options", [{}, {"keep_rows": False}, {"solver": "adagrad"}])
def test_a_log_link_is_updated(options):
    later, base = (
        customers("count", 4000, 9),
        fm_core.train(customers("count", 1500), target="y", loss="poisson", **QUICK, **options),
    )
    updated = fm_core.update(base, customers("count", 3000, 1))
    assert loss_of(updated, later) < loss_of(base, later) and updated.report["loss"] == "poisson"
    assert not updated.has_intervals or updated.interval(later).min() >= 0
    with pytest.raises(DataError, match="never negative, but 'y' holds -1"):
        fm_core.update(base, later.with_columns(y=pl.col("y") - 1))


def test_squared_loss_has_a_floor_unless_a_linear_model_was_asked_for():
    rows = customers("spend", 3000)
    model = fm_core.train(rows, target="y", loss="squared", **QUICK)
    assert model.predict(rows).min() == model.interval(rows).min() == 0
    linear = fm_core.train(rows, target="y", model="linear", **QUICK)
    assert linear.report["loss"] == "squared" and linear.predict(rows).min() < 0


def test_ratings_and_symmetric_targets_keep_the_squared_loss():
    for y in (pl.col("y") + 20, (pl.col("y").exp().round().clip(1, 5))):
        assert (
            fm_core.train(shop(1000).with_columns(y=y), target="y", epochs=5).report["loss"]
            == "squared"
        )


def cells(seed, trials=60):
    """Clicks out of impressions, for each ad on each site."""
    truth, random = np.random.default_rng(7), np.random.default_rng(seed)
    ad, site = np.divmod(np.arange(40 * 25), 25)
    tastes, traits = truth.normal(0, 0.7, (40, 3)), truth.normal(0, 0.7, (25, 3))
    score = (tastes[ad, 1:] * traits[site, 1:]).sum(axis=1) + tastes[ad, 0] + traits[site, 0] - 2.5
    shown = random.integers(1, 2 * trials, len(ad))
    clicks = random.binomial(shown, 1 / (1 + np.exp(-score)))
    return pl.DataFrame({"ad_id": ad, "site_id": site, "clicks": clicks, "shown": shown})


def two_rows(table):
    clicks, shown = pl.col("clicks"), pl.col("shown")
    return pl.concat(
        [table.select("ad_id", "site_id", y=y, n=n) for y, n in ((1, clicks), (0, shown - clicks))]
    )


def written_out(table):
    return two_rows(table).filter(pl.col("n") > 0).select(pl.exclude("n").repeat_by("n").explode())


@pytest.fixture(scope="module")
def in_full():
    return loss_of(
        fm_core.train(written_out(cells(0)), target="y", epochs=150), written_out(cells(1))
    )


RATE = (pl.col("clicks") / pl.col("shown")).alias("y")
FORMS = {
    "trials": (lambda table: table.rename({"clicks": "y"}), {"trials": "shown"}),
    "rate": (lambda table: table.with_columns(RATE).drop("clicks"), {"weight": "shown"}),
    "rounded rate": (
        lambda table: table.with_columns(RATE.round(2)).drop("clicks"),
        {"weight": "shown", "task": "binary"},
    ),
    "two rows": (two_rows, {"weight": "n"}),
}


@pytest.mark.parametrize("solver", ["auto", "adagrad", "als"])
@pytest.mark.parametrize("form", FORMS)
def test_aggregated_rows_are_as_good_as_the_rows_written_out(form, solver, in_full):
    shaped, options = FORMS[form]
    model = fm_core.train(shaped(cells(0)), target="y", solver=solver, **options)
    found = model.evaluate(written_out(cells(1)))
    assert found["log_loss"] < (1.01 if solver == "auto" else 1.02) * in_full
    assert model.evaluate(shaped(cells(1))) == pytest.approx(found, rel=0.01)
    assert model.report["weights_are_counts"] and model.report["metrics"]["auc"] > 0.65


def test_aggregated_rows_are_updated():
    base = fm_core.train(cells(0, trials=4), target="clicks", trials="shown", **QUICK)
    assert loss_of(fm_core.update(base, cells(2)), cells(1)) < 0.99 * loss_of(base, cells(1))


@pytest.mark.parametrize(
    "weight", [pl.lit(100), pl.int_range(pl.len()) % 50 + 1, 1 + 9 * pl.col("y")]
)
def test_weights_that_say_how_much_a_row_matters_are_not_evidence(weight):
    rows = shop(2000, binary=True).drop("price").with_columns(w=weight)
    assert not fm_core.train(rows, target="y", weight="w", epochs=5).report["weights_are_counts"]


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({"clicks": pl.col("shown") + 1}, {}, DataError, "must lie from 0 to the .* of 'shown'"),
        ({"shown": -pl.col("shown")}, {}, DataError, "'shown' holds a negative"),
        ({}, {"task": "regression"}, OptionError, "count of successes"),
        ({}, {"negative_rate": 0.5}, OptionError, "not rates"),
    ],
)
def test_impossible_counts_name_the_cause(change, options, error, message):
    with pytest.raises(error, match=message):
        fm_core.train(cells(0).with_columns(**change), target="clicks", trials="shown", **options)


@pytest.mark.parametrize("tilt", [0, 0.5, 6])
def test_large_polya_gamma_shapes_match_sums_of_exact_draws(tilt):
    def draws(shape, count):
        return draw_polya_gamma(
            np.random.default_rng(0), np.full(count, shape, "f"), np.full(count, tilt, "f")
        )

    exact, levels = draws(10, 40_000).reshape(2, -1).sum(axis=0), [0.01, 0.1, 0.5, 0.9, 0.99]
    assert np.quantile(draws(20, 20_000), levels) == pytest.approx(
        np.quantile(exact, levels), rel=0.04
    )


def test_a_rounded_measurement_gets_indicators_only_at_its_spikes():
    sizes = np.r_[np.random.default_rng(0).integers(100, 300, 6000) / 100, [1.5] * 300]
    model = fm_core.train(pl.DataFrame({"size": sizes, "y": sizes}), target="y", epochs=2)
    assert [name for name in model.weights("size") if "exactly" in name] == ["exactly 1.5"]
