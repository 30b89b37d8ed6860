"""Vector fields: the ways to write one, bad cells, and accuracy beside separate columns."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from encoding_support import as_dicts, build, chunk_of, encoded, kinds, named, table
from sklearn.metrics import roc_auc_score
from text_and_vectors import embeddings

import fm_core
from fm_core.encoding.parsing import vectors
from fm_core.encoding.parsing.cells import CellError
from fm_core.errors import DataError
from fm_core.sklearn import FMClassifier

X, Y = embeddings(60, 3)
X = X.round(3)
CELLS = X.tolist()


def saved(frame, path):
    (frame.write_parquet if path.suffix == ".parquet" else frame.write_csv)(path)
    return path


SOURCES = {
    "lists": lambda _: table(x=CELLS),
    "float32 arrays": lambda _: table(x=list(X.astype("f4"))),
    "pandas": lambda _: pd.DataFrame(table(x=list(X))),
    "polars arrays": lambda _: pl.DataFrame(table(x=CELLS)).cast({"x": pl.Array(pl.Float32, 3)}),
    "parquet": lambda folder: saved(pl.DataFrame(table(x=CELLS)), folder / "x.parquet"),
    "json in csv": lambda folder: saved(
        pl.DataFrame(table(x=list(map(json.dumps, CELLS)))), folder / "x.csv"
    ),
    "numpy text": lambda _: table(x=list(map(str, X))),
    "joined": lambda _: table(x=["|".join(map(str, cell)) for cell in CELLS]),
}


@pytest.mark.parametrize("form", SOURCES)
def test_every_way_to_write_a_vector_gives_the_same_entries(form, tmp_path):
    source, reference = SOURCES[form](tmp_path), build(table(x=CELLS))
    encoder, expected = build(source), encoded(reference, *table(x=CELLS))
    assert (kinds(encoder), encoder.notes) == ({"x": "vector"}, [])
    rows, unreadable = encoder.encode(chunk_of(source))
    assert (as_dicts(rows), unreadable) == (expected, {})
    if isinstance(source, list):
        assert encoded(encoder, *source) == expected


def test_ids_and_ragged_lists_stay_multi():
    ids = [[n % 7, n % 5, 9] for n in range(60)]
    columns = {
        "ids": ids,
        "float_ids": np.array(ids, float).tolist(),
        "ragged": [cell[: 1 + n % 3] for n, cell in enumerate(CELLS)],
        "words": [["a", f"b{n % 3}"] for n in range(60)],
    }
    assert set(kinds(build(table(**columns))).values()) == {"multi"}
    assert kinds(build(table(ids=ids, x=CELLS), vector=["ids"], multi=["x"])) == {
        "ids": "vector",
        "x": "multi",
    }
    with pytest.raises(DataError, match="'words' needs lists of numbers"):
        build(table(**columns), vector=["words"])


def test_a_bad_vector_is_missing_in_a_table_and_an_error_in_a_dict():
    rows = table(x=[*CELLS, [1.5, 2.5], [1.5, np.nan, 2.5], [1.5, np.inf, 2.5], None, []])
    encoder = build(rows)
    assert "are not 3 finite numbers" in encoder.notes[0]
    found, unreadable = encoder.encode(chunk_of(rows))
    assert as_dicts(found)[60:] == [{encoder.fields[0].missing: 1}] * 5
    assert unreadable == {"x": 3}
    for cell in ([1.5, np.nan, 2.5], [1.5, None, 2.5], [], "NA", "[]"):
        assert named(encoder, "x", cell) == {"(missing)": 1}
    for cell, cause in (
        ([1.5, 2.5], "3 numbers are expected, not 2"),
        (7, "3 numbers are expected, not 1"),
        ("[1, two, 3]", "'two' is not a number"),
        ([1, [2], 3], "not a list"),
    ):
        with pytest.raises(CellError, match=cause):
            encoder.encode_rows([{"x": cell}])


def test_a_long_vector_has_a_feature_for_each_number_and_is_scaled_by_a_sample(monkeypatch):
    monkeypatch.setattr(vectors, "SAMPLE_NUMBERS", 100 * 200)
    x, _ = embeddings(300, 200)
    encoder = build(pl.DataFrame({"x": x + 50, "y": np.arange(300) % 2}))
    assert (encoder.n_features, encoder.fields[0].required) == (201, True)
    cells = [{"x": (x[0] / 4 + 50).tolist()}, {"x": None}]
    decoded = encoder.decode(encoder.encode_rows(cells)[0])
    assert decoded == [{"x": pytest.approx(cells[0]["x"])}, {"x": None}]


def test_a_list_of_32_floats_is_as_accurate_as_32_columns():
    (x, y), (new_x, new_y) = embeddings(1000, 32), embeddings(1000, 32, seed=1)

    def auc(frame_of):
        classifier = FMClassifier(epochs=40, threads=1).fit(frame_of(x), y)
        return roc_auc_score(new_y, classifier.predict_proba(frame_of(new_x))[:, 1])

    assert auc(lambda numbers: pl.DataFrame({"x": numbers})) > max(auc(pl.DataFrame) - 0.01, 0.8)


def test_a_vector_is_explained_updated_and_given_intervals():
    x, y = embeddings(600, 4)
    rows = table(x=x.tolist(), shop=["a", "b"] * 300, y=y.tolist())
    model = fm_core.update(fm_core.train(rows[:400], target="y", epochs=40), rows[400:])
    [explained] = model.explain({"x": [2, 2, 2, 2], "shop": "a"})
    assert explained["contributions"]["x"] > 1
    known, missing = model.interval([{"x": [0, 0, 0, 0], "shop": "a"}, {"x": None, "shop": "a"}])
    assert np.ptp(missing) > 2 * np.ptp(known)
    with pytest.raises(DataError, match="needs lists of 4 numbers"):
        fm_core.update(model, [row | {"x": [0.5, 1.5]} for row in rows])
