"""How training tells its caller where it is."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    stage: str
    done: int = 0
    total: int | None = None
    loss: float | None = None


Listener = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The listener of callers who do not care."""
