"""Helpers for starting the service's processes."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def child_command(module: str, *arguments: str, **variables: str) -> dict[str, Any]:
    """Return the `args` and `env` with which `subprocess.Popen` runs one of our modules.

    The child finds the same copy of the package as this process, even if it is not installed.
    """
    search_path = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    return {
        "args": [sys.executable, "-P", "-m", module, *arguments],
        "env": os.environ | {"PYTHONPATH": os.pathsep.join(search_path)} | variables,
    }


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
