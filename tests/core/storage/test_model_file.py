"""The artifact: what a release stored keeps opening, and nothing else does."""

import io
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from locations import FIXTURES

import fm_core
from fm_core.errors import ArtifactError
from fm_core.storage import artifact

FORMAT_1 = FIXTURES / "format-1"
STORED = json.loads((FORMAT_1 / "expected.json").read_text())
WHOLE = (FORMAT_1 / "gibbs.fm").read_bytes()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "model.fm"


@pytest.mark.parametrize("name", STORED["predictions"])
def test_format_1_models_open_predict_the_same_and_continue(name):
    model = fm_core.load(FORMAT_1 / f"{name}.fm")
    model.warm()
    np.testing.assert_allclose(
        model.predict(STORED["rows"]), STORED["predictions"][name], atol=1e-5
    )
    assert len(model.rank({"age": 30, "day": "2024-01-02", "tags": []}, top=2)) == 2
    assert fm_core.update(model, STORED["rows"]).report["rows"] == len(STORED["rows"])


@pytest.mark.parametrize("name", ["compact", "draws", "amounts", "rates"])
def test_format_2_models_open_answer_the_same_and_continue(name):
    stored = json.loads((FIXTURES / "format-2" / "expected.json").read_text())
    model, rows = fm_core.load(FIXTURES / "format-2" / f"{name}.fm"), stored["rows"]
    np.testing.assert_allclose(model.predict(rows), stored[name]["predictions"], rtol=1e-4)
    np.testing.assert_allclose(model.interval(rows), stored[name]["intervals"], rtol=1e-3)
    assert fm_core.update(model, rows).report["rows"] == len(rows)


def test_arrays_are_read_only_and_aligned():
    factors = fm_core.load(FORMAT_1 / "gibbs.fm").parameters.factors
    assert not factors.flags.writeable
    assert factors.ctypes.data % 64 == 0


def test_an_open_file_holds_the_same_bytes_and_arrays_as_a_path(path):
    manifest, arrays = artifact.read(FORMAT_1 / "gibbs.fm")
    artifact.write(path, manifest, arrays)
    artifact.write(file := io.BytesIO(), manifest, arrays)
    assert file.getvalue() == path.read_bytes()
    read_manifest, read_arrays = artifact.read(file)
    file.close()
    assert read_manifest == manifest
    np.testing.assert_equal(read_arrays, arrays)
    for array in read_arrays.values():
        assert not array.flags.writeable
        assert array.size == 0 or array.ctypes.data % 64 == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "not a model file"), (WHOLE[:-70], "cut short")],
    ids=["empty", "cut"],
)
def test_a_damaged_open_file_is_refused(content, message):
    with pytest.raises(ArtifactError, match=f"The stored model .*{message}"):
        artifact.read(io.BytesIO(content))


@pytest.mark.parametrize("content", [bytes(len(WHOLE)), b""], ids=["overwritten", "truncated"])
def test_a_loaded_model_no_longer_needs_its_file(path, content):
    path.write_bytes(WHOLE)
    model = fm_core.load(path)
    path.write_bytes(content)
    predictions = model.predict(STORED["rows"])
    np.testing.assert_allclose(predictions, STORED["predictions"]["gibbs"], atol=1e-5)


def test_a_newer_format_is_refused_clearly(path):
    path.write_bytes(WHOLE[:8] + struct.pack("<I", artifact.FORMAT + 1) + WHOLE[12:])
    with pytest.raises(ArtifactError, match=r"has format 3.*Upgrade"):
        fm_core.load(path)


def test_a_pickle_is_refused_without_being_run(path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (path.with_name("ran"),)

    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ArtifactError, match="not a model file"):
        fm_core.load(path)
    assert not path.with_name("ran").exists()


@given(st.integers(0, len(WHOLE) - 1))
def test_a_file_cut_anywhere_is_refused(path, length):
    path.unlink(missing_ok=True)
    path.write_bytes(WHOLE[:length])
    with pytest.raises(ArtifactError):
        fm_core.load(path)


@given(st.integers(0, len(WHOLE) - 1), st.integers(1, 255))
def test_an_altered_byte_is_refused_or_changes_nothing(path, at, change):
    path.unlink(missing_ok=True)
    path.write_bytes(WHOLE[:at] + bytes([WHOLE[at] ^ change]) + WHOLE[at + 1 :])
    try:
        predictions = fm_core.load(path).predict(STORED["rows"])
    except ArtifactError:
        return
    np.testing.assert_allclose(predictions, STORED["predictions"]["gibbs"], atol=1e-5)


@pytest.mark.parametrize("name", ["factors", "linear", "field_of"])
def test_arrays_that_do_not_fit_are_refused_even_with_true_checksums(path, name):
    manifest, arrays = artifact.read(FORMAT_1 / "gibbs.fm")
    arrays[f"parameters.{name}"] = arrays[f"parameters.{name}"][:-1]
    artifact.write(path, manifest, arrays)
    with pytest.raises(ArtifactError, match=name):
        fm_core.load(path)
