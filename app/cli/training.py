"""The commands `fm train` and `fm update`, whose flags are generated from `fm_core`'s Options."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from app.cli.common import AsJson, Files, split_list
from app.cli.display import progress_bar, show_json, show_result
from app.jobs.publishing import parse_base, train_version
from app.processes import gc_paused
from fm_core.options import Options
from fm_core.storage.registry import Registry

commands = typer.Typer()
_METAVARS: dict[Any, str] = {int: "N", int | None: "N", float: "X", float | None: "X"}
_BASE_HELP = "NAME or NAME:VERSION. The serving version of --name if omitted."
Base = Annotated[str | None, typer.Option(help=_BASE_HELP)]
_VALIDATION_HELP = "Rows to validate on, in place of a split. They are never trained on."
ValidationData = Annotated[list[Path] | None, typer.Option(help=_VALIDATION_HELP, metavar="FILE")]


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _option_flag(name: str, field: FieldInfo) -> inspect.Parameter:
    """Build a flag that passes its text on, so that Options alone converts and checks it."""
    kind: Any = str
    metavar = _METAVARS.get(field.annotation, "TEXT")
    if field.annotation in (bool, bool | None):
        kind, metavar = bool, ""
    elif field.annotation == list[str]:
        kind, metavar = list[str], "A,B"
    choices = " | ".join(_choices(field.annotation))
    described = f"{field.description} {choices}".strip()
    option = typer.Option(help=described, metavar=metavar, show_default=False)
    annotation = Annotated[kind | None, option]
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword_only, default=None, annotation=annotation)


def _with_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**flags` with a flag for each option, in the signature Typer reads."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    flags = [_option_flag(name, field) for name, field in Options.model_fields.items()]
    command.__signature__ = signature.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in (*own, *flags)}
    return command


def _train_and_show(
    files: Files,
    validation_data: ValidationData,
    flags: dict[str, Any],
    base: tuple[str | None, int | None] | None,
    as_json: bool,
) -> None:
    given = {
        name: split_list(value) if isinstance(value, list) else value
        for name, value in flags.items()
        if value is not None
    }
    with gc_paused():
        import fm_core.training  # noqa: F401

    with progress_bar() as progress:
        result = train_version(
            Registry(), files, given, progress, base=base, validation_data=validation_data or None
        )
    (show_json if as_json else show_result)(result)


@commands.command()
@_with_option_flags
def train(
    files: Files, validation_data: ValidationData = None, as_json: AsJson = False, **flags: Any
) -> None:
    """Train a model and store it as a new version."""
    _train_and_show(files, validation_data, flags, None, as_json)


@commands.command()
@_with_option_flags
def update(
    files: Files,
    base: Base = None,
    validation_data: ValidationData = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Continue a stored version on new rows only, and store the result as a new version."""
    _train_and_show(
        files, validation_data, flags, parse_base(base) if base else (flags["name"], None), as_json
    )
