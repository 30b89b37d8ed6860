"""The `fm` command. Each subcommand imports what it needs when it runs, so that all start fast."""

import atexit
import gc
import os
import signal
import sys
import warnings
from typing import Any

import typer
from pydantic import ValidationError

from app.cli import scoring, serving, training, versions
from app.cli.display import print_stderr
from fm_core.errors import FMError

fm = typer.Typer(
    help="Train and serve Factorization Machines. Models are stored under FM_HOME (./.fm).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (serving, training, scoring, versions):
    fm.add_typer(commands.commands)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print_stderr(f"Warning: {message}")


def main() -> None:
    """Run the command, and report an expected failure as one line with no traceback.

    SIGTERM is raised as an exception, so that scratch files and half-written outputs are removed.
    """
    warnings.showwarning = _show_warning
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads would spin.
    atexit.register(gc.freeze)  # A last garbage collection would only delay the exit.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        fm()
    except FMError as error:
        reason = str(error)
    except OSError as error:
        reason = str(error)
        if error.filename:
            reason = f"{os.fsdecode(error.filename)}: {error.strerror}."
    except MemoryError:
        reason = "Out of memory. Set --memory to a budget that the machine has."
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"FM_{str(first['loc'][0]).upper()}: {first['msg']}."
        if isinstance(cause := first.get("ctx", {}).get("error"), FMError):
            reason = str(cause)
    print_stderr(f"Error: {reason}")
    sys.exit(1)
