"""Which rows validate, and what the report says of that."""

import numpy as np
import polars as pl
import pytest
from planted import clicks, loss_of, shop

import fm_core
from benchmarks.planted import log
from fm_core.errors import DataError, OptionError

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
LOG = log("drift", 0, binary=False, days=50, rows_a_day=60)
SHUFFLED = LOG.sample(fraction=1, shuffle=True, seed=0)
QUICK = {"target": "y", "epochs": 10, "rank": 2, "threads": 1}
SOLVERS = ["gibbs", "als", "gd", "closed_form", "adagrad", "ftrl", "sgd"]
AT = pl.col("at")


def options_for(solver):
    return {"target": "y", "solver": solver} | ({} if solver == "closed_form" else QUICK)


@pytest.mark.parametrize(
    ("rows", "kind", "why"),
    [
        (LOG.rename({"at": "x"}), "time", "in its order"),
        (LOG.reverse().with_columns(AT.dt.date()).rename({"at": "x"}), "time", "in its order"),
        (SHUFFLED.with_columns(AT.dt.date()).rename({"at": "order_date"}), "time", "its name"),
        (SHUFFLED.rename({"at": "x"}), "time", "only timestamp"),
        (SHUFFLED.with_columns(AT.dt.date()).rename({"at": "x"}), "random", "no column"),
        (LOG.rename({"at": "birth_date"}), "random", "no column"),
        (LOG.rename({"at": "signupTime"}), "random", "no column"),
        (LOG.with_columns(AT.dt.time()).sort("at"), "random", "no column"),
    ],
)
def test_a_log_is_told_from_other_tables(rows, kind, why):
    split = fm_core.train(rows, **QUICK).report["split"]
    assert split["kind"] == kind and why in split["reason"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_latest_days_validate_and_are_then_learned(solver):
    is_late = pl.datetime(2024, 2, 11) <= AT
    rows = SHUFFLED.with_columns(y=pl.col("y") + 5 * is_late)
    model = fm_core.train(rows, time="at", **options_for(solver))
    assert "from 2024-02-11 on" in model.report["split"]["reason"]
    assert model.report["held_out_rows"] == len(rows.filter(is_late))
    assert model.report["metrics"]["rmse"] > 4 > 2 > loss_of(model, rows.filter(is_late))


@pytest.mark.parametrize(
    "declared", [{"drop": ["n"]}, {"categorical": ["n"]}, {"numeric": ["n"]}, {}]
)
def test_any_column_of_numbers_can_be_the_time(declared):
    rows = shop(1000).with_columns(n=pl.int_range(1000).shuffle(0) // 10)
    report = fm_core.train(rows, time="n", **declared, **QUICK).report
    assert report["held_out_rows"] == 200 and "from 80 on" in report["split"]["reason"]


def test_rows_without_a_time_are_trained_on_and_one_moment_is_split_at_random():
    rows = shop(1000).with_columns(n=pl.when(pl.int_range(1000) % 2 == 0).then(pl.int_range(1000)))
    assert "from 600 on" in fm_core.train(rows, time="n", **QUICK).report["split"]["reason"]
    split = fm_core.train(rows.with_columns(n=5), time="n", **QUICK).report["split"]
    assert split["kind"] == "random" and "the same 'n'" in split["reason"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_whole_groups_validate_so_the_report_is_about_new_groups(solver):
    rows = shop(3000, users=100).with_columns(y=(pl.col("user").hash(0) % 1000) / 300)
    by_group = fm_core.train(rows, group="user", **options_for(solver))
    assert by_group.report["split"]["kind"] == "group"
    assert by_group.report["metrics"]["r2"] < 0.1
    at_random = fm_core.train(rows, group="user", split="random", **options_for(solver))
    assert at_random.report["metrics"]["r2"] > 0.15


def test_with_time_and_group_the_groups_that_began_last_validate_whole():
    rows = shop(1000).with_columns(n=pl.int_range(1000), visit=pl.int_range(1000) // 30)
    report = fm_core.train(rows, time="n", group="visit", drop=["n", "visit"], **QUICK).report
    assert report["held_out_rows"] == 190 and "from 810 on" in report["split"]["reason"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_validation_data_is_measured_as_evaluate_does_and_never_learned(solver):
    past, later = (
        LOG[:2400],
        LOG[2400:].with_columns(y=pl.col("y") + 5, item_id=pl.col("item_id") + 3),
    )
    model = fm_core.train(past, validation_data=later, **options_for(solver))
    assert model.report["metrics"] == pytest.approx(model.evaluate(later), rel=1e-5)
    assert model.report["metrics"]["rmse"] > 4
    assert (model.report["rows"], model.report["held_out_rows"]) == (2400, 600)
    assert model.report["fields"][2]["size"] == 30


def test_validation_data_is_real_traffic_when_negatives_were_downsampled():
    traffic = clicks(3000, 0.05, seed=1)
    model = fm_core.train(clicks(3000, 0.3), validation_data=traffic, negative_rate=0.1, **QUICK)
    assert model.report["metrics"] == pytest.approx(model.evaluate(traffic), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"time": "at"}, "time"),
        ({"group": "user_id"}, "group"),
        ({"validation_data": LOG[:300]}, "validation_data"),
    ],
)
def test_ranking_takes_each_split(options, kind):
    ranking = {"task": "ranking", "item_field": "item_id", "epochs": 4, "rank": 4}
    model = fm_core.train(
        LOG[300:], drop=["y"] if kind == "time" else ["y", "at"], **ranking, **options
    )
    assert model.report["split"]["kind"] == kind
    assert (
        0
        < model.report["standard_errors"]["recall_at_10"]
        < model.report["metrics"]["recall_at_10"]
    )
    assert len(model.rank({"user_id": 3})) == 10


@pytest.mark.parametrize("options", [{"time": "at"}, {"group": "user_id"}], ids=["time", "group"])
@pytest.mark.parametrize("where", ["disk", pytest.param("cluster", marks=pytest.mark.slow)])
def test_streamed_and_distributed_rows_split_as_those_in_memory(options, where, tmp_path):
    for index, part in enumerate(SHUFFLED.iter_slices(700)):
        part.write_csv(tmp_path / f"{index}.csv")
    options = options | QUICK | {"solver": "adagrad", "learning_rate": 0.1, "l2": 0.01}
    expected = fm_core.train(LOG, **options).report
    if where == "disk":
        found = fm_core.train(tmp_path / "*.csv", memory="512MB", **options).report
        assert "streamed" in found["notes"][-1]
    else:
        from distributed import LocalCluster

        with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster:
            found = fm_core.train(
                tmp_path / "*.csv", cluster=cluster.scheduler_address, **options
            ).report
    assert (found["split"], found["held_out_rows"]) == (
        expected["split"],
        expected["held_out_rows"],
    )
    assert found["metrics"]["rmse"] == pytest.approx(expected["metrics"]["rmse"], rel=0.05)


@pytest.mark.parametrize("copied", ["all", "positives", "at random"])
@pytest.mark.parametrize("solver", ["gibbs", "adagrad"])
def test_copies_stay_on_one_side(copied, solver):
    def table(seed):
        noise = np.random.default_rng(seed).integers(400, size=(3, 3000))
        return clicks(3000, 0.15, seed).with_columns(
            **{f"id_{at}": ids for at, ids in enumerate(noise)}
        )

    rows, unseen = table(0), table(1)
    positives = rows.filter(y=1)
    extra = {
        "all": [rows],
        "positives": [positives] * 4,
        "at random": [positives.sample(2000, with_replacement=True, seed=0)],
    }[copied]
    model = fm_core.train(pl.concat([rows, *extra]), target="y", solver=solver, epochs=60)
    assert "Copies of a row stay on one side" in model.report["split"]["reason"]
    assert model.report["metrics"]["auc"] == pytest.approx(model.evaluate(unseen)["auc"], abs=0.08)
    if copied == "all":
        assert loss_of(model, unseen) < model.report["baselines"]["constant"]["log_loss"]


def test_rows_that_repeat_by_nature_still_validate():
    rows, unseen = (
        clicks(count, 0.2, seed).drop("site") for count, seed in ((20_000, 0), (9000, 1))
    )
    report = (model := fm_core.train(rows, **QUICK)).report
    assert "Copies" not in report["split"]["reason"] and report["held_out_rows"] == 2000
    assert report["metrics"]["log_loss"] == pytest.approx(loss_of(model, unseen), rel=0.06)


def test_standard_errors_match_the_spread_over_samples():
    options = {"target": "y", "model": "linear", "solver": "als", "l2": 1, "epochs": 3}
    reports = [fm_core.train(shop(1500, seed), **options).report for seed in range(25)]
    errors = [report["standard_errors"]["rmse"] for report in reports]
    assert np.mean(errors) == pytest.approx(
        np.std([r["metrics"]["rmse"] for r in reports]), rel=0.35
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"time": "uesr"}, OptionError, "no time column 'uesr'"),
        ({"group": "uesr"}, OptionError, "no group column 'uesr'"),
        ({"time": "user"}, DataError, "needs dates or numbers, but holds 'u"),
        ({"time": "y"}, OptionError, "both target and time"),
        ({"group": "one"}, DataError, "at least two values"),
        ({"split": "time"}, OptionError, "split=time needs time"),
        ({"split": "group"}, OptionError, "split=group needs group"),
        ({"validation_data": shop(9), "split": "random"}, OptionError, "replaces the split"),
        (
            {"validation_data": shop(9)},
            DataError,
            "validation_data: The rows lack the fields 'one'",
        ),
        ({"validation_data": "nowhere.csv"}, DataError, "validation_data: .*nowhere.csv"),
    ],
)
def test_a_split_that_cannot_be_made_names_the_cause(options, error, message):
    with pytest.raises(error, match=message):
        fm_core.train(shop(200).with_columns(one=pl.lit("a")), **QUICK, **options)
