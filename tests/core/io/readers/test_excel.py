import subprocess
import sys
from contextlib import contextmanager
from datetime import datetime, time

import pytest
import xlsxwriter

from fm_core.errors import DataError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.xlsx"


@contextmanager
def sheet_of(path, rows, formats=(), **options):
    """Write rows from A1, with a number format for each column. None is an empty cell."""
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        for at, number_format in enumerate(formats):
            sheet.set_column(at, at, None, book.add_format({"num_format": number_format}))
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        yield sheet


def write(path, rows, formats=(), **options):
    with sheet_of(path, rows, formats, **options):
        return path


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize("number_format", ["hh:mm", "h:mm:ss AM/PM"])
def test_times_of_day_predict_alike_as_text(train, path, number_format, date_1904):
    times = [time(n % 24, n * 7 % 60) for n in range(120)]
    rows = [[at, abs(at.hour - 12)] for at in times]
    model = train(
        write(path, [["at", "y"], *rows], [number_format], date_1904=date_1904), target="y"
    )
    as_text = model.predict([{"at": f"{at:%H:%M}"} for at in times])
    assert as_text == pytest.approx(model.predict(path))
    assert as_text == pytest.approx([y for _, y in rows], abs=1)


def test_durations_of_over_a_day_are_learned_in_order(train, path):
    rows = [[hours / 24, hours] for hours in range(1, 200)]
    model = train(write(path, [["took", "y"], *rows], ["[h]:mm"]), target="y")
    assert model.predict([{"took": "5:30"}, {"took": "126:30"}]) == pytest.approx(
        [5.5, 126.5], abs=3
    )


def test_zip_codes_keep_their_zeros(train, path):
    rows = [[code, y] for y, code in enumerate([2134, 501, 94110])] * 30
    model = train(write(path, [["zip", "y"], *rows], ["00000"]), target="y")
    sent = [{"zip": code} for code in ("02134", "00501", "94110")]
    assert model.predict(sent) == pytest.approx([0, 1, 2], abs=0.05)


@pytest.mark.parametrize(
    ("number_format", "stored", "shown"),
    [
        ("00000", 2134, "02134"),
        ("00000", 1234567, "1234567"),
        ("[$-409]00000_ ;@", 0, "00000"),
        (r"00000\-0000", 21340001, "02134-0001"),
        ("000-00-0000", 1234567, "001-23-4567"),
        ('"A"000', 7, "A007"),
        ("0.00", 7, "7"),
        ("#,##0", 1200, "1200"),
        ('0" kg"', 7, "7"),
        ("0%", 0.25, 0.25),
        ("[h]:mm", 1.5, "36:00"),
        ("[h]:mm", 0.25, "6:00"),
        ("[hh]:mm:ss", 100.5 + 1 / 86400, "2412:00:01"),
        ("[mm]:ss", 90 / 86400, "0:01:30"),
        ("h:mm", 1.25, "06:00:00"),
        ("yyyy-mm-dd hh:mm", datetime(2024, 1, 31, 9, 30), "2024-01-31T09:30:00"),
        ("General", "a\rb", "a\rb"),
        ("@", "=1", "=1"),
    ],
)
def test_a_cell_is_read_as_it_looks(read, path, number_format, stored, shown):
    write(path, [["x"], [stored]], [number_format], strings_to_formulas=False)
    assert read(path) == {"x": [shown]}


def test_numbers_beside_words_keep_every_digit(read, path):
    assert read(write(path, [["x"], [1.25e-12], ["none"]])) == {"x": ["1.25e-12", "none"]}


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_a_merged_cell_gives_its_value_to_all_that_it_covers(read, told, path, block_bytes):
    rows = [["", "Sold"], ["", "am", "pm"], ["", 1, 2], ["", 3, 4], ["south"], [], ["east", 6, 7]]
    with sheet_of(path, rows) as sheet:
        for cells, value in {
            "A1:A2": "region",
            "A3:A4": "north",
            "B5:C5": 5,
            "A6:C6": "Q2",
        }.items():
            sheet.merge_range(cells, value)
    assert read(path, block_bytes) == {
        "region": ["north", "north", "south", "east"],
        "am": ["1", "3", "5", "6"],
        "pm": ["2", "4", "5", "7"],
    }
    assert "1 heading merged across" in told(path)


@pytest.mark.parametrize("error", ["#NAME?", "#REF!", "#DIV/0!"])
def test_an_error_cell_is_a_missing_value(read, told, path, error):
    with sheet_of(path, [["x", "y"], [1.5, 1], [None, 2], [2.5, 3]]) as sheet:
        sheet.write_formula("A3", "=nope()", None, error)
    assert read(path) == {"x": [1.5, None, 2.5], "y": ["1", "2", "3"]}
    assert "1 cell with an error" in told(path)


@pytest.mark.parametrize("stray", ["Z1048576", "A1048576", "XFD900000", "H500"])
def test_a_stray_cell_is_skipped_and_reported(read, told, path, stray):
    with sheet_of(path, [["x", "y"], ["a", 1], ["b", 2]]) as sheet:
        sheet.write(stray, "oops")
    assert read(path) == {"x": ["a", "b"], "y": ["1", "2"]}
    assert "skipped 1 cell outside the table" in told(path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_stray_cell_takes_no_memory(path):
    with sheet_of(path, [["x", "y"], ["a", 1], ["b", 2]]) as sheet:
        sheet.write("Z1048576", "oops")
    script = (
        "import sys; from fm_core.io import chunks; list(chunks(sys.argv[1]));"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script, path])) < 500_000  # kB


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_an_empty_row_is_a_row_unless_it_is_in_the_tail(read, path, block_bytes):
    write(path, [["x", "y"], ["a", 1], [], ["b", 2], [], [" "]])
    assert read(path, block_bytes) == {"x": ["a", None, "b"], "y": ["1", None, "2"]}


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_a_sheet_loses_only_its_totals(read, path, block_bytes):
    rows = [["op", "y"], ["min", 1], ["max", 2]]
    assert read(write(path, [*rows, ["sum", 7]]), block_bytes)["y"] == ["1", "2", "7"]
    assert read(write(path, [*rows, ["Sum", 3]]), block_bytes)["y"] == ["1", "2"]


def test_a_sheet_without_a_header_keeps_its_first_row(read, path):
    assert read(write(path, [[196, 3], [186, 5]])) == {
        "column_1": ["196", "186"],
        "column_2": ["3", "5"],
    }


def test_a_workbook_cut_short_is_refused(read, path):
    path.write_bytes(write(path, [["x"], [1]]).read_bytes()[:2000])
    with pytest.raises(DataError, match=r"rows\.xlsx"):
        read(path)
