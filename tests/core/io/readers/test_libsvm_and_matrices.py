import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fm_core.data.csr import as_matrix, stack_rows, values_of
from fm_core.errors import DataError
from fm_core.io import parts


def rows_of(source, block_bytes=1 << 20):
    return stack_rows([part().sparse for part in parts(source, block_bytes)])


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
def test_comments_tabs_blank_lines_and_index_zero_are_read(read, saved, pack):
    text = "# made, by: hand\n1\n\n+1 qid:3 0:1\t7:-2.5e-1 # 9:9\r\n  3:.5 \n-1 2:1"
    path = saved(pack(text), "rows.txt")
    rows = rows_of(path)
    assert read(path) == {"label": [1, 1, None, -1]}
    assert rows.indptr.tolist() == [0, 0, 2, 3, 4]
    assert (rows.indices.tolist(), rows.values.tolist()) == ([0, 7, 3, 2], [1, -0.25, 0.5, 1])


def test_rows_to_predict_need_no_label_and_ones_take_no_room(read, saved):
    path = saved("0:5:1 1:6:1\n2:7:1.0\n", "rows.txt")
    rows = rows_of(path)
    assert read(path) == {}
    assert (rows.fields.tolist(), rows.indices.tolist(), rows.values) == (
        [0, 1, 2],
        [5, 6, 7],
        None,
    )


@pytest.mark.parametrize(
    "token",
    [
        "3",
        "3:",
        ":1",
        "-3:1",
        "3:x",
        "3:nan",
        "3:1e39",
        "3:1e",
        "1:2:3",
        "4294967295:1",
        "3:1,5",
        "18446744073709551617:1",
    ],
)
def test_a_bad_entry_is_named_with_its_line(saved, token):
    with pytest.raises(DataError, match=f"line 12: cannot read '{token}'"):
        rows_of(saved("1 1:1\n" * 10 + f"\n0 1:1 {token}\n", "rows.txt"), 16)


numbers = st.floats(width=32, allow_nan=False, allow_infinity=False)
entries = st.tuples(st.integers(0, 2**16 - 2), st.integers(0, 2**32 - 2), numbers)


@given(
    st.lists(st.tuples(numbers, st.lists(entries, min_size=1, max_size=4)), min_size=1, max_size=5),
    st.booleans(),
    st.integers(1, 200),
)
def test_what_python_prints_reads_back(read, saved, rows, with_fields, block_bytes):
    form = "{0}:{1}:{2!r}" if with_fields else "{1}:{2:.9E}"
    lines = [" ".join([repr(y), *(form.format(*entry) for entry in row)]) for y, row in rows]
    path = saved("\n".join(lines), "rows.txt")
    found = rows_of(path, block_bytes)
    fields, ids, values = zip(*(entry for _, row in rows for entry in row), strict=True)
    assert read(path)["label"] == pytest.approx([y for y, _ in rows], rel=1e-14)
    assert np.diff(found.indptr).tolist() == [len(row) for _, row in rows]
    assert (tuple(found.indices), tuple(values_of(found))) == (ids, values)
    assert tuple(found.fields) == (fields if with_fields else ())


@settings(max_examples=300)
@given(st.sampled_from(["1 1:1\n", "1 1:1:1\n"]), st.text("0119::: .-e#qid\r\n\t\0é", max_size=20))
def test_any_text_gives_sound_rows_or_names_a_line(saved, first, rest):
    try:
        rows = rows_of(saved(first + rest, "rows.txt"))
    except DataError as error:
        assert int(re.search(r"line (\d+)", str(error))[1]) > 1  # The first line is sound.
    else:
        assert rows.indptr[-1] == len(rows.indices) and (np.diff(rows.indptr) >= 0).all()
        assert np.isfinite(values_of(rows)).all()


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_scipy_matrix_reads_as_its_rows(form):
    dense = np.random.default_rng(0).integers(0, 3, (20, 6))
    assert (as_matrix(rows_of(form(dense), 100), 6).toarray() == dense).all()


def test_a_matrix_with_nan_is_refused():
    with pytest.raises(DataError, match="NaN"):
        rows_of(sparse.csr_array([[1, np.nan]]))
