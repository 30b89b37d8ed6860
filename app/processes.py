"""How a process of ours starts."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def child_command(module: str, *arguments: str, **variables: str) -> dict[str, Any]:
    """The `args` and `env` that run one of our modules, whether or not we are installed."""
    search_path = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    return {
        "args": [sys.executable, "-P", "-m", module, *arguments],
        "env": os.environ | {"PYTHONPATH": os.pathsep.join(search_path)} | variables,
    }


@contextmanager
def quick_imports() -> Iterator[None]:
    """Importing makes many objects and no garbage, so collections skip them now and from now on."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
