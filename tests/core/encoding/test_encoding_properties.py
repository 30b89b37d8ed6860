import json
import math
import pickle
import re

import numpy as np
import polars as pl
import pytest
from encoding_support import PLENTY, as_dicts, build, chunk_of, encoded, table
from hypothesis import given, settings
from hypothesis import strategies as st

from fm_core.data.csr import as_matrix
from fm_core.encoding.builder import build_encoder
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.parsing.cells import MISSING_SPELLINGS, CellError, canonical
from fm_core.encoding.parsing.numbers import parse_number, parse_numbers
from fm_core.encoding.stats import ColumnStats, merge
from fm_core.encoding.string_array import StringArray
from fm_core.errors import ArtifactError, FMError
from fm_core.options import Options

TEXTS = st.one_of(
    st.text(max_size=12),
    st.text("0123456789.,-+e %$|\0", max_size=9),
    st.sampled_from([*sorted(MISSING_SPELLINGS), "True", "US", "red", " red", "a|b", "7.0"]),
    st.from_regex(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}( [0-9]{2}:[0-9]{2})?", fullmatch=True),
    st.datetimes().map(str),
)
SCALARS = st.one_of(TEXTS, st.none(), st.booleans(), st.integers(), st.floats())
CELLS = st.one_of(SCALARS, st.lists(SCALARS, max_size=3))
COLUMNS = st.sampled_from(
    [TEXTS, SCALARS, CELLS, st.floats(), st.integers(-3, 30), st.datetimes().map(str)]
).flatmap(lambda cells: st.lists(cells, min_size=6, max_size=6))

ROWS = table(
    colour=["red", "blue", None, "7"] * 15,
    price=[float(n % 23) ** 2 for n in range(59)] + [None],
    tags=[["a", "b"], ["a"], [], ["c", "a", "c"]] * 15,
    day=[f"2024-{1 + n % 12:02}-{1 + n % 28:02} {n % 24:02}:00" for n in range(60)],
)


@pytest.fixture(scope="module")
def encoder():
    return build(ROWS)


@settings(max_examples=150)
@given(a=COLUMNS, b=COLUMNS, linear=st.booleans())
def test_any_table_is_refused_clearly_or_served_as_it_was_trained(a, b, linear):
    rows = table(a=a, b=b)
    try:
        encoder = build(rows, numeric_encoding="linear" if linear else "spline")
    except FMError as error:
        assert re.search(r"could be a decimal|could have the day", str(error))
        return
    json.dumps([encoder.to_stored()[0], [f.describe() for f in encoder.fields]], allow_nan=False)
    trained, counts = encoder.encode(chunk_of(rows))
    served, unknown = encoder.encode_rows([*rows, encoder.example()])
    assert (as_dicts(trained), counts, unknown) == (as_dicts(served)[:-1], {}, [])
    assert np.isfinite(encoder.means).all()


@settings(max_examples=300)
@given(field=st.sampled_from(["colour", "price", "tags", "day"]), cell=CELLS)
def test_any_cell_is_refused_clearly_or_encoded_as_in_a_file(encoder, field, cell):
    row = {**ROWS[0], field: cell}
    try:
        rows, unknown = encoder.encode_rows([row])
    except CellError as error:
        assert (error.row, error.field) == (0, field)
        is_list, is_blank = isinstance(cell, list), cell is None or cell == ""
        is_number = type(cell) is float and abs(cell) < math.inf
        may_refuse = {"colour": is_list, "tags": False, "price": not is_number, "day": True}
        assert may_refuse[field] and not is_blank
        return
    assert np.isfinite(rows.values).all()
    assert rows.indices.max() < encoder.n_features
    from_file, counts = encoder.encode(chunk_of([row]))
    assert (as_dicts(from_file), set(counts)) == (as_dicts(rows), {u.field for u in unknown})


@settings(max_examples=200)
@given(st.lists(TEXTS.filter(lambda text: "\0" not in text)), st.sampled_from(".,"))
def test_whole_columns_follow_the_rules_for_one_cell(texts, mark):
    assert StringArray.of(texts).canonical().to_list() == [canonical(text) for text in texts]
    numbers = parse_numbers(pl.Series(texts, dtype=pl.String), mark)
    np.testing.assert_array_equal(numbers, [parse_number(text, mark) for text in texts])


@given(order=st.permutations(ROWS), cut=st.integers(1, len(ROWS) - 1))
def test_the_order_and_grouping_of_rows_change_nothing(encoder, order, cut):
    options = Options(target="y")
    halves = [ColumnStats.of(chunk_of(rows), options) for rows in (order[:cut], order[cut:])]
    other = build_encoder(merge(pickle.loads(pickle.dumps(halves)), PLENTY), options, PLENTY)
    for field in encoder.fields:
        assert other.feature_names(field.name) == encoder.feature_names(field.name)
    assert np.allclose(other.means, encoder.means, atol=1e-6)


def test_means_are_the_average_training_row(encoder):
    rows = as_matrix(encoder.encode_labelled(chunk_of(ROWS)).rows, encoder.n_features)
    assert np.allclose(rows.mean(axis=0), encoder.means, atol=1e-6)


def test_some_fields_encode_to_their_part_of_the_row(encoder):
    [left] = as_dicts(encoder.encode_rows(ROWS[:1], only=["tags", "price"])[0])
    [right] = as_dicts(encoder.encode(chunk_of(ROWS[:1]), only=["colour", "day"])[0])
    assert [left | right] == encoded(encoder, ROWS[0])
    assert encoder.encode_rows([])[0].n_rows == 0
    assert as_dicts(encoder.encode_rows([{}], only=[])[0]) == [{}]


def test_a_stored_or_pickled_encoder_is_the_same(encoder):
    manifest, arrays = encoder.to_stored()
    stored = Encoder.from_stored(json.loads(json.dumps(manifest)), arrays)
    for copy in (stored, pickle.loads(pickle.dumps(encoder))):
        assert encoded(copy, *ROWS) == encoded(encoder, *ROWS)
        assert copy.target == encoder.target


@pytest.mark.parametrize("name", ["slots", "features", "knot_features", "group_of", "text"])
def test_stored_ids_out_of_range_are_refused(encoder, name):
    manifest, arrays = encoder.to_stored()
    with pytest.raises(ArtifactError):
        Encoder.from_stored(manifest, {**arrays, name: arrays[name] + 200})
