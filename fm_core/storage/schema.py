"""What a model file of format 1 holds. Every stored name is spelled out here or in the encoder.

    manifest     link        0, 1 or 2 for the squared, logistic and probit losses; else a name
                 report      the training report
                 encoder     see `Encoder.to_stored`
                 parameters  kind, rank, fields
                 catalogue   fields, ids                          only with an item field
    arrays       parameters. field_of, bias, linear, factors, couplings
                             crossed, pairs                       only with feature crosses
                             state.NAME                           the solver's state
                 catalogue.  starts, features, values
                 encoder.    see `Encoder.to_stored`

Kernels check no bounds, so loading checks every shape and index.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.encoding.encoder import Encoder
from fm_core.losses import Loss
from fm_core.models import ModelSpec
from fm_core.models.parameters import FEATURE_VARIANCES, Parameters
from fm_core.models.poly2 import FeatureCrosses
from fm_core.retrieval.catalogue import Catalogue
from fm_core.storage.artifact import Arrays, Manifest, prefixed, section

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

_LINK_NUMBERS = {"squared": 0, "logistic": 1, "probit": 2}
_TABLES = {
    "field_of": "field_of",
    "bias": "bias",
    "linear": "linear",
    "factors": "factors",
    "couplings": "field_weights",
}
"""The attribute of `Parameters` that each stored array holds."""


def to_stored(model: "Predictor") -> tuple[Manifest, Arrays]:
    parts = {"encoder": model.encoder.to_stored(), "parameters": _flatten(model.parameters)}
    if catalogue := model.catalogue:
        rows = catalogue.rows
        tables = {"starts": rows.indptr, "features": rows.indices}
        tables |= {} if rows.values is None else {"values": rows.values}
        parts["catalogue"] = {"fields": catalogue.fields, "ids": catalogue.ids}, tables
    manifest = {"link": _LINK_NUMBERS.get(model.loss.name, model.loss.name), "report": model.report}
    arrays: Arrays = {}
    for name, (description, tables) in parts.items():
        manifest[name] = description
        arrays |= prefixed(name, tables)
    return manifest, arrays


def from_stored(manifest: Manifest, arrays: Arrays) -> tuple[Any, ...]:
    """The arguments of `Predictor`. Damage raises ValueError, TypeError or LookupError."""
    encoder = Encoder.from_stored(manifest["encoder"], section("encoder", arrays))
    size, catalogue = encoder.n_features, None
    parameters = read_parameters(manifest["parameters"], section("parameters", arrays), size)
    if "catalogue" in manifest:
        catalogue = _read_catalogue(manifest["catalogue"], section("catalogue", arrays), size)
    return encoder, parameters, read_loss(manifest["link"]), dict(manifest["report"]), catalogue


def read_loss(link: int | str) -> Loss:
    names = {number: name for name, number in _LINK_NUMBERS.items()}
    return Loss.named(link if isinstance(link, str) else names[link])


def _flatten(parameters: Parameters) -> tuple[Manifest, Arrays]:
    spec = parameters.spec
    arrays = {stored: getattr(parameters, attribute) for stored, attribute in _TABLES.items()}
    if parameters.crosses:
        arrays |= {"crossed": parameters.crosses.crossed, "pairs": parameters.crosses.codes}
    manifest = {"kind": spec.name, "rank": spec.rank, "fields": spec.n_fields}
    return manifest, arrays | prefixed("state", parameters.state)


def read_parameters(manifest: Manifest, arrays: Arrays, n_features: int) -> Parameters:
    draws, crosses = len(arrays["bias"]), None
    if manifest["kind"] not in ModelSpec.by_name or manifest["rank"] < 0 or not draws:
        raise ValueError("its model kind is unknown")
    spec = ModelSpec.by_name[manifest["kind"]](manifest["rank"], manifest["fields"])
    expected: dict[str, tuple[type, tuple[int, ...]]] = {
        "field_of": (np.uint16, (n_features,)),
        "bias": (np.float64, (draws,)),
        "linear": (np.float32, (n_features + len(arrays.get("pairs", ())), draws)),
        "factors": (np.float32, (n_features, draws * spec.width)),
        "couplings": (np.float32, (spec.n_field_weights, 1)),
    }
    if "pairs" in arrays:
        crosses = FeatureCrosses(n_features, arrays["crossed"].copy(), arrays["pairs"])
        expected["crossed"] = (np.bool_, (spec.n_fields, spec.n_fields))
    if f"state.{FEATURE_VARIANCES}" in arrays:
        expected[f"state.{FEATURE_VARIANCES}"] = (np.float32, (n_features + 1,))
    for name, form in expected.items():
        if (arrays[name].dtype, arrays[name].shape) != form:
            raise ValueError(f"array {name} has the wrong shape")
    if arrays["field_of"].max(initial=0) >= spec.n_fields:
        raise ValueError("a feature has no field")
    tables = {attribute: arrays[stored] for stored, attribute in _TABLES.items()}
    tables["bias"] = tables["bias"].copy()  # A writable copy shares training's compiled kernels.
    return Parameters(spec, **tables, crosses=crosses, state=section("state", arrays))


def _read_catalogue(manifest: Manifest, arrays: Arrays, n_features: int) -> Catalogue:
    """The arrays are copied, to be writable like a request's rows and so share its kernels."""
    indptr, indices = arrays["starts"].astype(np.int64), arrays["features"].astype(np.uint32)
    values = arrays["values"].astype(np.float32) if "values" in arrays else None
    if (
        indptr.shape != (len(manifest["ids"]) + 1,)
        or (np.diff(indptr, prepend=0) < 0).any()
        or indices.shape != (indptr[-1],)
        or indices.max(initial=0) >= n_features
        or (values is not None and values.shape != indices.shape)
    ):
        raise ValueError("its catalogue does not fit its items or its fields")
    rows = CSRBatch(indptr, indices, values)
    return Catalogue(list(manifest["fields"]), list(manifest["ids"]), rows)
