"""What an update keeps, learns and refuses."""

import numpy as np
import polars as pl
import pytest
from planted import loss_of, shop

import fm_core
from fm_core.errors import DivergenceError, OptionError

pytestmark = pytest.mark.filterwarnings(
    "ignore::fm_core.errors.DataWarning", "ignore:This model is worse"
)
IS_NEW = pl.col("user") == "u0"


@pytest.mark.parametrize("keep_rows", [True, False])
@pytest.mark.parametrize("solver", ["gibbs", "als", "adagrad", "ftrl"])
def test_a_new_user_is_learned_and_the_others_are_kept(solver, keep_rows):
    rows, unseen = shop(5000), shop(3000, seed=1)
    base = fm_core.train(
        rows.filter(~IS_NEW), target="y", solver=solver, epochs=50, keep_rows=keep_rows
    )
    updated = fm_core.update(base, rows.filter(IS_NEW))
    assert loss_of(updated, unseen.filter(IS_NEW)) < 0.9 * loss_of(base, unseen.filter(IS_NEW))
    assert loss_of(updated, unseen.filter(~IS_NEW)) < 1.15 * loss_of(base, unseen.filter(~IS_NEW))
    if keep_rows:
        return

    old = base.encoder.field("user").vocabulary.features
    before, after = base.parameters, updated.parameters
    assert np.array_equal(after.linear[old], before.linear[old])
    assert np.array_equal(after.factors[old], before.factors[old])
    if "cells" in before.state:
        assert np.array_equal(after.state["cells"][old], before.state["cells"][old])
    elif before.is_compact:
        assert np.array_equal(after.state["evidence"][old], before.state["evidence"][old])
    else:
        certainties = (side.state["factor_certainty"][:, old] for side in (before, after))
        assert np.array_equal(*certainties)


def test_an_update_cannot_change_the_form_of_the_model():
    base = fm_core.train(shop(200), target="y", solver="als", rank=4)
    with pytest.raises(OptionError, match="keeps the base's rank, which is 4"):
        fm_core.update(base, shop(50), rank=8)


def orders(rows, seed=0):
    table = shop(rows, seed, binary=True)
    return table.with_columns(
        y=pl.col("y").replace_strict({1: "yes", 0: "no"}), spend=pl.col("y") + pl.col("price")
    )


@pytest.fixture(scope="module")
def bases():
    rows, quick = orders(400), {"rank": 2, "epochs": 3, "validation": 0}
    return {
        "binary": fm_core.train(rows, target="y", drop=["spend"], solver="ftrl", seed=5, **quick),
        "als": fm_core.train(
            rows, target="spend", drop=["y"], solver="als", numeric_encoding="linear", **quick
        ),
        "clipped": fm_core.train(rows, target="spend", drop=["y"], clip=True, **quick),
    }


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [
        ("binary", {"positive": "no"}, "keeps the base's positive label, which is 'yes'"),
        ("binary", {"positive": 0}, "keeps the base's positive label"),
        ("binary", {"positive": False}, "keeps the base's positive label"),
        ("binary", {"positive": "maybe"}, "keeps the base's positive label"),
        ("als", {"positive": 1}, "no positive label"),
        ("binary", {"numeric_encoding": "linear"}, "numeric_encoding, which is 'spline'"),
        ("als", {"numeric_encoding": "spline"}, "numeric_encoding, which is 'linear'"),
        ("als", {"clip": True}, "clip, which is False"),
        ("clipped", {"clip": False}, "clip, which is True"),
        ("als", {"l2": 1000}, "l2, which is 4.0"),
        ("binary", {"drop": ["User"]}, "drop names 'user'"),
        ("binary", {"weight": "price"}, "weight names 'price'"),
        ("als", {"weight": "spend"}, "both the target and the weight"),
        ("binary", {"categorical": ["price"]}, "keeps as a numeric field"),
        ("binary", {"open": ["price"]}, "keeps as a numeric field"),
        ("binary", {"numeric": ["user"]}, "keeps as a categorical field"),
        ("binary", {"multi": ["item"]}, "keeps as a categorical field"),
        ("binary", {"categorical": ["spend"]}, "no categorical column 'spend'"),
    ],
)
def test_an_update_refuses_what_it_cannot_change(bases, base, options, message):
    with pytest.raises(OptionError, match=message):
        fm_core.update(bases[base], orders(60, seed=1), **options)


@pytest.mark.parametrize("positive", ["yes", "YES", True, 1, None])
def test_an_update_accepts_the_options_of_the_first_fit(bases, positive):
    base, rows = bases["binary"], orders(60, seed=1)
    same = {"target": "Y", "positive": positive, "model": "auto", "rank": 2, "clip": False}
    same |= {"drop": ["spend"], "categorical": ["user", "spend"], "numeric": ["price"]}
    updated = fm_core.update(base, rows, **same)
    assert np.array_equal(updated.predict(rows), fm_core.update(base, rows).predict(rows))
    assert updated.report["options"]["positive"] == updated.report["positive"] == "yes"


