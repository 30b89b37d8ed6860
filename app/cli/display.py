"""Print results on standard output, and progress, notes and errors on standard error."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fm_core.progress import Listener, Progress

_PLAIN_PROGRESS_SECONDS = 5.0


def printable(value: object) -> str:
    """Escape control characters, so that text from a file cannot act on the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))


def print_stderr(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def format_value(value: Any) -> str:
    if isinstance(value, dict):
        given = {key: item for key, item in value.items() if item is not None}
        return ", ".join(f"{key} {format_value(item)}" for key, item in given.items())
    if isinstance(value, float):
        return f"{value:.4f}" if 0.01 <= abs(value) < 1e6 else f"{value:.4g}"
    return "" if value is None else printable(value)


def show_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    lines = [list(header), *([format_value(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def show_result(result: dict[str, Any]) -> None:
    """Print a new version's fields, what was chosen, and its metrics beside the baselines."""
    if result["warning"]:
        print(f"Warning: {result['warning']}\n")
    if fields := result["fields"]:
        rows = [
            [f["name"], f["kind"] + ", open" * bool(f.get("open")), f.get("size") or None]
            for f in fields
        ]
        show_table(["field", "type", "values"], rows)
        print()
    print(format_value({key: result[key] for key in ("task", "positive", "rows")}))
    if result["chosen"]:
        print(format_value(result["chosen"]))
    if metrics := result["metrics"]:
        own = {"this model": metrics, "standard error": result["standard_errors"]}
        compared = own | (result["baselines"] or {})
        rows = [[name, *map(found.get, metrics)] for name, found in compared.items() if found]
        print()
        show_table(["held out", *metrics], rows)
    if result["split"]:
        print(f"\n{printable(result['split']['reason'])}")
    if result["challenge"]:
        print(f"\nAgainst the serving version: {printable(result['challenge']['reason'])}")
    for note in result["notes"] or ():
        if note != result["warning"]:
            print_stderr(f"Note: {note}")
    name, version = result["model"], result["version"]
    state = "It serves." if result["promoted"] else f"To serve it: fm promote {name} {version}"
    print(f"\nStored version {version} of {name}. {state}")


@contextmanager
def progress_bar() -> Iterator[Listener]:
    """Yield a listener that shows a bar on a terminal, and occasional plain lines elsewhere."""
    if not sys.stderr.isatty():
        yield _PlainProgress()
        return
    from rich import progress as bars
    from rich.console import Console

    label = bars.TextColumn("{task.description}", markup=False)
    columns = label, bars.BarColumn(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def show(progress: Progress) -> None:
            total = progress.total or progress.done + 1
            done = min(progress.done, total * 0.999)  # A finished bar would stop its clock.
            bar.update(task, description=_describe_progress(progress), completed=done, total=total)

        yield show


def _describe_progress(progress: Progress) -> str:
    count = f" {progress.done}/{progress.total}" if progress.done and progress.total else ""
    return progress.stage + count + ("" if progress.loss is None else f", loss {progress.loss:.4f}")


class _PlainProgress:
    """Prints a line for each new stage, and otherwise one every few seconds."""

    def __init__(self) -> None:
        self._stages, self._due = set[str](), 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.stage not in self._stages or time.monotonic() > self._due:
            self._stages.add(progress.stage)
            self._due = time.monotonic() + _PLAIN_PROGRESS_SECONDS
            print_stderr(_describe_progress(progress))
