"""The commands that list, promote, roll back, pin, delete, export and import versions.

A model and a version may be given as arguments, or as the flags that `fm predict` has.
"""

import filecmp
import shutil
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli.common import AsJson
from app.cli.display import print_stderr, show_json, show_result, show_table
from app.jobs.publishing import import_version
from fm_core.errors import ConflictError
from fm_core.options import DEFAULT_NAME
from fm_core.storage.atomic import atomic_write
from fm_core.storage.entries import ModelEntry
from fm_core.storage.registry import Registry

commands = typer.Typer()

Name = Annotated[
    str | None, typer.Argument(help="`default`, else the only one, if omitted.", metavar="[NAME]")
]
Number = Annotated[int | None, typer.Argument(metavar="[VERSION]", min=1)]
NameFlag = Annotated[str | None, typer.Option("--name", help="In place of NAME.")]
NumberFlag = Annotated[int | None, typer.Option("--version", help="In place of VERSION.", min=1)]
Task = Literal["regression", "binary"] | None
Link = Literal["logistic", "probit"] | None


def _show_serving(entry: ModelEntry) -> None:
    print(f"Version {entry.serving} of {entry.name} serves{', pinned' * entry.pinned}.")


@commands.command()
def models(
    model: Name = None,
    number: Number = None,
    name: NameFlag = None,
    version: NumberFlag = None,
    as_json: AsJson = False,
) -> None:
    """List the stored versions. With a VERSION, print its whole report as JSON."""
    registry, name, version = Registry(), model or name, number or version
    if version:
        show_json(registry.load(name, version).report)
        return
    entries = [registry.entry(name)] if name else list(registry.entries().values())
    if as_json:
        show_json({"models": [entry.describe() for entry in entries]})
    elif not entries:
        print_stderr("There is no model yet. Train one with `fm train FILE --target COLUMN`.")
    else:
        _show_versions(entries)


def _show_versions(entries: list[ModelEntry]) -> None:
    rows = []
    for entry in entries:
        for summary in entry.versions:
            version = summary["version"]
            if warning := summary.get("warning"):
                print_stderr(f"Warning: Version {version} of {entry.name}: {warning}")
            state = ("pinned" if entry.pinned else "serving") if version == entry.serving else ""
            facts = [summary[key] for key in ("created", "rows", "metrics")]
            rows.append([entry.name, version, state, *facts])
    show_table(["model", "version", "state", "created", "rows", "held out"], rows)


@commands.command()
def promote(
    model: Name = None, number: Number = None, name: NameFlag = None, version: NumberFlag = None
) -> None:
    """Serve that version, or the newest."""
    _show_serving(Registry().promote(model or name, number or version))


@commands.command()
def rollback(model: Name = None, name: NameFlag = None) -> None:
    """Serve the version that served before this one."""
    _show_serving(Registry().rollback(model or name))


@commands.command()
def pin(
    model: Name = None, number: Number = None, name: NameFlag = None, version: NumberFlag = None
) -> None:
    """Keep that version, or the serving one, serving while new ones are stored."""
    _show_serving(Registry().pin(model or name, number or version))


@commands.command()
def unpin(model: Name = None, name: NameFlag = None) -> None:
    """Let new versions serve again."""
    _show_serving(Registry().unpin(model or name))


@commands.command()
def delete(
    model: Name = None,
    number: Number = None,
    name: NameFlag = None,
    version: NumberFlag = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove the whole model.")] = False,
) -> None:
    """Remove one version that does not serve, or with --all the whole model."""
    name, version = model or name, number or version
    if name is None or everything == (version is not None):
        raise typer.BadParameter("Give NAME, and either a VERSION or --all.")
    Registry().delete(name, version)
    print(f"Deleted version {version} of {name}." if version else f"Deleted {name}.")


@commands.command()
def export(
    model: Name = None,
    number: Number = None,
    name: NameFlag = None,
    version: NumberFlag = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Else NAME-VERSION.fm.")] = None,
) -> None:
    """Write that version, or the serving one, as one file."""
    registry = Registry()
    entry = registry.entry(model or name)
    version = entry.resolve(number or version)
    registry.open(entry.name, version)  # A damaged file must not pass for a backup.
    source = registry.path(entry.name, version)
    if out is None:
        out = Path(f"{entry.name}-{version}.fm")
        if out.exists() and not filecmp.cmp(source, out, shallow=False):
            raise ConflictError(f"Another {out} exists. To replace it, name it with --out.")
    with source.open("rb") as stored, atomic_write(out, private=True) as copy:
        shutil.copyfileobj(stored, copy)
    print(out)


@commands.command("import")
def import_model(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    name: Annotated[str, typer.Option(help="The model's name.")] = DEFAULT_NAME,
    task: Annotated[Task, typer.Option(help="For a text model.")] = None,
    normalised: Annotated[bool | None, typer.Option(help="Whether xLearn normalised rows.")] = None,
    link: Annotated[Link, typer.Option(help="libFM: logistic for SGD, probit for ALS.")] = None,
    promote: Annotated[bool, typer.Option(help="Whether the new version serves.")] = True,
    as_json: AsJson = False,
) -> None:
    """Store an exported file, or xLearn's or libFM's text model, as a new version."""
    options = {"task": task, "normalised": normalised, "link": link}
    result = import_version(Registry(), file, name, promote, **options)
    (show_json if as_json else show_result)(result)
