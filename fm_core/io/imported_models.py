"""Read the text models that xLearn and libFM save, as models that serve libsvm or libffm rows."""

from os import PathLike
from pathlib import Path

import numpy as np

from fm_core.encoding.builder import sparse_encoder
from fm_core.errors import OptionError
from fm_core.io.text_models import TextModel, detect_tool, read_text_model
from fm_core.jit.simd import aligned_zeros
from fm_core.losses import Loss
from fm_core.models import ModelSpec
from fm_core.models.parameters import Parameters
from fm_core.options import Task
from fm_core.predictor import Predictor

_LINKS = ("logistic", "probit")
# With r = 1 / sum(x^2), xLearn scales the linear term by sqrt(r), FFM pairs by r and FM pairs by
# r^2; its linear model ignores r. So x becomes x r^power, and an FM needs each feature twice:
# once for its weight, once for its factors.
_POWERS = {"linear": (0.0,), "ffm": (0.5,), "fm": (0.5, 1.0)}


def is_text_model(path: str | PathLike[str]) -> bool:
    return detect_tool(Path(path)) is not None


def import_text_model(
    path: str | PathLike[str],
    *,
    task: Task | None = None,
    normalised: bool | None = None,
    link: str | None = None,
) -> Predictor:
    """The options say what the file does not record; an OptionError asks for any it needs."""
    found = read_text_model(Path(path))
    _check_options(found, task, normalised, link)
    assert task is not None
    powers = _POWERS[found.kind] if normalised else (0.0,)
    size, fields, rank = found.factors.shape
    encoder = sparse_encoder(size, task, fields if found.kind == "ffm" else 0, powers)
    spec = ModelSpec.by_name[found.kind](rank, encoder.n_fields)
    linear = np.zeros((encoder.n_features, 1), np.float32)
    factors = aligned_zeros(encoder.n_features, spec.width)
    linear[:size, 0] = found.linear
    last_copy = slice(size * (len(powers) - 1), size * len(powers))
    factors[last_copy, spec.factor_mask()] = found.factors.reshape(size, fields * rank)
    parameters = Parameters(spec, encoder.field_of, np.array([found.bias]), linear, factors)
    report = {
        "task": task,
        "chosen": {"model": found.kind, "rank": rank},
        "imported": {"tool": found.tool, "normalised": bool(normalised), "link": link},
        "fields": [field.describe() for field in encoder.fields],
    }
    loss = Loss.named((link or "logistic") if task == "binary" else "squared")
    return Predictor(encoder, parameters, loss, report)


def _check_options(
    found: TextModel, task: str | None, normalised: bool | None, link: str | None
) -> None:
    libfm, needed = found.tool == "libFM", []
    if task not in ("binary", "regression"):
        needed.append("task: binary or regression")
    if not libfm and found.kind != "linear" and normalised is None:
        choices = "true, or false (--no-normalised) if it was trained with disableNorm()"
        needed.append(f"normalised: {choices}")
    if task != "regression" and (libfm or link) and link not in _LINKS:
        needed.append("link, for a binary task: logistic after SGD, probit after ALS")
    if listed := "; ".join(needed):
        raise OptionError(f"The {found.tool} file does not record these, so give {listed}.")
    if libfm and normalised:
        raise OptionError("libFM does not normalise rows. Omit normalised.")
    if link and (task == "regression" or (not libfm and link != "logistic")):
        raise OptionError(f"A {task} model from {found.tool} has no {link} link. Omit link.")
