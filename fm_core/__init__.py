"""Factorization Machines from raw rows: `train`, `update` and `load`."""

import warnings
from typing import TYPE_CHECKING, Any

# Imports wait for the first call, so that serving never loads what only training needs.
if TYPE_CHECKING:
    from fm_core.predictor import ModelFile, Predictor


def train(data: Any, **options: Any) -> "Predictor":
    """Train a model on raw rows.

    Args:
        data: A file, a folder, a glob or a list of them; a pandas or Polars frame; or a list of
            dicts.
        **options: The training options, such as `target`, `model`, `rank` or `categorical`. Only
            `target` is needed, and the others are chosen from the data. `fm train --help` and
            docs/options.md list them all. `validation_data` takes any form that `data` does.

    Returns:
        The model. Its `report` says what was chosen, and how it did on validation rows.

    Raises:
        DataError: The rows cannot be used.
        OptionError: An option is unknown, invalid, or does not fit the data.

    Example:
        >>> model = fm_core.train("orders.csv", target="bought", drop=["order_id"])
        >>> model.report["metrics"]["log_loss"]
    """
    return _run(data, options, base=None)


def update(model: "Predictor", /, data: Any, **options: Any) -> "Predictor":
    """Continue a model on new rows only.

    Args:
        model: The model to continue. It is not changed.
        data: The new rows, in any form that `train` takes.
        **options: As for `train`. Those that are omitted are the model's, and those that shape the
            model, such as `rank`, cannot change.

    Returns:
        A new model, which also knows the values that first appear in `data`.

    Example:
        >>> model = fm_core.update(model, "orders-today.csv")
    """
    return _run(data, options, base=model)


def _run(data: Any, options: dict[str, Any], base: "Predictor | None") -> "Predictor":
    from fm_core.baselines import baseline_warning
    from fm_core.errors import BaselineWarning
    from fm_core.options import parse_options
    from fm_core.training import run

    validation_data = options.pop("validation_data", None)
    model = run(data, parse_options(options), base=base, validation_data=validation_data)
    if warning := baseline_warning(model.report):
        warnings.warn(warning, BaselineWarning, stacklevel=3)
    return model


def load(path: "ModelFile") -> "Predictor":
    """Open a model that `save` or `fm export` wrote. Nothing in the file is run.

    Args:
        path: The file's path, or the file itself, open for reading bytes.

    Raises:
        ArtifactError: The file is damaged, is no model file, or comes from a later release.

    Example:
        >>> model = fm_core.load("shop.fm")
    """
    from fm_core.predictor import Predictor

    return Predictor.load(path)