@pytest.mark.parametrize(
    "option",
    [
        {"seed": 0},  # the default, where the base had another
        {"epochs": 1},
        {"learning_rate": 0.5},
        {"l1": 0.1},
        {"l2": 0.5},
        {"min_count": 1000},
        {"negative_rate": 0.1},
        {"weight": "w"},
        {"validation": 0.5},
    ],
    ids=str,
)
def test_an_update_applies_what_it_can_change(bases, option):
    rows = orders(200, seed=1).with_columns(pl.col("user") + "new", w=pl.col("price").abs())
    plain = fm_core.update(bases["binary"], rows, validation=0)
    changed = fm_core.update(bases["binary"], rows, **{"validation": 0} | option)
    assert not np.allclose(changed.predict(rows), plain.predict(rows))
    assert option.items() <= changed.report["options"].items()


def test_fields_that_updates_open_stay_open_and_are_recorded(bases):
    model = bases["binary"]
    for name in ("user", "item"):
        model = fm_core.update(model, orders(20), open=[name])
    opened = [field["name"] for field in model.report["fields"] if field["open"]]
    assert opened == model.report["options"]["open"] == ["user", "item"]


def test_decimal_in_an_update_also_reads_the_target(tmp_path):
    (path := tmp_path / "rows.csv").write_text("shop,spend\n" + "a,1200\nb,1300\nc,1400\n" * 5)
    base = fm_core.train(path, target="spend", solver="als")
    path.write_text("shop,spend\n" + "a,1.200\nb,1.300\nc,1.400\n" * 5)
    updated = fm_core.update(base, path, decimal=",")
    assert updated.predict({"shop": "b"}) == pytest.approx(1300, rel=0.05)


def test_a_ranking_update_keeps_the_bases_l1():
    plays = shop(200).select("user", "item")
    base = fm_core.train(plays, task="ranking", item_field="item", rank=2, epochs=2, l1=0.01)
    assert fm_core.update(base, plays).report["options"]["l1"] == 0.01


def libffm(path, fields, rows=600, seed=0):
    """The label says whether the first and the last field hold the same of their two values."""
    values = np.random.default_rng(seed).integers(2, size=(rows, len(fields)))
    with path.open("w") as file:
        for row in values:
            entries = [f"{f}:{2 * f + value}:1" for f, value in zip(fields, row, strict=True)]
            print(int(row[0] == row[-1]), *entries, file=file)
    return path


@pytest.mark.parametrize("model", ["fwfm", "ffm", "fm", "poly2"])
@pytest.mark.parametrize("added", [[7], [0, 5, 6, 7]], ids=["one", "four"])
def test_an_update_learns_a_new_libffm_field(model, added, tmp_path):
    old = libffm(tmp_path / "old.txt", [1, 2])
    base = fm_core.train(old, model=model, solver="adagrad", learning_rate=0.2, l2=0, epochs=20)
    new = libffm(tmp_path / "new.txt", [1, 2, *added], seed=1)
    fm_core.update(base, new).save(tmp_path / "updated.fm")
    assert fm_core.load(tmp_path / "updated.fm").evaluate(new)["auc"] > 0.95

    only_new = libffm(tmp_path / "only-new.txt", [*added, 9], rows=20)
    beside = fm_core.update(base, only_new, learning_rate=1e-9)
    np.testing.assert_allclose(beside.predict(old), base.predict(old), atol=1e-5)


@pytest.mark.parametrize("validation", [None, 0])
def test_an_inherited_learning_rate_is_lowered_if_longer_rows_diverge(validation, tmp_path):
    base = fm_core.train(libffm(tmp_path / "old.txt", [1, 2]), model="fwfm", solver="ftrl")
    new = libffm(tmp_path / "new.txt", [1, 2, *range(5, 15)], seed=1)
    with pytest.raises(DivergenceError):
        rate = base.report["chosen"]["learning_rate"]
        fm_core.update(base, new, learning_rate=rate, validation=validation)
    assert fm_core.update(base, new, validation=validation).evaluate(new)["auc"] > 0.9


@pytest.mark.parametrize("option", ["drop", "categorical", "numeric", "multi", "open"])
def test_an_update_of_numbered_features_refuses_column_names(option, tmp_path):
    rows = libffm(tmp_path / "rows.txt", [0, 1], rows=30)
    with pytest.raises(OptionError, match="rows have none"):
        fm_core.update(fm_core.train(rows, solver="adagrad"), rows, **{option: ["0"]})


def test_the_fingerprint_follows_the_rows_but_not_the_seed():
    def fingerprint(rows, seed=0):
        return fm_core.train(rows, target="y", epochs=2, seed=seed).report["fingerprint"]

    rows = shop(300)
    assert fingerprint(rows) == fingerprint(rows, seed=1)
    changed = (
        rows[1:],
        rows.with_columns(pl.col("user") + "x"),
        rows.with_columns(rows["y"].reverse()),
    )
    assert len({fingerprint(rows), *map(fingerprint, changed)}) == 4
