"""An encoder as a JSON manifest and named arrays."""

from collections import defaultdict
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from fm_core.encoding.basis import Trend
from fm_core.encoding.fields import NO_FEATURE, Field, LinearSpline, Vocabulary
from fm_core.encoding.parsing.dates import CALENDAR
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.sparse import Indices
from fm_core.encoding.string_array import PADDING, read_only
from fm_core.encoding.target import Target
from fm_core.errors import ArtifactError

_CURVES_OF = {"numeric": 1, "datetime": 1 + len(CALENDAR)}
_DTYPES = {
    "group_of": np.int32, "means": np.float32, "slots": np.uint64, "keys": np.uint64,
    "scales": np.float32, "text": np.uint8, "features": np.uint32, "counts": np.float32,
    "knots": np.float64, "knot_features": np.uint32, "exact": np.float64,
    "exact_features": np.uint32,
}  # fmt: skip


def flatten(encoder: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Arrays of one name are joined across fields, and the manifest holds each one's range."""
    pieces: dict[str, list[np.ndarray]] = defaultdict(list)
    ends: dict[str, int] = defaultdict(int)

    def plain(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            pieces[name].append(value)
            ends[name] += len(value)
            return {"range": [ends[name] - len(value), ends[name]]}
        if is_dataclass(value):
            return {
                part.name: plain(getattr(value, part.name), part.name) for part in fields(value)
            }
        if hasattr(value, "_asdict"):
            return {key: plain(part, key) for key, part in value._asdict().items()}
        if isinstance(value, list | tuple):
            return [plain(part, name) for part in value]
        return value.item() if isinstance(value, np.generic) else value

    manifest = plain(encoder, "")
    arrays = {
        name: same[0] if len(same) == 1 else np.concatenate(same) for name, same in pieces.items()
    }
    return manifest, arrays


def restore(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """The arguments of `Encoder`."""

    def filled(stored: dict[str, Any], **nested: Any) -> dict[str, Any]:
        parts = dict(stored)
        for name, value in stored.items():
            if isinstance(value, dict) and "range" in value:
                _require(arrays[name].dtype == _DTYPES[name])
                parts[name] = read_only(arrays[name][slice(*value["range"])])
            elif isinstance(value, list):
                parts[name] = tuple(value)
        return parts | nested

    def curve(stored: dict[str, Any]) -> LinearSpline:
        return LinearSpline(**filled(stored, trend=stored["trend"] and Trend(**stored["trend"])))

    def field(stored: dict[str, Any]) -> Field:
        vocabulary = Vocabulary(**filled(stored["vocabulary"]))
        curves, notation = tuple(map(curve, stored["curves"])), Notation(**stored["notation"])
        return Field(**filled(stored, vocabulary=vocabulary, curves=curves, notation=notation))

    try:
        target = manifest["target"]
        parts = filled(
            manifest,
            fields=[field(stored) for stored in manifest["fields"]],
            target=Target(**filled(target, notation=Notation(**target["notation"]))),
            notes=list(manifest["notes"]),
            groups=[(int(owner), role) for owner, role in manifest["groups"]],
            indices=manifest["indices"] and Indices(**filled(manifest["indices"])),
        )
        _check(parts)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise ArtifactError("The model's encoder is damaged.") from error
    return parts


def _require(sound: Any) -> None:
    if not sound:
        raise ValueError("a stored part does not fit the others")


def _check(parts: dict[str, Any]) -> None:
    """Kernels check no bounds, so everything that they index by is checked here."""
    features, slots, indices = len(parts["means"]), parts["slots"], parts["indices"]

    def within(ids: Any, end: int = features, start: int = 0) -> bool:
        return not len(ids) or (np.min(ids) >= start and np.max(ids) < end)

    _require(slots.shape[1:] == (2,) and len(slots).bit_count() == 1 and not slots[:, 0].all())
    _require(slots[:, 1].max() < features and parts["group_of"].shape == (features,))
    _require(within(parts["group_of"], len(parts["groups"])))
    _require(within([owner for owner, _ in parts["groups"]], len(parts["fields"])))
    if indices is not None:
        _require(indices.size * len(indices.powers) == features)
        _require(indices.field_count == len(parts["fields"]))
    for field in parts["fields"]:
        text = field.vocabulary.text
        _require(len(text) - np.count_nonzero(text) == field.size and text[-len(PADDING) :].all())
        _require(len(text) >= len(PADDING) and within(field.vocabulary.features))
        _require(len(field.curves) == _CURVES_OF.get(field.kind, 0))
        if field.kind in ("categorical", "multi"):
            _require(within([field.missing, field.fallback]))
        for curve in field.curves:
            _require(curve.knots.shape == curve.knot_features.shape and within(curve.knot_features))
            _require(
                curve.exact.shape == curve.exact_features.shape and within(curve.exact_features)
            )
            _require(within([curve.trend_feature, curve.missing], start=NO_FEATURE))
