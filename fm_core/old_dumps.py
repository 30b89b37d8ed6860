"""The migration of estimators that release 0.1.0 saved with `joblib.dump` or `pickle`.

Such a dump names classes, and holds their attributes as they then were. Importing this module lets
it unpickle, and `migrated` reads the result as the parts of a model file. Later dumps hold the
model file's bytes, so no other release needs this.
"""

from collections import namedtuple
from dataclasses import replace
from types import SimpleNamespace

from fm_core.models import parameters, poly2
from fm_core.predictor import Predictor
from fm_core.storage import schema
from fm_core.storage.artifact import prefixed

vars(parameters)["Shape"] = namedtuple("Shape", "kind rank fields")
vars(poly2)["Pairs"] = SimpleNamespace


def migrated(model: Predictor) -> Predictor:
    """The model as this release holds it. An old one has the number of a link for its loss."""
    if not isinstance(model.loss, int):
        return model
    old = dict(vars(model.parameters))
    arrays = old | prefixed("state", old["state"])
    if pairs := arrays.pop("pairs"):
        arrays |= {"crossed": pairs.crossed, "pairs": pairs.codes}
    found = schema.read_parameters(old["shape"]._asdict(), arrays, model.encoder.n_features)
    return replace(model, parameters=found, loss=schema.read_loss(model.loss))
