"""The verdicts of promote=if_better."""

import numpy as np
import polars as pl
import pytest
from locations import FIXTURES
from planted import clicks, shop

import fm_core
from benchmarks.planted import log
from fm_core.options import Options
from fm_core.training import run
from fm_core.training.gate.record import Record

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
QUICK = {"target": "y", "epochs": 40, "rank": 4, "threads": 1}
LINEAR = {"model": "linear", "rank": None}
Y = pl.col("y")


def challenge(champion, rows, **options):
    found = run(rows, Options(**QUICK | options), champion=champion).report["challenge"]
    assert found["reason"].endswith(".") and ". " not in found["reason"]
    return found


def challenge_by_update(champion, rows):
    return run(rows, Options(threads=1), base=champion, champion=champion).report["challenge"]


@pytest.fixture(scope="module")
def champion():
    return fm_core.train(shop(3000, binary=True), **QUICK)


@pytest.fixture(scope="module")
def weak():
    return fm_core.train(shop(3000, binary=True), **QUICK | LINEAR)


@pytest.mark.parametrize("seeds", [[0], [1], [0, 1]], ids=["same rows", "new rows", "both"])
def test_the_better_model_wins_on_rows_that_neither_was_trained_on(champion, weak, seeds):
    rows = pl.concat([shop(3000, seed, binary=True) for seed in seeds])
    better, worse = challenge(weak, rows), challenge(champion, rows, **LINEAR)
    assert better["better"] and better["ours"] < better["theirs"] and not worse["better"]
    assert better["reason"] == (
        f"Its log loss is {better['ours']:.4g} against the serving version's "
        f"{better['theirs']:.4g}, on {better['rows']:,} rows that neither was trained on."
    )
    assert worse["rows"] >= 500 and "neither" in worse["reason"]


def test_on_the_same_rows_the_champion_has_the_figure_of_its_own_report(champion):
    found = challenge(champion, shop(3000, binary=True).reverse(), seed=4)
    assert found["theirs"] == pytest.approx(champion.report["metrics"]["log_loss"], rel=1e-3)


def test_one_more_field_is_compared_fairly_but_callers_must_be_able_to_omit_it():
    rows = shop(3000, binary=True)
    champion = fm_core.train(rows, drop=["price"], **QUICK)
    found = challenge(champion, rows)
    assert found["ours"] < found["theirs"] and "neither" in found["reason"]
    assert not found["better"] and "requires 'price', which callers do not send" in found["reason"]
    optional = rows.with_columns(price=pl.when(pl.int_range(pl.len()) > 9).then("price"))
    assert challenge(champion, optional)["better"]


@pytest.mark.parametrize("seed", range(3))
def test_with_two_fields_the_compared_rows_do_not_depend_on_their_targets(seed):
    old, new = (clicks(6000, 0.2, 2 * seed + at).drop("user") for at in (0, 1))
    champion = fm_core.train(old, **QUICK)
    found = challenge(champion, new, drop=["ad"])
    assert not found["better"] and found["ours"] > found["theirs"]
    assert found["theirs"] == pytest.approx(champion.evaluate(new)["log_loss"], rel=0.15)


@pytest.mark.parametrize(
    ("labels", "why"), [(1 - Y, "go against"), (0 * Y, "the same target"), (Y.shuffle(0), "")]
)
@pytest.mark.parametrize("solver", ["gibbs", "adagrad"])
def test_an_update_on_wrong_labels_is_not_promoted(labels, why, solver):
    rows = log("shocks", 0, binary=True, days=20, rows_a_day=300)
    champion = fm_core.train(rows[:5400], solver=solver, **QUICK)
    found = challenge_by_update(champion, rows[5400:].with_columns(y=labels))
    assert not found["better"] and why in found["reason"]


def test_a_retrain_on_flipped_labels_is_not_promoted_although_it_wins_on_them(champion):
    found = challenge(champion, shop(3000, 1, binary=True).with_columns(y=1 - Y))
    assert found["ours"] < found["theirs"] and not found["better"]


def test_an_update_that_teaches_much_is_promoted_and_a_tiny_one_is_not():
    champion = fm_core.train(shop(300, binary=True), **QUICK)
    assert challenge_by_update(champion, shop(3000, 1, binary=True))["better"]
    found = challenge_by_update(champion, shop(60, 1, binary=True))
    assert not found["better"] and "train on more rows" in found["reason"]


