import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import sys
import tarfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fm_core.errors import DataError, DataWarning
from fm_core.io import chunks, parts
from fm_core.io.text import blocks

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


CLEAN = "city,zip,price\nZürich,02134,1.5\nNA,10001,20\nSão Paulo,94110,3\n"
TABLE = {
    "city": ["Zürich", "NA", "São Paulo"],
    "zip": ["02134", "10001", "94110"],
    "price": ["1.5", "20", "3"],
}
HEADER, BODY = CLEAN.split("\n", 1)
SAVED_FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzipped utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "title": "Ventes d'été, 2024\n\n" + CLEAN,
    "padded title": "Sales,,\nExported,2024-01-31,\n,,\n" + CLEAN,
    "title over semicolons": "Sales, 2024\n" + CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": "Place,,Money\n" + CLEAN,
    "repeated group names": "Place,Place,Money\n" + CLEAN,
    "blank lines": "\n" + CLEAN.replace("\nNA", "\n\n  \nNA") + "\n\n",
    "double colons": CLEAN.replace(",", "::"),
    "spaces": CLEAN.replace("São Paulo", '"São Paulo"').replace(",", "   "),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "zstandard": zstd.compress(CLEAN.encode()),
    "zip": zipped({"export/rows.csv": CLEAN, "__MACOSX/export/._rows.csv": "x"}),
    "spaces round names": f" city , zip ,price \n{BODY}",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter in header": f"{HEADER},\n{BODY}",
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "quoted after spaces": CLEAN.replace(",10001", ', "10001"'),
}


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_as_people_save_it_reads_like_the_clean_one(read, saved, form, block_bytes):
    assert read(saved(SAVED_FORMS[form]), block_bytes) == TABLE


def test_decimal_commas_do_not_pass_for_delimiters(read, saved):
    path = saved("low, EUR;high, EUR\n1,5;2,5\n3,5;4,5\n")
    assert read(path) == {"low, EUR": ["1,5", "3,5"], "high, EUR": ["2,5", "4,5"]}
    assert next(chunks(path)).decimal_hint == ","


@pytest.mark.parametrize(
    "cells",
    [
        ["a|b", "c|d", "e"],
        ["a|b", "c|d"],
        ["x^2", "b"],
        ["12:30", "1:1"],
        ["a::b", "c::d"],
        ["Pixel 7", "Pixel 8"],
    ],
)
def test_one_column_stays_one_column(read, saved, cells):
    assert read(saved("\n".join(["tags", *cells]))) == {"tags": cells}


def test_bars_inside_cells_do_not_pass_for_delimiters(read, saved):
    assert read(saved("id,tags\n1,a|b\n2,c|d\n")) == {"id": ["1", "2"], "tags": ["a|b", "c|d"]}


def test_a_first_row_of_missing_values_is_not_taken_for_units(read, saved):
    assert read(saved("a,b,c\nNA,NA,\n1,2,x\n3,4,y\n"))["a"] == ["NA", "1", "3"]


def test_an_unnamed_column_of_data_is_kept(read, saved):
    assert list(read(saved("a,,c\nx,1,2\ny,3,4\n"))) == ["a", "column_2", "c"]


@pytest.mark.parametrize("block_bytes", [9, 1 << 20])
def test_a_stray_quote_is_text(read, saved, block_bytes):
    table = read(saved('size,n\n5" nail,1\n"a\nb",2\n7" nail,3\n9",4\n'), block_bytes)
    assert table["size"] == ['5" nail', "a\nb", '7" nail', '9"']


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("1,2", "has 3 cells, but this row has 2"),
        ("1,2,3,4", "has 3 cells, but this row has 4"),
        ("1,2\n1,2,3,4", "has 3 cells, but this row has 2"),
        ('1,2,"open', "never closes"),
        ('1,2,"open\n1,2,"again', "never closes"),
    ],
)
def test_a_ragged_row_is_named_by_line(read, saved, bad, cause, block_bytes, line_end, pack):
    text = 'Title\na,b,c\n1,"two\nlines",3\n\n' + "1,2,3\n" * 20 + bad + "\n1,2,3\n"
    with pytest.raises(DataError, match=f"rows.csv, line 26: .*{cause}"):
        read(saved(pack(text.replace("\n", line_end))), block_bytes)


