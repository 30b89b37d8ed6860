"""Text and vector fields in requests."""

import json

import pytest
from encoding_support import as_dicts, encoded
from text_and_vectors import embeddings, reviews

import fm_core
from app.errors import APIError
from app.serving.row_schema import validate_training_rows
from app.settings import Settings
from fm_core.encoding.rows.from_json import json_encoder_of
from fm_core.encoding.rows.json_texts import JSONLimits

ROW = {
    "review": "not good, zebra",
    "look": [0.5, -1, 2e-3],
    "tags": ["a"],
    "price": 3,
    "note": "ok",
}


@pytest.fixture(scope="module")
def model():
    rows = [
        row | {"look": look, "tags": ["a", "b"][: n % 3], "price": n / 7, "note": f"ok {n % 3}"}
        for n, (row, look) in enumerate(zip(reviews(300), embeddings(300, 3)[0], strict=True))
    ]
    return fm_core.train(rows, target="y", text=["note"], epochs=20)


@pytest.fixture
def served(model, registry, connect):
    registry.publish(model)
    return connect()


def test_json_bytes_give_the_entries_that_dicts_do(model):
    changes = [{}, {"review": '很"好"\n|é', "look": "1|2|3"}, {"review": None, "look": None}]
    changes += [{"review": 7, "look": [1, None, 3]}, {"look": []}, {"look": ["1", True, 3]}]
    rows = [ROW | change for change in changes] * 20 + [{"price": 1}]
    encoder = json_encoder_of(model.encoder, JSONLimits(100, 100, 100))
    read = encoder.read([json.dumps(rows).encode(), json.dumps(ROW).encode()], fallback=True)
    assert as_dicts(read.rows) == encoded(model.encoder, *rows, ROW)


def test_they_are_scored_and_explained_with_no_word_of_unseen_words(served, model):
    rows = [ROW, ROW | {"review": "good " * 10_000, "look": "[0.1, 0.2, 0.3]"}]
    answer = served.post("/predict", json={"instances": rows, "interval": 0.9}).json()
    assert answer["predictions"] == pytest.approx(model.predict(rows))
    assert "unknown" not in answer
    assert served.post("/explain", json={"features": ROW}).json()["contributions"] == pytest.approx(
        model.explain(ROW)[0]["contributions"]
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"look": [1, 2]}, "3 numbers are expected, not 2"),
        ({"look": [[1], 2, 3]}, "expected a list of numbers"),
        ({"review": ["good"]}, "expected text"),
        ({"review": "x" * 100_001}, "at most 100000 characters"),
    ],
)
def test_a_bad_cell_is_refused_with_its_cause(served, change, cause):
    refused = served.post("/predict", json={"features": ROW | change})
    assert (refused.status_code, cause in refused.text) == (422, True)


def test_v2_takes_the_tensors_that_its_metadata_describes(served, model):
    inputs = served.get("/v2/models/default").json()["inputs"]
    assert {"name": "look", "datatype": "FP64", "shape": [-1, 3]} in inputs
    for tensor in inputs:
        tensor |= {"shape": [1, *tensor["shape"][1:]], "data": [ROW[tensor["name"]]]}
    answer = served.post("/v2/models/default/infer", json={"inputs": inputs}).json()
    assert answer["outputs"][0]["data"] == pytest.approx(model.predict([ROW]))


def test_training_rows_may_hold_long_texts_and_vectors(fm_home):
    validate_training_rows([{"a": "x" * 100_000, "b": [0.5] * 4096}], Settings(home=fm_home))
    with pytest.raises(APIError):
        validate_training_rows([{"a": "x" * 100_001}], Settings(home=fm_home))
