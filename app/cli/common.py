"""The arguments that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[list[Path], typer.Argument(help="Files or globs.", metavar="FILE...")]
Name = Annotated[str | None, typer.Option(help="The model: `default`, else the only one.")]
Version = Annotated[int | None, typer.Option(help="The serving version if omitted.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def items(given: list[str] | None) -> list[str]:
    """A list flag's values, whether it is comma-separated or repeated."""
    return [item.strip() for text in given or () for item in text.split(",") if item.strip()]
