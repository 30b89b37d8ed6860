"""The arguments that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

from fm_core.options import Options

Files = Annotated[list[Path], typer.Argument(help="Files, folders or globs.", metavar="FILE...")]
Name = Annotated[str | None, typer.Option(help="The model: `default`, else the only one.")]
Version = Annotated[int | None, typer.Option(help="The serving version if omitted.")]
Encoding = Annotated[str | None, typer.Option(help=Options.model_fields["encoding"].description)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def split_list(given: list[str] | None) -> list[str]:
    """Return a list flag's values, whether it is comma-separated or repeated."""
    return [item.strip() for text in given or () for item in text.split(",") if item.strip()]
