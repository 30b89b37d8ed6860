"""The encoder's keys and arrays in format 1 of the model file. A change needs a new format."""

import json

import numpy as np
import pytest
from encoding_support import build, table, written
from locations import FIXTURES

from fm_core.encoding.encoder import Encoder
from fm_core.errors import ArtifactError
from fm_core.storage import artifact

NOTATION = {"decimal": None, "hint": None, "day_first": None}
RELEASED = sorted((FIXTURES / "release-0.1.0").rglob("*.fm"))


def part(start, end):
    return {"range": [start, end]}


def types_of(arrays):
    return {name: array.dtype.name for name, array in arrays.items()}


@pytest.fixture
def stored():
    return build(table(size=[1, 3], colour=["red", "red"])).to_stored()


def test_a_table_s_encoder_has_exactly_these_keys_and_arrays(stored):
    manifest, arrays = stored
    assert manifest == {
        "fields": [
            {
                "name": "size",
                "kind": "numeric",
                "open": False,
                "required": True,
                "missing": 3,
                "fallback": -1,
                "vocabulary": {"text": part(0, 8), "features": part(0, 0), "counts": part(0, 0)},
                "keeps_na": False,
                "curves": [
                    {
                        "knots": part(0, 2),
                        "knot_features": part(0, 2),
                        "exact": part(0, 0),
                        "exact_features": part(0, 0),
                        "trend": {"centre": 2, "scale": 1, "low": 1, "high": 3},
                        "trend_feature": 0,
                        "missing": 3,
                    }
                ],
                "notation": NOTATION,
                "strays": [],
                "span": [1, 1, 3],
            },
            {
                "name": "colour",
                "kind": "categorical",
                "open": False,
                "required": True,
                "missing": 5,
                "fallback": 6,
                "vocabulary": {"text": part(8, 20), "features": part(0, 1), "counts": part(0, 1)},
                "keeps_na": False,
                "curves": [],
                "notation": NOTATION,
                "strays": [],
                "span": None,
            },
        ],
        "target": {
            "column": "y",
            "task": "binary",
            "positive": "1",
            "negative": "0",
            "centre": 0,
            "scale": 1,
            "bounds": None,
            "weight": None,
            "notation": NOTATION,
            "weight_decimal": None,
            "rate": False,
            "trials": None,
        },
        "notes": [],
        "groups": [[0, "trend"], [0, "knot"], [1, "value"]],
        "weight": 2,
        "group_of": part(0, 7),
        "means": part(0, 7),
        "slots": part(0, 8),
        "indices": None,
    }
    assert types_of(arrays) == {
        "text": "uint8",
        "features": "uint32",
        "counts": "float32",
        "knots": "float64",
        "knot_features": "uint32",
        "exact": "float64",
        "exact_features": "uint32",
        "group_of": "int32",
        "means": "float32",
        "slots": "uint64",
    }


def test_a_sparse_encoder_adds_exactly_these(tmp_path):
    path = written(tmp_path, "1 0:1:4 0:2:1\n0 3:1:1\n", "rows.libffm")
    manifest, arrays = build(path, target=None).to_stored()
    assert manifest["indices"] == {
        "size": 3,
        "field_aware": True,
        "field_count": 2,
        "keys": part(0, 3),
        "scales": part(0, 3),
        "powers": [0],
    }
    assert types_of(arrays).items() >= {("keys", "uint64"), ("scales", "float32")}
    assert [field["kind"] for field in manifest["fields"]] == ["sparse", "sparse"]


def test_released_encoders_are_written_back_as_they_were_stored():
    kinds = set()
    for path in RELEASED:
        manifest, arrays = artifact.read(path)
        manifest, arrays = manifest["encoder"], artifact.section("encoder", arrays)
        new_manifest, new_arrays = Encoder.from_stored(manifest, arrays).to_stored()
        assert [new_manifest["target"].pop(key) for key in ("rate", "trials")] == [False, None]
        for field in new_manifest["fields"]:
            if field["kind"] == "datetime":  # Format 2 adds a unit, days and forecasts.
                assert (field.pop("unit"), field.pop("daily")) == (None, False)
                assert not np.ptp(field["curves"].pop()["knots"]["range"])
                assert not np.ptp(field["curves"].pop()["knots"]["range"])
        assert json.dumps(new_manifest) == json.dumps(manifest)
        assert list(types_of(new_arrays).items()) == list(types_of(arrays).items())
        assert all(np.array_equal(new_arrays[name], arrays[name]) for name in arrays)
        kinds |= {field["kind"] for field in manifest["fields"]}
    assert kinds == {"categorical", "multi", "numeric", "datetime", "sparse"}


def test_a_missing_key_or_an_array_of_another_type_is_damage(stored):
    manifest, arrays = stored
    assert Encoder.from_stored(manifest, arrays).n_features == 7
    for key in manifest:
        with pytest.raises(ArtifactError, match="damaged"):
            Encoder.from_stored({k: v for k, v in manifest.items() if k != key}, arrays)
    for name, array in arrays.items():
        with pytest.raises(ArtifactError, match="damaged"):
            Encoder.from_stored(manifest, arrays | {name: array.astype(np.int16)})


def test_the_target_s_repr_stays_since_fingerprints_hash_it():
    assert repr(build(table(x=["a", "b"])).target) == (
        "Target(column='y', task='binary', positive='1', negative='0', centre=0.0, scale=1.0, "
        "bounds=None, weight=None, notation=Notation(decimal=None, hint=None, day_first=None), "
        "weight_decimal=None)"
    )
