"""Parameters as a manifest and arrays. Kernels check no bounds, so loading checks every shape."""

from typing import get_args

import numpy as np

from fm_core.models.parameters import ModelSpec, Parameters
from fm_core.models.poly2 import FeatureCrosses
from fm_core.options import ModelKind
from fm_core.storage.artifact import Arrays, Manifest, prefixed, section

_TABLES = ("field_of", "bias", "linear", "factors", "couplings")


def to_stored(parameters: Parameters) -> tuple[Manifest, Arrays]:
    arrays = {name: getattr(parameters, name) for name in _TABLES}
    if parameters.pairs:
        arrays |= {"crossed": parameters.pairs.crossed, "pairs": parameters.pairs.codes}
    return parameters.shape._asdict(), arrays | prefixed("state", parameters.state)


def from_stored(manifest: Manifest, arrays: Arrays, features: int) -> Parameters:
    """Raises ValueError where the arrays do not fit each other, or the encoder's `features`."""
    shape, draws = ModelSpec(**manifest), len(arrays["bias"])
    if shape.kind not in get_args(ModelKind) or shape.rank < 0 or not draws:
        raise ValueError("its model kind is unknown")
    pairs = None
    if "pairs" in arrays:
        pairs = FeatureCrosses(features, arrays["crossed"].copy(), arrays["pairs"])
    expected: dict[str, tuple[type, tuple[int, ...]]] = {
        "field_of": (np.uint16, (features,)),
        "bias": (np.float64, (draws,)),
        "linear": (np.float32, (features + len(arrays.get("pairs", ())), draws)),
        "factors": (np.float32, (features, draws * shape.width)),
        "couplings": (np.float32, (shape.fields**2 if shape.kind == "fwfm" else 0, 1)),
    }
    if pairs:
        expected["crossed"] = (np.bool_, (shape.fields, shape.fields))
    for name, form in expected.items():
        if (arrays[name].dtype, arrays[name].shape) != form:
            raise ValueError(f"array {name} has the wrong shape")
    if arrays["field_of"].max(initial=0) >= shape.fields:
        raise ValueError("a feature has no field")
    tables = {name: arrays[name] for name in _TABLES}
    return Parameters(shape, **tables, pairs=pairs, state=section("state", arrays))
