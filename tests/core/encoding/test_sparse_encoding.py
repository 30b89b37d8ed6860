import pytest
from encoding_support import as_dicts, build, chunk_of, encoded, grow, written

from fm_core.encoding.builder import sparse_encoder
from fm_core.encoding.parsing.cells import CellError, UnseenCell
from fm_core.errors import DataError


def sparse(folder, text, **options):
    path = written(folder, text, "rows.txt")
    return build(path, target=None, **options), chunk_of(path)


def test_libsvm_rows_are_served_by_index(tmp_path):
    encoder, chunk = sparse(tmp_path, "1 0:1 4000000000:0.5\n0 3:1\n")
    requests = encoded(encoder, {"0": 1, "4000000000": 0.5}, {"3": 1, "0": None})
    assert as_dicts(encoder.encode_labelled(chunk).rows) == requests
    assert encoder.n_features == 3
    assert encoder.encode_rows([{}, {"9": 2, "3": 1}])[1] == [UnseenCell(1, "9", 2)]


def test_libffm_keeps_an_index_apart_in_each_field(tmp_path):
    encoder, chunk = sparse(tmp_path, "1 0:5:1 7:5:1\n0 0:6:1\n")
    [row] = encoded(encoder, {"0:5": 1, "7:5": 1})
    assert sorted(encoder.field_of[list(row)]) == [0, 1]
    assert [name for name, _ in encoder.feature_names("7")] == ["7:5"]
    assert encoder.encode(chunk)[0].values is None
    assert encoder.encode_rows([encoder.example()])[1] == []


def test_large_values_are_scaled_and_repeats_are_added(tmp_path):
    encoder, chunk = sparse(tmp_path, "1 1:30000 2:0.25 2:0.25\n0 1:15000\n")
    ids = dict(encoder.feature_names("features"))
    first, second = as_dicts(encoder.encode(chunk)[0])
    assert first == pytest.approx({ids["1"]: 1, ids["2"]: 0.5})
    assert second == pytest.approx({ids["1"]: 0.5})


@pytest.mark.parametrize(
    ("key", "cell", "cause"),
    [
        ("a", 1, "keys are indices"),
        ("0:1", 1, "keys are indices"),
        ("-1", 1, "keys are indices"),
        ("1", "x", "not a finite number"),
        ("1", 1e300, "too large"),
        ("1", 1e20, "too far"),
    ],
)
def test_a_bad_entry_is_refused(tmp_path, key, cell, cause):
    encoder, _ = sparse(tmp_path, "1 1:1\n0 2:1\n")
    with pytest.raises(CellError, match=cause) as caught:
        encoder.encode_rows([{"2": 1}, {key: cell}])
    assert (caught.value.row, caught.value.field) == (1, key)


def test_growth_appends_indices(tmp_path):
    old, _ = sparse(tmp_path, "1 1:8\n0 2:1\n")
    new = grow(old, written(tmp_path, "1 1:99 7:1\n", "more.txt"), target=None)
    assert encoded(new, {"1": 4, "2": 1}) == encoded(old, {"1": 4, "2": 1})
    assert encoded(new, {"7": 1}) == [{old.n_features: 1}]


def test_pruning_keeps_frequent_indices(tmp_path):
    encoder, _ = sparse(tmp_path, "1 1:1 2:1\n0 2:1 3:1\n", max_features=1)
    assert encoder.feature_names("features") == [("2", 0)]
    assert "most frequent" in encoder.notes[0]


def test_tables_and_sparse_rows_do_not_mix(tmp_path):
    encoder, _ = sparse(tmp_path, "1 1:1\n0 2:1\n")
    with pytest.raises(DataError, match="libsvm or libffm"):
        encoder.encode(chunk_of([{"a": 1}]))


def test_an_imported_model_normalises_over_unknown_entries_too():
    encoder = sparse_encoder(4, "binary", powers=(0.5, 1.0))
    assert encoded(encoder, {"1": 3, "9": 4}) == [pytest.approx({1: 3 / 5, 5: 3 / 25})]
