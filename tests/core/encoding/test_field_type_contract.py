"""What every field type must do, whether it is built in or not."""

import json
import pickle
from typing import NamedTuple

import custom_fields  # noqa: F401 (Importing it registers its types.)
import numpy as np
import pytest
from encoding_support import as_dicts, build, chunk_of, encoded, grow, table, written

from fm_core.data.csr import as_matrix
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.base import FIELD_TYPES, EntryForm
from fm_core.encoding.parsing.cells import CellError
from fm_core.encoding.rows.from_json import json_encoder_of
from fm_core.encoding.rows.json_texts import JSONLimits

SIZES = "tiny", "small", "slim", "wide", "tall", "large", "huge"
CELLS = {
    "categorical": lambda n: f"shop {n // 4}",
    "multi": lambda n: [f"genre {n // 4}", f"mood {n % 3}"],
    "numeric": lambda n: n**2 / 8,
    "datetime": lambda n: f"2024-{1 + n // 10:02}-{1 + n % 10:02} {n % 7:02}:30",
    "sparse": lambda n: {str(n // 4): 1.0, str(100 + n % 3): 0.5},
    "text": lambda n: f"A {SIZES[n % 60 % 7]} box, model {n // 4}: {SIZES[n % 60 % 5]} lid",
    "vector": lambda n: [n / 8, n % 7 - 2.5, (n * n % 31) / 4],
    "colour": lambda n: f"#{2 * n:02x}{n % 7:02x}{255 - n:02x}",
    "major version": lambda n: f"release-{n // 4}.{n % 4}",
    "hashtags": lambda n: f"look #tag{n // 4} at #tagged{n % 3}",
}
"""The n-th cell of each type. A newly registered type fails the tests until it is listed here."""


class Sample(NamedTuple):
    source: object
    requests: list
    options: dict


def sample(kind, numbers, folder):
    cells = list(map(CELLS[kind], numbers))
    if kind != "sparse":
        return Sample(table(x=cells), [{"x": cell} for cell in cells], {})
    entries = [" ".join(f"{index}:{x}" for index, x in cell.items()) for cell in cells]
    text = "".join(f"{n % 2} {line}\n" for n, line in enumerate(entries))
    return Sample(written(folder, text, f"{numbers[0]}.libsvm"), cells, {"target": None})


@pytest.fixture(params=sorted(FIELD_TYPES))
def kind(request):
    return request.param


@pytest.fixture
def first(kind, tmp_path):
    return sample(kind, range(60), tmp_path)


@pytest.fixture
def encoder(first):
    return build(first.source, **first.options)


@pytest.fixture
def field(encoder):
    [only] = encoder.fields
    return only


def test_it_is_inferred_and_described(kind, encoder, field):
    assert type(field) is FIELD_TYPES[kind]
    facts = json.loads(json.dumps(field.describe(), allow_nan=False))
    assert facts.keys() >= {"name", "kind", "open", "required", "size"}
    assert (facts["kind"], facts["size"]) == (kind, len(encoder.values(field.name)))
    assert field.has_vocabulary == (facts["size"] > 0)
    assert encoder.notes == []


def test_chunks_dicts_and_json_give_the_same_entries(first, encoder):
    from_chunk, counts = encoder.encode(chunk_of(first.source))
    from_dicts, unknown = encoder.encode_rows(first.requests)
    assert (as_dicts(from_chunk), counts, unknown) == (as_dicts(from_dicts), {}, [])
    assert len({str(row) for row in as_dicts(from_dicts)}) >= 15
    if from_json := json_encoder_of(encoder, JSONLimits(100, 100, 100)):
        requests = [encoder.example(), *first.requests]
        rows, row_counts, *_ = from_json.read([json.dumps(row).encode() for row in requests], True)
        assert (as_dicts(rows), row_counts) == (encoded(encoder, *requests), [1] * len(requests))


def test_its_entries_have_the_form_that_it_declares(first, encoder, field):
    rows = encoded(encoder, *first.requests)
    if field.form is EntryForm.ONE_HOT:
        assert {tuple(row.values()) for row in rows} == {(1,)}
    elif field.form is EntryForm.SPLINE:
        assert all(1 <= len(row) <= 4 * len(field.splines) for row in rows)
    elif field.form is EntryForm.TERMS:
        np.testing.assert_allclose([np.linalg.norm([*r.values()]) for r in rows], field.norm, 1e-5)
    else:
        assert {len(row) for row in rows} == {2}


def test_the_means_are_the_average_training_row(first, encoder):
    rows = as_matrix(encoder.encode_rows(first.requests)[0], encoder.n_features)
    np.testing.assert_allclose(rows.mean(axis=0), encoder.means, atol=1e-6)


def test_every_feature_has_a_label_of_its_own(encoder, field):
    labels = dict(encoder.feature_names(field.name))
    assert sorted(labels.values()) == list(range(encoder.n_features))


def test_its_example_is_a_known_cell_of_the_json_type_that_it_declares(encoder, field):
    example = json.loads(json.dumps(encoder.example(), allow_nan=False))
    rows, unknown = encoder.encode_rows([example])
    assert (len(rows.indices) > 0, unknown) == (True, [])
    allowed = {"scalar": str | None, "number": int | float, "text": str}.get(field.json_cell, list)
    assert all(isinstance(cell, allowed) for cell in example.values())


def test_null_is_missing_and_invalid_text_names_its_row(first, encoder, field):
    key = next(iter(first.requests[0]))
    assert encoded(encoder, {key: None}) == [{} if encoder.sparse else {field.missing: 1}]
    with pytest.raises(CellError) as caught:
        encoder.encode_rows([first.requests[0], {key: "\ud800"}])
    assert (caught.value.row, caught.value.field) == (1, key)


@pytest.mark.parametrize("kind", ["categorical", "multi", "numeric", "sparse", "text", "vector"])
def test_decoded_rows_encode_as_they_did(first, encoder):
    rows = encoder.encode_rows([*first.requests, dict.fromkeys(first.requests[0])])[0]
    again = encoder.encode_rows(json.loads(json.dumps(encoder.decode(rows), allow_nan=False)))[0]
    before, after = (as_matrix(part, encoder.n_features).toarray() for part in (rows, again))
    np.testing.assert_allclose(after, before, atol=1e-3)


def test_growth_keeps_old_features_and_learns_the_new_rows(kind, first, encoder, field, tmp_path):
    later = sample(kind, range(60, 120), tmp_path)
    grown = grow(encoder, later.source, **later.options)
    assert type(grown.fields[0]) is type(field)
    assert set(encoder.feature_names(field.name)) <= set(grown.feature_names(field.name))
    assert encoded(grown, *first.requests) == encoded(encoder, *first.requests)
    rows, unknown = grown.encode_rows(first.requests + later.requests)
    assert unknown == []
    means = as_matrix(rows, grown.n_features).mean(axis=0)
    np.testing.assert_allclose(means, grown.means, atol=1e-6)


def test_it_survives_storage_and_pickling(first, encoder, field):
    manifest, arrays = encoder.to_stored()
    loaded = Encoder.from_stored(json.loads(json.dumps(manifest)), arrays)
    for copy in (loaded, pickle.loads(pickle.dumps(encoder))):
        assert copy.to_stored()[0] == manifest
        assert (copy.fields[0].describe(), copy.fields[0].span) == (field.describe(), field.span)
        assert encoded(copy, *first.requests) == encoded(encoder, *first.requests)


def test_it_offers_varied_typical_cells_and_checks_its_features(encoder, field):
    weights = np.arange(encoder.n_features, dtype=np.float32)[:, None]
    cells = field.typical_cells(np.array([0.1, 0.5, 0.9]), encoder.means, weights)
    assert field.is_valid(encoder.n_features)
    if encoder.sparse:  # It has no fallback to replace, and its index owns the features.
        assert cells is None
    else:
        assert len({str(row) for row in as_dicts(cells)}) == 3
        assert not {field.missing, field.fallback} & set(cells.indices.tolist())
        assert not field.is_valid(encoder.n_features - 1)
