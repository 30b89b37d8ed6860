"""Train or import a model, and store it as a version. The HTTP API and `fm` share these steps."""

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

_MODEL_KEYS = ("task", "positive", "chosen", "rows", "fields")
_QUALITY_KEYS = ("split", "metrics", "standard_errors", "baselines", "challenge", "notes")


def parse_base(text: str) -> tuple[str, int | None]:
    """Split NAME or NAME:VERSION into the name and the version."""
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
    validation_data: Any = None,
    scratch: Path | None = None,
    job_id: str | None = None,
) -> dict[str, Any]:
    """Train a model on `source`, store it, and return its `version_result`.

    `given` holds the options that the user gave. `base` names a version to continue. With
    `promote="if_better"`, the new version is compared with the one that serves, the champion.
    """
    from fm_core.training import run

    base_model = None
    if base:
        given = {"name": registry.entry(base[0]).name} | given
        base_model = registry.load(*base)
    options = parse_options(given)
    entry = registry.entries().get(options.name)
    champion = entry.serving if entry and options.promote == "if_better" else None
    serving = registry.open(options.name, champion) if champion else None
    model = run(
        source,
        options,
        progress=progress,
        base=base_model,
        champion=serving,
        validation_data=validation_data,
        scratch=scratch,
    )
    progress(Progress("storing"))
    promote = model.report["challenge"]["better"] if champion else options.promote != "never"
    version = registry.publish(model, options.name, promote, instead_of=champion, job_id=job_id)
    return version_result(registry, options.name, version, model)


def import_version(
    registry: Registry, path: Path, name: str, promote: bool, **import_options: Any
) -> dict[str, Any]:
    """Store an exported artifact, or xLearn's or libFM's text model, and return the result."""
    from fm_core.io.imported_models import import_text_model, is_text_model

    if is_text_model(path):
        model = import_text_model(path, **import_options)
    else:
        model = fm_core.load(path)
        if needless := [key for key, value in import_options.items() if value is not None]:
            raise OptionError(f"An exported model records its own {needless[0]}. Omit it.")
    return version_result(registry, name, registry.publish(model, name, promote), model)


def version_result(
    registry: Registry, name: str, version: int, model: "Predictor"
) -> dict[str, Any]:
    """Summarize a stored version, as a finished job and the command line report it."""
    promoted = version in registry.entry(name).promotions
    reported = {key: model.report.get(key) for key in _MODEL_KEYS + _QUALITY_KEYS}
    warning = baseline_warning(model.report)
    return {"warning": warning, "model": name, "version": version, "promoted": promoted} | reported
