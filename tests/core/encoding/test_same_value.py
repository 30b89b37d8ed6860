"""A value means the same whatever type or spelling it comes in."""

import json
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, StrEnum
from ipaddress import ip_address
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
from encoding_support import as_dicts, build, chunk_of, encoded, grow, kinds, named, table, written

import fm_core
from fm_core.encoding.parsing.cells import CellError
from fm_core.errors import DataError, DataWarning, OptionError

pytestmark = pytest.mark.filterwarnings("error::fm_core.errors.DataWarning")

QUICK = {"target": "y", "model": "linear", "solver": "closed_form", "task": "regression"}


def with_frequent(*numbers, others=range(20)):
    return build(table(x=[*numbers] * 10 + [*others]))


def by_file(encoder, name, cell):
    """One cell's features when it comes in a table, where it must be recognised."""
    rows, unknown = encoder.encode(chunk_of([{name: cell}]), only=[name])
    assert unknown == {}
    return as_dicts(rows)


@pytest.mark.parametrize("number", [19.99, 1 / 3, -0.7071067811865476, 1e-7])
def test_a_frequent_number_is_recognised_after_float32(number):
    forms = [number, np.float32(number), float(np.float32(number))]
    for trained in forms:
        encoder = with_frequent(trained)
        assert any(label.startswith("exactly") for label in named(encoder, "x", trained))
        for sent in forms:
            assert encoded(encoder, {"x": sent}) == encoded(encoder, {"x": trained})
            assert by_file(encoder, "x", sent) == encoded(encoder, {"x": trained})


@pytest.mark.parametrize(
    ("frequent", "near", "others"),
    [
        (19.99, 19.9901, range(20)),
        (10**8, 10**8 + 1, range(20)),
        (1e6 + 0.01, 1e6 + 0.02, [1e6 + n / 997 for n in range(20)]),
    ],
)
def test_a_number_that_really_differs_is_not_taken_for_a_frequent_one(frequent, near, others):
    labels = named(with_frequent(frequent, others=others), "x", near)
    assert not any(label.startswith("exactly") for label in labels)


def test_two_frequent_numbers_within_one_float32_stay_apart():
    encoder = with_frequent(19.99, 19.9900001)
    assert named(encoder, "x", 19.99)["exactly 19.99"] == 1
    assert named(encoder, "x", 19.9900001)["exactly 19.9900001"] == 1


def test_a_float32_category_is_its_decimal():
    encoder = build(table(size=[0.1, 19.99]), categorical=["size"])
    assert named(encoder, "size", np.float32(19.99)) == {"19.99": 1}
    assert named(encoder, "size", np.float16(0.1)) == {"0.1": 1}


@pytest.mark.parametrize(
    "cell",
    [
        UUID(int=2**127),
        b"caf\xc3\xa9 \xff",
        ip_address("10.0.0.1"),
        pd.Period("2024Q1"),
        pd.Interval(0, 10),
        Enum("Colour", "RED").RED,
        StrEnum("Colour", "RED").RED,
        {"k": 1},
        np.datetime64("2024-03"),
        np.timedelta64(90, "m"),
        pd.Timedelta(days=1, seconds=1),
        Decimal("1.50"),
        Decimal(2**53 + 1),
        np.longdouble(2.5),
    ],
    ids=lambda cell: type(cell).__name__,
)
def test_a_dict_takes_whatever_a_frame_was_trained_on(cell):
    frame = pd.DataFrame({"a": pd.Series([cell, cell, None], dtype=object), "y": [0, 0, 1]})
    for declared in ([], ["a"]):
        encoder = build(frame, categorical=declared)
        rows, unknown = encoder.encode_rows([{"a": cell}, {"a": cell}, {"a": pd.NA}])
        assert (as_dicts(rows), unknown) == (as_dicts(encoder.encode(chunk_of(frame))[0]), [])


