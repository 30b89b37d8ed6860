"""The commands `fm predict`, `evaluate`, `rank` and `explain`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.common import Encoding, Files, Name, Version, split_list
from app.cli.display import print_stderr, show_json
from fm_core.errors import OptionError, did_you_mean, quoted
from fm_core.storage.registry import Registry

commands = typer.Typer()

Out = Annotated[Path | None, typer.Option("--out", "-o", help="A .csv or .parquet file.")]
_list_option = partial(typer.Option, metavar="A,B")


def _parse_rows(model: Any, text: str, flag: str, kind: type) -> Any:
    """Parse an argument that holds one row or a list of rows, as JSON.

    Unknown keys are refused. A file may have spare columns, but a typed key is meant to be used.
    """
    try:
        value = json.loads(text)
    except ValueError as error:
        raise OptionError(f"{flag} is not valid JSON: {error}.") from None
    rows = value if isinstance(value, list) else [value]
    if not isinstance(value, kind) or not all(isinstance(row, dict) for row in rows):
        raise OptionError(f'{flag} must hold JSON objects, such as {{"user": 196}}.')
    names = [field.name for field in model.encoder.fields]
    for row in () if model.encoder.sparse else rows:
        for key in row.keys() - names:
            raise OptionError(f"The model has no field {quoted(key)}.{did_you_mean(key, names)}")
    return value


def _open_files(files: list[Path] | str, encoding: str | None) -> Any:
    from fm_core.io import with_read_options

    return with_read_options(files, encoding)


@commands.command()
def predict(
    files: Files,
    name: Name = None,
    version: Version = None,
    out: Out = None,
    keep: Annotated[list[str] | None, _list_option(help="Input columns to carry through.")] = None,
    interval: Annotated[float | None, typer.Option(help="Add an interval, such as 0.9.")] = None,
    encoding: Encoding = None,
) -> None:
    """Write CSV with a `prediction` column: one row for each input row, in order."""
    from fm_core.io.prediction_writer import write_predictions

    model = Registry().load(name, version)
    source = _open_files(files, encoding)
    unknown = write_predictions(model, source, out or sys.stdout.buffer, split_list(keep), interval)
    if counts := ", ".join(f"{field}: {count}" for field, count in unknown.items() if count):
        warning = f"Unseen or absent values were scored by their field's fallback ({counts})."
        print_stderr(f"Warning: {warning}")


@commands.command()
def evaluate(
    files: Files, name: Name = None, version: Version = None, encoding: Encoding = None
) -> None:
    """Print the model's metrics, as JSON, on rows that hold the target."""
    show_json(Registry().load(name, version).evaluate(_open_files(files, encoding)))


@commands.command()
def rank(
    context: Annotated[str, typer.Argument(help='The shared fields, such as {"user": 196}.')],
    candidates: Annotated[
        str | None, typer.Option(help="A file or a JSON list. The catalogue if omitted.")
    ] = None,
    top: Annotated[int, typer.Option(min=1)] = 10,
    exclude: Annotated[list[str] | None, _list_option(help="Catalogue items to leave out.")] = None,
    name: Name = None,
    version: Version = None,
    encoding: Encoding = None,
) -> None:
    """Print the best candidates for one context, as JSON."""
    model, rows = Registry().load(name, version), None
    if candidates is not None and candidates.lstrip().startswith("["):
        rows = _parse_rows(model, candidates, "--candidates", list)
    elif candidates is not None:
        from app.jobs.preview import chunk_rows
        from fm_core.io import chunks

        source = _open_files(candidates, encoding)
        rows = [row for chunk in chunks(source) for row in chunk_rows(chunk)]
    shared = _parse_rows(model, context, "The context", dict)
    show_json({"results": model.rank(shared, rows, top, split_list(exclude))})


@commands.command()
def explain(
    rows: Annotated[str, typer.Argument(help="A file, or one row as a JSON object.")],
    pairs: Annotated[int, typer.Option(min=0, help="How many pairs of fields to list.")] = 5,
    name: Name = None,
    version: Version = None,
    encoding: Encoding = None,
) -> None:
    """Print each row's contributions by field, as one line of JSON."""
    model = Registry().load(name, version)
    is_json = rows.lstrip().startswith("{")
    source = _parse_rows(model, rows, "The row", dict) if is_json else _open_files(rows, encoding)
    for explanation in model.explain(source, pairs):
        print(json.dumps(explanation))
