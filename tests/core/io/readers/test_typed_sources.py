import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from fm_core.errors import DataError
from fm_core.io import parts

ROWS = [
    {"id": 2**60 + 1, "price": 0.1, "ok": True, "day": date(2024, 1, 31), "tags": ["a", "b"]},
    {"id": 7, "price": None, "ok": False, "day": None, "tags": None},
    {"id": 7, "price": float("nan"), "ok": None, "day": date(2024, 2, 1), "tags": ["b"]},
]
TABLE = {
    "id": [str(2**60 + 1), "7", "7"],
    "price": [0.1, None, None],
    "ok": ["true", "false", None],
    "day": ["2024-01-31", None, "2024-02-01"],
    "tags": [["a", "b"], [], ["b"]],
}


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_every_typed_source_gives_the_same_cells(read, saved, tmp_path, block_bytes):
    pl.DataFrame(ROWS).write_parquet(tmp_path / "rows [1].data")
    sources = [
        ROWS,
        pl.DataFrame(ROWS),
        pl.LazyFrame(ROWS).cast({"price": pl.Float32}),
        pd.DataFrame(ROWS),
        pd.DataFrame(ROWS).astype({"id": "category", "ok": "boolean", "price": "Float64"}),
        tmp_path / "rows [1].data",
        saved("\n \n".join(json.dumps(row, default=str) for row in ROWS), "lines"),
        saved(json.dumps(ROWS, default=str, indent=2).encode("utf-16"), "array"),
    ]
    for source in sources:
        table = read(source, block_bytes)
        assert table | {"tags": [cell or [] for cell in table["tags"]]} == TABLE


def test_times_keep_their_offset(read):
    rows = [{"at": datetime(2024, 1, 31, 9, 30, tzinfo=UTC)}, {"at": None}]
    for source in (rows, pl.DataFrame(rows), pd.DataFrame(rows)):
        assert read(source) == {"at": ["2024-01-31T09:30:00+00:00", None]}


LONG = 2**62 + 1


@pytest.mark.parametrize(
    ("series", "cell"),
    [
        (pd.Series([19.99, None], dtype="Float32"), 19.99),
        (pd.Series([19.99, None], dtype="Sparse[float32]"), 19.99),
        (pd.Series([19.99, None], dtype="float32").astype("category"), 19.99),
        (pd.Series([19.99, None], dtype="Float32").astype("category"), 19.99),
        (pd.Series([0.1, None], dtype="float16"), 0.1),
        (pd.Series(np.array([19.99, np.nan], ">f4")), 19.99),
        (pd.Series(np.array(["19.99", "nan"], np.longdouble)), 19.99),
        (pd.Series(pd.Categorical([LONG, None], categories=[5, LONG])), str(LONG)),
        (pd.Series([timedelta(seconds=1.1), None]).astype("category"), 1.1),
        (pl.Series([0.1, None], dtype=pl.Float16), 0.1),
        (pl.Series([Decimal(LONG), None], dtype=pl.Decimal(38, 9)), str(LONG)),
        (pl.Series([timedelta(seconds=1.1), None]), 1.1),
        (pl.Series([time(9, 30, 1, 500), None]), "09:30:01.000500"),
        (pl.Series([7, None]).ext.to(pl.Extension("unit", pl.Int64)), "7"),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_a_typed_column_gives_the_value_that_was_put_in(read, series, cell):
    assert read(series.rename("a").to_frame()) == {"a": [cell, None]}


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1))
def test_a_float32_is_the_same_number_alone_and_in_a_column(read, numbers):
    narrow = np.array(numbers, np.float32)
    table = read(pl.DataFrame({"a": narrow}))
    assert read([{"a": number} for number in narrow]) == table
    assert np.array_equal(np.array(table["a"], np.float32), narrow)


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_a_frame_keeps_rows_that_hold_nothing(block_bytes, tmp_path):
    empty = {"a": [None] * 3, "b": [[]] * 3}
    pl.DataFrame(empty).write_parquet(tmp_path / "empty.parquet")
    frames = [pl.DataFrame(empty), pd.DataFrame(empty), tmp_path / "empty.parquet"]
    frames += [pl.DataFrame(empty).drop("a", "b"), pd.DataFrame(index=range(3)), [{}] * 3]
    for frame in frames:
        assert sum(part().n_rows for part in parts(frame, block_bytes)) == 3


def test_a_column_may_mix_types(read):
    cells = [196, "196", 196.0, np.int8(3), True, Decimal("1.5"), {"k": 1}, 10**30, None]
    expected = ["196", "196", "196.0", "3", "true", "1.5", '{"k": 1}', str(10**30), None]
    assert read([{"a": cell} for cell in cells]) == {"a": expected}
    assert read([{"a": "x"}, {"a": [1, "y"]}]) == {"a": [["x"], ["1", "y"]]}


def test_a_late_key_is_not_lost(read, saved):
    path = saved('{"a": 1}\n' * 5000 + '{"a": 2, " late ": "x"}\n', "rows.jsonl")
    assert read(path)["late"] == [None] * 5000 + ["x"]


@pytest.mark.parametrize("bad", ['{"a": 1,}', "[1]", '{"a": "\\ud800"}', '{"a":' + "[" * 100_000])
def test_bad_json_is_named_by_line(read, saved, bad):
    with pytest.raises(DataError, match=r"rows\.jsonl, line 31: "):
        read(saved('{"a": 1}\n' * 30 + bad, "rows.jsonl"), 256)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([{"a": 1}, [1]], "Row 2 is a list"),
        ([{"a": "\ud800"}], "cannot be read as text"),
        ([{str(key): 1} for key in range(9000)], "each lacks most"),
        (pd.DataFrame([[1, 2]], columns=["a", "a "]), "2 columns are named 'a'"),
        (42, "cannot be read from"),
    ],
)
def test_unusable_rows_are_refused_with_the_cause(read, source, cause):
    with pytest.raises(DataError, match=cause):
        read(source)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(st.dictionaries(st.sampled_from("abc"), json_values), min_size=1, max_size=5))
def test_any_json_rows_read_alike_from_a_file_and_from_python(read, saved, rows):
    table = read(rows)
    assert table.keys() == {key for row in rows for key in row}
    assert read(saved("\n".join(map(json.dumps, rows)), "rows.jsonl")) == table


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in rows.items():
                sheet.write_row(number, 1, row)
    return path


def test_a_workbook_gives_its_table_without_the_dressing(read, tmp_path):
    sales = {
        1: ["Sales"],
        3: ["zip ", "country", "n", "share", "day", "mixed", "empty"],
        4: ["02134", "NA", 1, 1.25e-12, date(2024, 1, 31), 5],
        5: ["10001", "NA", 2, 0.5, date(2024, 2, 1), "five"],
    }
    assert read(workbook(tmp_path / "rows.xlsx", notes={0: ["Read me"]}, sales=sales)) == {
        "zip": ["02134", "10001"],
        "country": ["NA", "NA"],
        "n": ["1", "2"],
        "share": [1.25e-12, 0.5],
        "day": ["2024-01-31", "2024-02-01"],
        "mixed": ["5", "five"],
        "empty": [None, None],
    }


def test_a_workbook_with_no_table_or_a_vast_one_is_refused(read, tmp_path):
    with pytest.raises(DataError, match="no table"):
        read(workbook(tmp_path / "rows.xlsx", blank={}))
    with pytest.raises(DataError, match="far outside the table"):
        read(workbook(tmp_path / "rows.xlsx", vast={0: ["a"], 1_000_000: [None] * 16_000 + [1]}))
