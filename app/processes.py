"""Helpers for starting the service's processes."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any


def start_child(module: str, *arguments: object, tmpdir: Path, **options: Any) -> Popen[bytes]:
    """Run one of our modules, with its output on a pipe. `options` go to `Popen`.

    The child finds the same copy of the package as this process, even if it is not installed. Its
    standard error is discarded, because the warnings of libraries may quote the data.
    """
    search_path = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(search_path), "TMPDIR": str(tmpdir)}
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    return Popen(command, env=variables, stdout=PIPE, stderr=DEVNULL, **options)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause garbage collection during imports, and exclude their objects from later collections.

    Importing creates many objects and almost no garbage, so collecting would only cost time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
