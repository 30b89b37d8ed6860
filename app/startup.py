"""What makes a process of ours start and end quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Importing makes many objects and no garbage, so collections skip them now and from now on."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
