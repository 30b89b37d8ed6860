import gzip
import io
import pickle

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fm_core.errors import DataError
from fm_core.io import chunks, estimate_size, parts

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")

FRAME = pl.DataFrame({"a": ["x", "y", "z"], "b": [1.5, 2.0, None]})


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


SOUND_FILES = {
    "csv": written(FRAME.write_csv),
    "gz": gzip.compress(written(FRAME.write_csv), mtime=0),
    "utf16": FRAME.write_csv().encode("utf-16"),
    "jsonl": written(FRAME.write_ndjson),
    "json": written(FRAME.write_json),
    "parquet": written(FRAME.write_parquet),
    "xlsx": written(FRAME.write_excel),
    "libsvm": b"1 1:1 2:0.5\n0 3:1\n1 2:1\n",
    "libffm": b"1 0:1:1 1:2:0.5\n0 0:3:1\n1 1:2:1\n",
}


def test_a_glob_reads_its_files_in_name_order_whatever_their_form(read, tmp_path):
    (tmp_path / "day2.csv.gz").write_bytes(gzip.compress(b"B;A\n4;3\n"))
    (tmp_path / "day1.csv").write_text("a,b\n1,2\n")
    expected = {"a": ["1", "3"], "b": ["2", "4"]}
    assert read(f"{tmp_path}/day*") == read(sorted(tmp_path.iterdir())) == expected


def test_files_with_different_columns_are_refused(read, saved):
    with pytest.raises(DataError, match=r"Only one of one\.csv and two\.csv has 'b'"):
        read([saved("a,b\n1,2\n", "one.csv"), saved("a,c\n1,2\n", "two.csv")])


@pytest.mark.parametrize(
    ("name", "cause"), [("*.csv", "No file"), ("", "folder"), ("x" * 999, "No file")]
)
def test_a_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(DataError, match=cause):
        parts(tmp_path / name)


@pytest.mark.parametrize("form", SOUND_FILES)
def test_parts_travel_to_other_processes(saved, form):
    found = parts(saved(SOUND_FILES[form], "rows"), 8)
    assert sum(pickle.loads(pickle.dumps(part))().n_rows for part in found) == 3


def test_a_part_of_a_plain_file_holds_no_rows(saved):
    assert len(pickle.dumps(next(parts(saved("a,b\n" + "1,2\n" * 10_000))))) < 1000


def test_size_is_that_of_the_unpacked_text(saved):
    text = "".join(f"{n},{n * n % 1013}\n" for n in range(600_000)).encode()
    assert estimate_size(saved(text)) == len(text)
    assert estimate_size(saved(gzip.compress(text, 1))) == pytest.approx(len(text), rel=0.2)
    assert (
        estimate_size(FRAME)
        == estimate_size(FRAME.to_dicts())
        == estimate_size(saved(SOUND_FILES["parquet"]))
    )


def read_or_refuse(path):
    """Return the number of rows, or None if the file is refused with a DataError."""
    try:
        estimate_size(path)
        found = list(chunks(path))
    except DataError:
        return None
    for chunk in found:
        for column in chunk.columns.values():
            assert column.values.dtype in (pl.String, pl.Float64)
            assert (column.codes < len(column.values)).all()
    return sum(chunk.n_rows for chunk in found)


@settings(max_examples=300)
@given(st.binary() | st.text(',;\t|"\r\n a1\xa0\x1c').map(str.encode))
@example(SOUND_FILES["csv"])
def test_any_bytes_give_rows_or_a_clear_error(saved, content):
    n_rows = read_or_refuse(saved(content, "rows"))
    assert n_rows == 3 or content != SOUND_FILES["csv"]


@given(st.integers(0, len(SOUND_FILES["parquet"]) - 1))
def test_a_parquet_file_cut_short_gives_a_clear_error(saved, length):
    # The first few bytes alone are a text file with a header and no rows.
    assert not read_or_refuse(saved(SOUND_FILES["parquet"][:length], "rows"))


# Parquet's parser is Polars' own, and some altered lengths make it abort the process.
@pytest.mark.parametrize("form", [form for form in SOUND_FILES if form != "parquet"])
@given(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4))
@example(0.5, 0, b"")
def test_any_damage_gives_rows_or_a_clear_error(saved, form, place, removed, inserted):
    content = SOUND_FILES[form]
    at = int(place * len(content))
    damaged = content[:at] + inserted + content[at + removed :]
    n_rows = read_or_refuse(saved(damaged, "rows"))
    assert n_rows == 3 or damaged != content
