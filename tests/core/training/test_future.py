"""Predictions past the last day of training, and what the report says of them."""

import numpy as np
import polars as pl
import pytest
from planted import loss_of

import fm_core
from benchmarks.planted import START, log
from fm_core.solvers.forecast.series import Periods, period_weights

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
AT = pl.col("at")
DAY = (AT - pl.lit(START.item())).dt.total_days()
QUICK = {"target": "y", "epochs": 40, "rank": 4, "threads": 1}


def periods(course, binary=False, seed=0):
    rows = log(course, seed, binary, days=84, rows_a_day=100)
    return rows.filter(DAY < 63), rows.filter(DAY >= 63)


def test_a_shock_on_the_last_day_is_not_followed_and_the_report_is_from_later_rows():
    past, future = periods("none", binary=True)
    past = past.with_columns(y=pl.when(DAY == 62).then(1).otherwise("y"))
    model = fm_core.train(past, **QUICK)
    without_time = fm_core.train(past, drop=["at"], **QUICK)
    assert loss_of(model, future) < 1.02 * loss_of(without_time, future)
    assert model.predict(past.filter(DAY == 62)).mean() > 0.8
    assert model.report["split"]["kind"] == "time"
    assert model.report["metrics"]["log_loss"] > 0.95 * loss_of(model, future)


@pytest.mark.parametrize("course", ["trend", "weekly"])
@pytest.mark.parametrize(
    ("kind", "solver"),
    [
        ("fm", "gibbs"),
        ("fm", "als"),
        ("linear", "closed_form"),
        ("poly2", "als"),
        ("ffm", "adagrad"),
    ],
)
def test_every_model_follows_a_trend_and_a_weekly_pattern(course, kind, solver):
    past, future = periods(course)
    options = {"model": kind, "solver": solver} | (QUICK if solver == "gibbs" else {"target": "y"})
    model = fm_core.train(past, **options)
    errors = future.with_columns(error=pl.col("y") - model.predict(future))
    assert abs(errors["error"].mean()) < 0.2
    assert errors.group_by(AT.dt.weekday()).agg(pl.col("error").mean())["error"].std() < 0.2
    assert model.report["metrics"]["rmse"] == pytest.approx(loss_of(model, future), rel=0.15)


def test_a_few_absurd_dates_do_not_move_the_end_of_the_log():
    past, future = periods("trend")
    absurd = pl.concat(
        [past[:3].with_columns(at=AT.dt.offset_by(shift)) for shift in ("-54y", "70y")]
    )
    model = fm_core.train(pl.concat([past, absurd]), **QUICK)
    assert model.report["fields"][0]["high"].startswith("2024-03-03")
    assert loss_of(model, future) < 1.02 * loss_of(fm_core.train(past, **QUICK), future)


@pytest.mark.parametrize("days", [1, 2, 5])
def test_a_short_log_teaches_the_daily_pattern(days):
    rows = log("none", 0, binary=False, days=days + 1, rows_a_day=2500)
    rows = rows.with_columns(y=pl.col("y") + (AT.dt.hour() * np.pi / 12).sin())
    by_hand = rows.with_columns(hour=AT.dt.hour())
    model, expert = (
        fm_core.train(rows.filter(days > DAY), **QUICK),
        fm_core.train(by_hand.filter(days > DAY), drop=["at"], **QUICK),
    )
    assert loss_of(model, rows.filter(days == DAY)) < 1.03 * loss_of(
        expert, by_hand.filter(days == DAY)
    )


def test_a_yearly_season_comes_round_again():
    rows = log("none", 0, binary=False, days=3 * 365, rows_a_day=10)
    rows = rows.with_columns(y=pl.col("y") + 2 * (AT.dt.month() == 12))
    model, future = fm_core.train(rows.filter(DAY < 1000), **QUICK), rows.filter(DAY >= 1000)
    errors = future.with_columns(error=pl.col("y") - model.predict(future))
    assert (
        errors.group_by(AT.dt.month() == 12).agg(pl.col("error").mean())["error"].abs().max() < 0.5
    )


def test_a_lasting_change_of_taste_is_followed():
    rows = log("none", 0, binary=False, days=84, rows_a_day=100).with_columns(
        shop=pl.format("s{}", pl.int_range(pl.len()) % 2)
    )
    sign = pl.when(pl.col("shop") == "s0").then(1).otherwise(-1)
    rows = rows.with_columns(y=pl.col("y") + sign * pl.when(DAY < 45).then(-1).otherwise(1))
    model, future = fm_core.train(rows.filter(DAY < 63), **QUICK), rows.filter(DAY >= 63)
    assert loss_of(model, future) < 1.15


def test_intervals_for_future_days_allow_for_shocks():
    past, future = periods("shocks")
    low, high = fm_core.train(past, target="y", epochs=150, rank=4).interval(future, 0.9).T
    assert 0.86 < future["y"].is_between(pl.Series(low), pl.Series(high)).mean() < 0.94


def test_a_future_row_is_explained_and_stored_like_any_other(tmp_path):
    past, future = periods("trend")
    (model := fm_core.train(past, **QUICK)).save(tmp_path / "model.fm")
    rows = [
        row | {"at": at} for row in future[:1].to_dicts() for at in ("2024-03-10", "2031-05-05")
    ]
    predictions = fm_core.load(tmp_path / "model.fm").predict(rows)
    assert predictions == pytest.approx(model.predict(rows))
    assert [found["score"] for found in model.explain(rows)] == pytest.approx(predictions, abs=1e-4)
    assert model.features(rows[0])["at"]["forecast 7"] == 1
    assert predictions[1] < predictions[0] + 2  # The trend stops after as long as the log lasted.


@pytest.mark.parametrize("seed", range(5))
def test_period_weights_sum_to_one_and_extend_a_line(seed):
    days, ahead = np.arange(60.0), np.arange(60.0, 90)
    series = days / 30 + np.random.default_rng(seed).normal(0, 0.05, 60)
    series[-1] += 3
    found = period_weights(
        Periods(days, days % 7), series[:, None], np.full(60, 0.05**2), Periods(ahead, ahead % 7)
    )
    assert found.future.sum(axis=1) == pytest.approx(1)
    assert found.future @ series == pytest.approx(ahead / 30, abs=0.15)