def test_a_model_that_wins_on_a_narrow_batch_but_forgets_the_rest_is_not_promoted():
    options = {"open": ["user"]}
    champion = fm_core.train(shop(1500), **QUICK, **options)
    narrow = shop(30_000, 1).filter(pl.col("user").is_in(["u0", "u1", "u2", "u3"]))
    found = challenge(champion, narrow, **options)
    assert (
        found["ours"] < found["theirs"]
        and "earlier rows" in found["reason"]
        and not found["better"]
    )


@pytest.mark.parametrize(
    ("before", "after", "rows", "why"),
    [
        ({}, {"drop": ["price"]}, lambda rows: rows, "lacks 'price', which callers send"),
        ({"open": ["user"]}, {}, lambda rows: rows, "refuses unseen values of 'user'"),
        ({}, {"categorical": ["price"]}, lambda rows: rows, "refuses unseen values of 'price'"),
        ({}, {}, lambda rows: rows.filter(pl.col("item") != "i3"), "lacks values of 'item'"),
        ({"multi": ["item"]}, {}, lambda rows: rows, "takes no list as 'item'"),
        ({"item_field": "item"}, {}, lambda rows: rows, "no catalogue"),
        (
            {},
            {"numeric": ["item"]},
            lambda rows: rows.with_columns(item=pl.col("item").str.slice(1)),
            "cannot read",
        ),
    ],
)
def test_a_version_that_would_refuse_present_requests_is_not_promoted(before, after, rows, why):
    champion = fm_core.train(shop(1000, binary=True), **QUICK | LINEAR | before)
    found = challenge(champion, rows(shop(3000, 1, binary=True)), **after)
    assert not found["better"] and why in found["reason"]


def test_a_champion_that_held_nothing_out_says_how_to_get_a_fair_test():
    rows = shop(1000, binary=True)
    champion = fm_core.train(rows, validation=0, l2=2, **QUICK)
    found = challenge(champion, rows, l2=2)
    assert not found["better"] and "give later rows as validation_data" in found["reason"]
    options, later = Options(**QUICK), shop(500, 1, binary=True)
    assert (
        "neither"
        in run(rows, options, champion=champion, validation_data=later).report["challenge"][
            "reason"
        ]
    )


def test_a_model_of_something_else_is_not_compared(champion):
    assert "something else" in challenge(champion, shop(300))["reason"]


def test_ranking_models_are_compared():
    random = np.random.default_rng(0)
    user = random.integers(300, size=5000)
    rows = pl.DataFrame(
        {"user": user, "item": user % 20 + 20 * random.integers(40, size=5000)}
    ).unique(maintain_order=True)
    good = {"task": "ranking", "item_field": "item", "target": None, "rank": 32, "epochs": 20}
    poor = good | {"rank": 1, "epochs": 1}
    assert challenge(fm_core.train(rows, **poor), rows, **good)["better"]
    found = challenge(fm_core.train(rows, **good), rows, **poor)
    assert not found["better"] and found["reason"].startswith("Its DCG at 10")


def test_libsvm_models_are_compared(tmp_path):
    def written(seed):
        table = shop(2000, seed, binary=True)
        lines = [
            f"{y} {user[1:]}:1 {50 + int(item[1:])}:1 99:{price}\n"
            for user, item, price, y in table.rows()
        ]
        (path := tmp_path / f"{seed}.txt").write_text("".join(lines))
        return path

    weak = fm_core.train(written(0), model="linear", epochs=20)
    assert challenge(weak, written(1), target=None)["better"]


def test_a_released_champion_still_tells_the_rows_that_it_has_seen():
    released = fm_core.load(FIXTURES / "format-1" / "gibbs.fm")
    rows = [released.encoder.example() | {released.encoder.target.column: 1}] * 3
    before, after = (Record.of(m.parameters) for m in (released, fm_core.update(released, rows)))
    assert len(before.seen_with_targets) and len(after.seen) == 1
    assert np.array_equal(before.seen_with_targets, after.seen_with_targets)


def test_stored_rows_decode_to_requests_that_encode_the_same():
    rows = log("none", 0, binary=True, days=30, rows_a_day=40).with_columns(
        price=shop(1200)["price"],
        tags=pl.format("{}|a", pl.col("item_id") % 5),
        note=pl.when(Y > 0).then(pl.lit("x")),
    )
    encoder = fm_core.train(rows, **QUICK).encoder
    encoded = encoder.encode_rows(rows.to_dicts())[0]
    again, unknown = encoder.encode_rows(encoder.decode(encoded))
    assert not unknown and np.array_equal(again.indices, encoded.indices)
    assert again.values == pytest.approx(encoded.values, abs=1e-4)
