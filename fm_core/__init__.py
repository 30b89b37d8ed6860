"""Factorization Machines from raw rows: `train`, `update` and `load`."""

import warnings
from os import PathLike
from typing import TYPE_CHECKING, Any

# Imports wait for the first call, so that serving never loads what only training needs.
if TYPE_CHECKING:
    from fm_core.predictor import Predictor


def train(data: Any, **options: Any) -> "Predictor":
    """Train on a path, a pandas or Polars frame, or a list of dicts. See `Options`."""
    return _run(data, options, base=None)


def update(model: "Predictor", /, data: Any, **options: Any) -> "Predictor":
    """A new model that continues `model` on new rows only."""
    return _run(data, options, base=model)


def _run(data: Any, options: dict[str, Any], base: "Predictor | None") -> "Predictor":
    from fm_core.baselines import baseline_warning
    from fm_core.errors import BaselineWarning
    from fm_core.options import parse_options
    from fm_core.training import run

    model = run(data, parse_options(options), base=base)
    if warning := baseline_warning(model.report):
        warnings.warn(warning, BaselineWarning, stacklevel=3)
    return model


def load(path: str | PathLike[str]) -> "Predictor":
    """Open a model that `Predictor.save` wrote."""
    from fm_core.predictor import Predictor

    return Predictor.load(path)