def test_unquoted_decimal_commas_are_refused(read, saved):
    with pytest.raises(DataError, match=r"line 2: .* Quote any cell"):
        read(saved("name,price\na,1,5\nb,2,5\nc,3,5\n"))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (CLEAN + "Total,,24.5\n", "totals"),
        (f"{HEADER}\n,,(EUR)\n{BODY}", "units"),
        (f"{HEADER}\n,-,$\n{BODY}", "units"),
    ],
)
def test_a_row_of_totals_or_units_is_skipped_and_reported(read, saved, text, kind):
    assert read(saved(text)) == TABLE
    with pytest.warns(DataWarning, match=kind):
        list(chunks(saved(text)))


def test_a_category_named_total_is_data(read, saved):
    assert len(read(saved("loss,n\ntotal,1\nsome,2\ntotal,3\n"))["n"]) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b,a\n1,2,3\n", "2 columns are named 'a'"),
        (b"\x89PNG\0\0\0\0", "not text"),
        (b"\xd0\xcf\x11\xe0", r"\.xls"),
        (gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
        (",".join(map("c{}".format, range(10_001))), "10,001 columns"),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "zip archive of 2 files"),
        (zipped({"a.csv": CLEAN})[:-30], "not a readable zip"),
        (zipped({"a.parquet": b"PAR1\x15"}), "packed with zip"),
        (zstd.compress(CLEAN.encode())[:-5], "as Zstandard"),
        (bz2.compress(CLEAN.encode())[:-20], "as bzip2"),
        (b"\x04\x22\x4d\x18abc", "LZ4"),
        (gzip.compress(tarfile.TarInfo("a.csv").tobuf()), "tar archive"),
    ],
    ids=range(13),
)
def test_an_unusable_file_is_refused_with_its_cause(read, saved, content, cause):
    with pytest.raises(DataError, match=cause):
        read(saved(content))


@pytest.mark.parametrize("start", [b"", b"a,b\n1,2\n", b'a,b\n1,"2\n'])
def test_an_endless_line_is_refused_in_bounded_memory(read, saved, monkeypatch, start):
    monkeypatch.setattr(blocks, "MAX_LINE_BYTES", 1 << 20)
    bomb = saved(gzip.compress(start) + gzip.compress(b"x" * (1 << 20)) * 1000)
    read(saved('a,b\n"1",2\n3,4\n', "warm.csv"), 4)
    tracemalloc.start()
    with pytest.raises(DataError, match="over 1 MB long"):
        read(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 << 20


def test_a_file_that_shrinks_is_not_read_in_part(saved):
    part = next(parts(saved(CLEAN)))
    saved(HEADER)
    with pytest.raises(DataError, match="changed"):
        part()


@settings(max_examples=200)
@given(
    st.lists(
        st.lists(st.text('ab1é ,;\t"\r\n\0', max_size=11), min_size=2, max_size=2), max_size=8
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 80),
)
def test_what_the_csv_module_writes_reads_back(read, saved, rows, delimiter, quoting, block_bytes):
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([["n", "x", "y"], *rows])
    columns = read(saved(text.getvalue()), block_bytes).values()
    found = [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]
    assert found == [[cell.strip() for cell in row] for row in rows]


@settings(max_examples=300)
@given(st.text('a1,,, "\r\n\n', max_size=30), st.integers(1, 40))
def test_any_body_reads_as_the_csv_module_does_or_names_a_line(read, saved, body, block_bytes):
    text = "x,y\n" + "1,2\n" * 30 + body
    try:
        columns = read(saved(text), block_bytes + 100).values()
    except DataError as error:
        assert int(re.search(r"line (\d+)", str(error))[1]) > 31  # The lines above are sound.
        return
    try:
        reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
        rows = list(reader)[1:]
    except csv.Error:
        return  # a stray quote, which the csv module would drop
    expected = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
    assert all(len(row) >= 2 and not any(row[2:]) for row in expected)
    found = [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]
    assert [row for row in found if any(row)] == [row[:2] for row in expected]
    assert len(found) >= sum(len(row) >= 2 for row in rows)
