"""The encoder's part of a model file: a JSON manifest and named arrays.

Every key of the format is spelled out in this module or in a field type's `stored_keys`. Keys are
paired with attributes by their order, so an attribute can be renamed without changing the format.
Arrays that are stored under one key are joined across the fields, and the manifest holds each
one's place as {"range": [start, end]}.
"""

import dataclasses
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from fm_core.encoding.basis import LinearSpline, Trend
from fm_core.encoding.fields.base import FIELD_TYPES, FieldType
from fm_core.encoding.fields.sparse_index import SparseIndex
from fm_core.encoding.fields.vocabulary import Vocabulary
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.target import Target
from fm_core.errors import ArtifactError, quoted
from fm_core.jit.compiler import read_only

if TYPE_CHECKING:
    from fm_core.encoding.encoder import Encoder

_ENCODER_KEYS = "fields target notes groups weight group_of means slots indices"
_TARGET_KEYS = (
    "column task positive negative centre scale bounds weight notation weight_decimal rate trials"
)
_SPLINE_KEYS = "knots knot_features exact exact_features trend trend_feature missing"
_RECORDS: dict[str, tuple[type, str]] = {
    "target": (Target, _TARGET_KEYS),
    "indices": (SparseIndex, "size field_aware field_count keys scales powers"),
    "vocabulary": (Vocabulary, "text features counts"),
    "curves": (LinearSpline, _SPLINE_KEYS),
    "trend": (Trend, "centre scale low high"),
    "notation": (Notation, "decimal hint day_first"),
}
"""The class of the objects that are stored under each key, and the keys of its attributes."""
_FIELD_KEYS = "name kind open required missing fallback vocabulary keeps_na curves notation"
_UNUSED = {"vocabulary": Vocabulary(), "keeps_na": False, "curves": (), "strays": (), "span": None}
"""Every field has all of `_FIELD_KEYS` and these. A type that lacks one writes this value."""
_ARRAY_TYPES = {
    **dict.fromkeys(("features", "knot_features", "exact_features"), "uint32"),
    **dict.fromkeys(("slots", "keys"), "uint64"),
    **dict.fromkeys(("means", "counts", "scales", "idf"), "float32"),
    **dict.fromkeys(("knots", "exact"), "float64"),
    "group_of": "int32",
    "text": "uint8",
}


def _by_key(record: Any, keys: str) -> dict[str, Any]:
    """Return the attributes of a dataclass or a named tuple under their stored keys."""
    if dataclasses.is_dataclass(record):
        record = [getattr(record, attribute.name) for attribute in dataclasses.fields(record)]
    return dict(zip(keys.split(), record, strict=True))


def write_encoder(encoder: "Encoder") -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the manifest and the arrays."""
    pieces: dict[str, list[np.ndarray]] = defaultdict(list)
    ends: dict[str, int] = defaultdict(int)

    def write(key: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            pieces[key].append(value)
            ends[key] += len(value)
            return {"range": [ends[key] - len(value), ends[key]]}
        if isinstance(value, FieldType):
            shared = dict.fromkeys(_FIELD_KEYS.split()) | _UNUSED | {"kind": value.kind}
            value = shared | _by_key(value, value.stored_keys)
        elif key in _RECORDS and isinstance(value, _RECORDS[key][0]):
            value = _by_key(value, _RECORDS[key][1])
        if isinstance(value, dict):
            return {name: write(name, part) for name, part in value.items()}
        if isinstance(value, list | tuple):
            return [write(key, part) for part in value]
        return value.item() if isinstance(value, np.generic) else value

    manifest = write("", _by_key(encoder, _ENCODER_KEYS))
    joined = (same[0] if len(same) == 1 else np.concatenate(same) for same in pieces.values())
    return manifest, dict(zip(pieces, joined, strict=True))


def read_encoder(
    cls: type["Encoder"], manifest: dict[str, Any], arrays: dict[str, np.ndarray]
) -> "Encoder":
    """Rebuild an encoder. Raises ArtifactError if it is damaged or a field's type is unknown."""

    def build(record_class: type, keys: str, stored: dict[str, Any]) -> Any:
        return record_class(*(read(key, stored[key]) for key in keys.split()))

    def read(key: str, value: Any) -> Any:
        if isinstance(value, list):
            parts = [read(key, part) for part in value]
            return parts if value is manifest.get(key) else tuple(parts)
        if not isinstance(value, dict):
            return value
        if key == "fields":
            field_type = _field_type(value)
            return build(field_type, field_type.stored_keys, _upgraded(value))
        if key == "target":
            value = {"rate": False, "trials": None} | value  # Format 1 lacks these.
        if "range" not in value:
            return build(*_RECORDS[key], value) if key in _RECORDS else value
        if arrays[key].dtype != _ARRAY_TYPES.get(key, arrays[key].dtype):
            raise TypeError(f"Array {key} has the wrong type.")
        return read_only(arrays[key][slice(*value["range"])])

    try:
        encoder = build(cls, _ENCODER_KEYS, manifest)
        if not encoder.is_valid():
            raise ValueError("A stored part does not fit the others.")
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise ArtifactError("The model's encoder is damaged.") from error
    return encoder


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Migrate a date field of format 1. It reads no numbers, and has no days and no forecasts."""
    if stored["kind"] != "datetime" or "unit" in stored:
        return stored
    return stored | {
        "unit": None,
        "daily": False,
        "curves": [*stored["curves"], LinearSpline(), LinearSpline()],
    }


def _field_type(stored: dict[str, Any]) -> type[FieldType]:
    if stored["kind"] not in FIELD_TYPES:
        raise ArtifactError(
            f"Field {quoted(stored['name'])} has the type {quoted(stored['kind'])}, which is not "
            "defined. Import the class of that field type before loading the model."
        )
    return FIELD_TYPES[stored["kind"]]