@pytest.mark.parametrize(
    "gap", [pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN")], ids=repr
)
def test_each_librarys_missing_value_is_missing_in_every_kind_of_field(gap):
    encoder = build(table(a=["x", "z"], b=[1.5, 2], c=["2024-01-01", "2024-02-02"], d=["x|z", "x"]))
    assert encoded(encoder, dict.fromkeys("abcd", gap)) == encoded(encoder, dict.fromkeys("abcd"))


@pytest.mark.parametrize("categorical", [[], ["member"]])
@pytest.mark.parametrize("trained", [[True, False], [1, 0], ["TRUE", "FALSE"], [1.0, 0.0]])
def test_booleans_and_bits_stand_for_each_other(trained, categorical):
    encoder = build(table(member=trained), categorical=categorical)
    for yes, no in ((True, False), (np.True_, np.False_), (1, 0), (1.0, 0.0), ("True", "false")):
        for sent, own in zip((yes, no), trained, strict=True):
            wanted = encoded(encoder, {"member": own})
            assert encoder.encode_rows([{"member": sent}])[1] == []
            assert encoded(encoder, {"member": sent}) == by_file(encoder, "member", sent) == wanted


@pytest.mark.parametrize(("old", "new"), [([True, False], [1, 0]), ([1, 0], [True, False])])
def test_an_update_with_the_other_spelling_adds_nothing(old, new):
    before = build(table(member=old))
    after = grow(before, table(member=new))
    assert (after.n_features, after.notes) == (before.n_features, [])
    assert after.means == pytest.approx(before.means)


def test_booleans_are_numbers_when_declared_or_mixed_with_bits():
    declared = build(table(member=[True, False]), numeric=["member"])
    mixed = build(table(member=[True, 0, 1, False], y=[True, 0, 1, False]))
    for encoder in (declared, mixed):
        assert (kinds(encoder), encoder.notes) == ({"member": "numeric"}, [])
        assert named(encoder, "member", True)["near 1"] == 1
    assert mixed.target.binary


def test_a_boolean_is_no_price_and_no_id():
    encoder = build(table(price=[0, 1, 2, 3], user_id=[0, 1, 2, 3]))
    assert encoder.encode(chunk_of([{"price": True, "user_id": True}]))[1] == {
        "price": 1,
        "user_id": 1,
    }
    with pytest.raises(CellError, match="not a finite number"):
        encoder.encode_rows([{"price": True}])


def test_a_date_is_one_category_however_it_is_written():
    spellings = [
        "2024-01-31",
        "2024-01-31 00:00:00",
        date(2024, 1, 31),
        datetime(2024, 1, 31),
        np.datetime64("2024-01-31T00", "ns"),
        pd.Timestamp("2024-01-31T09:00+09:00"),
    ]
    for trained in spellings:
        encoder = build(table(day=[trained, "2024-02-01"]), categorical=["day"])
        for sent in spellings:
            wanted = encoded(encoder, {"day": trained})
            assert encoded(encoder, {"day": sent}) == by_file(encoder, "day", sent) == wanted
        assert grow(encoder, table(day=spellings)).n_features == encoder.n_features
        assert named(encoder, "day", "2024-01-31 00:00:01") == {"(other)": 1}


@pytest.mark.parametrize("first", [2**53, -(2**53) - 1, -(2**63), 10**50])
@pytest.mark.parametrize("form", [int, str, Decimal, "{}.00".format, lambda n: Decimal(f"{n}.0")])
def test_long_ids_keep_every_digit(first, form):
    ids = [first, first + 1]
    encoder = build(table(visitor=[form(id_) for id_ in ids]))
    assert sorted(encoder.values("visitor")) == sorted(map(str, ids))
    for id_ in ids:
        assert named(encoder, "visitor", form(id_)) == {str(id_): 1}


def test_large_floats_stay_numbers(tmp_path):
    path = written(tmp_path, "y,x\n0,9100000000000000.0\n1,1e+17\n0,2.5e+18\n")
    assert kinds(build(path)) == kinds(build(table(x=[9.1e15, 1e17]))) == {"x": "numeric"}


def parquet_from_pandas(folder, columns):
    """What pandas writes for a category of numbers: plain numbers, and a note."""
    note = {"columns": [{"name": "shelf", "pandas_type": "categorical"}]}
    pl.DataFrame(columns).write_parquet(folder / "a.parquet", metadata={"pandas": json.dumps(note)})
    return folder / "a.parquet"


def polars_parquet(folder, columns):
    polars_of(pl.Categorical)(folder, columns).write_parquet(folder / "a.parquet")
    return folder / "a.parquet"


def polars_of(dtype):
    return lambda _, columns: pl.DataFrame(columns).cast({"shelf": str}).cast({"shelf": dtype})


@pytest.mark.parametrize(
    "source",
    [
        lambda _, columns: pd.DataFrame(columns).astype({"shelf": "category"}),
        lambda _, columns: pd.DataFrame(columns).astype({"shelf": pd.CategoricalDtype(None, True)}),
        polars_of(pl.Categorical),
        polars_of(pl.Enum([str(n) for n in range(300)])),
        polars_parquet,
        parquet_from_pandas,
    ],
    ids=["pandas", "ordered", "polars", "enum", "parquet", "pandas parquet"],
)
def test_a_category_dtype_of_numbers_is_as_good_as_declared(source, tmp_path):
    rng = np.random.default_rng(0)
    shelves = rng.integers(200, size=1200)
    columns = {"shelf": shelves, "y": rng.normal(size=200)[shelves]}
    frame, plain = source(tmp_path, columns), pl.DataFrame(columns)
    declared = fm_core.train(plain, categorical=["shelf"], **QUICK)
    assert np.array_equal(fm_core.train(frame, **QUICK).predict(plain), declared.predict(plain))
    assert kinds(build(frame, numeric=["shelf"])) == {"shelf": "numeric"}


def test_a_category_dtype_may_still_hold_dates_or_lists():
    frame = pd.DataFrame(table(day=["2024-01-01", "2024-02-02"], tags=["1|2", "2"], x=[0.5, 1.5]))
    wanted = {"day": "datetime", "tags": "multi", "x": "categorical"}
    assert kinds(build(frame.astype("category"))) == wanted


@pytest.fixture(scope="module")
def rows():
    return [
        {0: "ab"[n % 2], " Shirt Size ": n % 5 + 0.5, "tags": ["pq"[n % 3 > 0]], "y": n % 30}
        for n in range(120)
    ]


@pytest.fixture(scope="module")
def model(rows):
    return fm_core.train(rows, target="y", model="fm", solver="gibbs", rank=2, epochs=10)


@pytest.mark.parametrize(
    "keys",
    [
        [0, " Shirt Size ", "tags"],
        [np.int64(0), "shirtsize", "TAGS"],
        [" 0", "Shirt Size", "tags "],
    ],
)
def test_dict_keys_are_matched_as_headings_are(model, rows, keys):
    sent = [dict(zip([*keys, "y"], row.values(), strict=True)) for row in rows]
    frame = pd.DataFrame(rows)
    assert np.array_equal(model.predict(sent), model.predict(frame))
    assert np.array_equal(model.predict(sent[1]), model.predict(frame[1:2]))
    assert np.array_equal(model.interval(sent), model.interval(frame))
    assert model.explain(sent[:3]) == model.explain(frame[:3])
    assert np.array_equal(model.predict([*sent, *rows]), model.predict(pd.concat([frame, frame])))
    errors = model.predict(sent) - frame["y"]
    assert model.evaluate(sent)["rmse"] == pytest.approx(np.sqrt((errors**2).mean()), rel=1e-5)


def test_rank_matches_keys_too(model):
    sizes = [0.5, 1.5, 2.5]
    context = {"0": "a", "tags": ["p"]}
    wanted = model.rank(context, [{"Shirt Size": size} for size in sizes])
    assert model.rank({0: "a", "TAGS": ["p"]}, [{" shirt size": size} for size in sizes]) == wanted
    with pytest.raises(DataError, match="none of the model's fields"):
        model.rank(context, [{"size": size} for size in sizes])


def test_a_catalogue_takes_any_spelling_of_a_key_or_an_item():
    rows = [{"User": n % 4, "item": n % 5, "y": n % 3} for n in range(60)]
    model = fm_core.train(rows, item_field="item", **QUICK)
    wanted = model.rank({"User": 1}, exclude=[3])
    assert len(wanted) == 4
    assert model.rank({"user ": np.int8(1)}, exclude=np.int64(3)) == wanted
    with pytest.raises(OptionError, match="The catalogue gives 'item'"):
        model.rank({"User": 1, "ITEM": 2})


def test_a_key_is_matched_even_if_its_field_may_be_absent():
    encoder = build(table(colour=["red", None], size=[1, None], tags=[["a"], []]))
    row = {"colour": "red", "size": 1, "tags": ["a"]}
    for name in row:
        renamed = {key.upper() if key == name else key: cell for key, cell in row.items()}
        assert encoded(encoder, renamed) == encoded(encoder, row)


def test_a_key_never_fills_a_field_that_differs_from_its_own_by_case():
    encoder = build(table(A=["x", "z"], a=["x", "z"]))
    for only in (None, ["a"]):
        [absent] = encoder.encode_rows([{"A": "x", "other": 1}], only)[1]
        assert (absent.field, absent.absent) == ("a", True)


def test_rows_with_none_of_the_fields_are_refused(model):
    for source in ({"color": "a"}, [{"color": "a"}], pl.DataFrame(height=2)):
        with pytest.raises(DataError, match="none of the model's fields"):
            model.predict(source)
    with pytest.raises(DataError, match="Row 2 is a list"):
        model.predict([{0: "a"}, ["a"]])
    with pytest.warns(DataWarning, match="absent"):
        assert len(model.predict({})) == 1


def test_a_libsvm_model_takes_any_key_and_number(tmp_path):
    encoder = build(written(tmp_path, "1 1:1 3:0.1\n0 2:1\n", "rows.libsvm"), target=None)
    sent = {1: True, " 3 ": np.float32(0.1), "2": pd.NA}
    assert encoded(encoder, sent) == encoded(encoder, {"1": 1, "3": 0.1})
