import csv
import io
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl
import pytest

import fm_core
from fm_core.errors import DataError, OptionError
from fm_core.io import parts, prediction_writer
from fm_core.io.prediction_writer import write_predictions

ROWS = [{"id": f"{n:05}", "colour": "rgb"[n % 3], "y": n % 3 + n % 7 / 10} for n in range(300)]


@pytest.fixture(scope="module")
def model():
    return fm_core.train(ROWS, target="y", drop=["id"], solver="gibbs", model="fm", epochs=10)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(prediction_writer, "parts", partial(parts, block_bytes=500))
    pl.DataFrame(ROWS).write_csv(tmp_path / "rows.csv")
    return tmp_path / "rows.csv"


def as_csv(model, rows, **options):
    write_predictions(model, rows, out := io.BytesIO(), **options)
    return list(csv.reader(io.StringIO(out.getvalue().decode(), newline="")))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_each_row_comes_out_in_order_with_its_id(model, source, name):
    out = source.with_name(name)
    assert write_predictions(model, source, out, keep=["ID"], interval=0.9) == {}
    table = (
        pl.read_parquet(out)
        if "parquet" in name
        else pl.read_csv(out, schema_overrides={"ID": pl.String})
    )
    assert table.columns == ["ID", "prediction", "low", "high"]
    assert table["ID"].to_list() == [row["id"] for row in ROWS]
    assert table["prediction"].to_numpy() == pytest.approx(model.predict(ROWS))
    assert table["low", "high"].to_numpy() == pytest.approx(model.interval(ROWS))


def test_unknown_values_are_counted(model):
    assert write_predictions(model, [{"colour": "x"}] * 2, io.BytesIO()) == {"colour": 2}


def test_a_table_with_no_rows_gives_a_header(model, source):
    source.write_text("id,colour\n")
    assert as_csv(model, source, keep=["id"]) == [["id", "prediction"]]


def test_text_stays_text_in_a_spreadsheet(model):
    formulas = ["=cmd()", "+1+1", "-2+3", "@SUM(A1)", " =1", "\t1+1", "\uff1d1"]
    harmless = ["-1", "-2.5e3", "+4", "a=b", 'a,"b"\n=c', "a\r=b"]
    header, *rows = as_csv(
        model, [{"=id": cell, "colour": "r"} for cell in formulas + harmless], keep=["=id"]
    )
    assert header == ["'=id", "prediction"]
    assert [row[0] for row in rows] == [f"'{cell}" for cell in formulas] + harmless


def test_typed_cells_are_kept_as_they_would_be_typed(model):
    rows = [{"colour": "r", "n": 196.0, "tags": ["a", "b"]}, {"colour": "r", "n": -0.5}]
    kept = [row[:2] for row in as_csv(model, rows, keep=["n", "tags"])[1:]]
    assert kept == [["196", "a|b"], ["-0.5", ""]]


@pytest.mark.parametrize(
    ("keep", "cause"), [("idd", "Did you mean 'id'"), ("prediction", "its own")]
)
def test_a_column_that_cannot_be_kept_is_refused_before_any_output(model, source, keep, cause):
    with pytest.raises(ValueError, match=cause):
        write_predictions(model, source, out := io.BytesIO(), keep=[keep])
    assert not out.getvalue()


def test_the_input_is_never_overwritten(model, source):
    before = source.read_bytes()
    (link := source.with_name("link.csv")).symlink_to(source)
    for out in (source, link):
        with pytest.raises(OptionError, match="is the input"):
            write_predictions(model, str(source.with_name("r*.csv")), out)
    assert source.read_bytes() == before


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failure_leaves_the_old_output(model, source, name):
    source.write_text(source.read_text() + "ragged\n")
    (out := source.with_name(name)).write_text("old")
    with pytest.raises(DataError, match="line 302"):
        write_predictions(model, source, out)
    assert out.read_text() == "old" and set(source.parent.iterdir()) == {source, out}


@pytest.mark.parametrize(("name", "cause"), [("out.xlsx", "not .xlsx"), ("no/out.csv", "No such")])
def test_an_output_that_cannot_be_written_is_refused(model, source, name, cause):
    with pytest.raises(OptionError, match=cause):
        write_predictions(model, source, source.parent / name)


def test_a_pipe_is_written_through(model, source):
    os.mkfifo(pipe := source.with_name("pipe"))
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write_predictions, model, source, pipe)
        assert len(pipe.read_text().splitlines()) == len(ROWS) + 1
        writer.result()
    assert pipe.is_fifo()
