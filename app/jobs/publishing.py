"""Train or import a model and store it as a version: the steps that HTTP and `fm` share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fm_core
from fm_core.baselines import baseline_warning
from fm_core.errors import OptionError
from fm_core.options import parse_options
from fm_core.progress import Listener, Progress
from fm_core.storage.registry import Registry

if TYPE_CHECKING:
    from fm_core.predictor import Predictor

_RESULT_KEYS = (
    "task",
    "positive",
    "chosen",
    "rows",
    "fields",
    "metrics",
    "baselines",
    "challenge",
    "notes",
)


def parse_base(text: str) -> tuple[str, int | None]:
    name, colon, version = text.partition(":")
    if colon and not re.fullmatch("[0-9]{1,9}", version):
        raise OptionError("base must be NAME or NAME:VERSION, such as shop:2.")
    return name, int(version) if colon else None


def train_version(
    registry: Registry,
    source: Any,
    given: dict[str, Any],
    progress: Listener,
    *,
    base: tuple[str | None, int | None] | None = None,
    scratch: Path | None = None,
    job_id: str | None = None,
) -> dict[str, Any]:
    """Train, or continue the version `base`, and return the result."""
    from fm_core.training import run

    base_model = None
    if base:
        given = {"name": registry.entry(base[0]).name} | given
        base_model = registry.load(*base)
    options = parse_options(given)
    entry = registry.entries().get(options.name)
    rival = entry.serving if entry and options.promote == "if_better" else None
    model = run(
        source,
        options,
        progress=progress,
        base=base_model,
        rival=registry.open(options.name, rival) if rival else None,
        scratch=scratch,
    )
    progress(Progress("storing"))
    promote = model.report["challenge"]["better"] if rival else options.promote != "never"
    version = registry.publish(model, options.name, promote, instead_of=rival, job_id=job_id)
    return result_of(registry, options.name, version, model)


def import_version(
    registry: Registry, path: Path, name: str, promote: bool, **unrecorded: Any
) -> dict[str, Any]:
    """Store an exported artifact, or xLearn's or libFM's text model, and return the result."""
    from fm_core.io.imported_models import import_text_model, is_text_model

    if is_text_model(path):
        model = import_text_model(path, **unrecorded)
    else:
        model = fm_core.load(path)
        if needless := [key for key, value in unrecorded.items() if value is not None]:
            raise OptionError(f"An exported model records its own {needless[0]}. Omit it.")
    return result_of(registry, name, registry.publish(model, name, promote), model)


def result_of(registry: Registry, name: str, version: int, model: "Predictor") -> dict[str, Any]:
    promoted = version in registry.entry(name).promotions
    found = {key: model.report.get(key) for key in _RESULT_KEYS}
    warning = baseline_warning(model.report)
    return {"warning": warning, "model": name, "version": version, "promoted": promoted} | found
