"""How training tells its caller where it is."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple


class Progress(NamedTuple):
    """`done` steps of `total` in a stage such as "fitting", with the latest validation error."""

    stage: str
    done: int = 0
    total: int | None = None
    loss: float | None = None


Listener = Callable[[Progress], None]


def ignore(progress: Progress) -> None:
    """The listener of callers who do not care."""


class Heartbeat(NamedTuple):
    """Tells a supervisor that other machines are working, while this process only waits.

    `send` is to be called every `interval` seconds.
    """

    send: Callable[[], None]
    interval: float


heartbeat: ContextVar[Heartbeat | None] = ContextVar("heartbeat", default=None)
