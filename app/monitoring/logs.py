"""Logs: one JSON object a line, on standard error. They hold no feature values and no keys."""

import atexit
import json
import logging
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from app.monitoring.log_buffer import LogBuffer

# Method, route, status, seconds, request id. The route is its template, free of callers' text.
Finished = tuple[str, str, int, float, str]

# The bytes that may wait for a slow reader. Requests' lines leave room for the rarer events.
_ROOM_FOR_REQUESTS = 2 << 20
_ROOM = 3 << 20


def _line(event: str, level: str, details: dict[str, Any]) -> str:
    return json.dumps({"time": round(time.time(), 3), "level": level, "event": event} | details)


_buffer = LogBuffer(2, lambda count: f"{_line('log_dropped', 'warning', {'lines': count})}\n")
atexit.register(_buffer.flush)


def _write(text: str, room: int = _ROOM) -> None:
    with suppress(OSError, ValueError):  # a full disk or a closed stream must not fail a request
        if (stream := sys.stderr) is None:
            return
        if sys.stderr is sys.__stderr__ and not stream.seekable():  # a pipe, socket or terminal
            _buffer.add(text, room)
        else:
            stream.write(text)


def log(event: str, level: str = "info", **details: Any) -> None:
    _write(f"{_line(event, level, details)}\n")


def log_requests(requests: Iterable[Finished]) -> None:
    # Formatted by hand, because json.dumps would cost a tenth of a whole /predict.
    start = _line("request", "info", {})[:-1]
    lines = [
        f'{start}, "request_id": "{request_id}", "method": "{method}", "route": "{route}", '
        f'"status": {status}, "microseconds": {int(seconds * 1e6)}}}\n'
        for method, route, status, seconds, request_id in requests
    ]
    # Writes this short stay whole when workers share a pipe.
    for first in range(0, len(lines), 12):
        _write("".join(lines[first : first + 12]), _ROOM_FOR_REQUESTS)


def fault(error: BaseException) -> dict[str, Any]:
    """Where an exception arose, without its message, which may quote the caller's data."""
    frames = traceback.extract_tb(error.__traceback__)
    trace = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames[-12:]]
    return {"exception": type(error).__name__, "trace": trace}


class PeriodicTask:
    """Background work that is tried again and again. A run of failures is logged once."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._failing = work, False

    def attempt(self) -> None:
        try:
            self._work()
            self._failing = False
        except Exception as error:
            if not self._failing:
                log("chore_failed", level="error", chore=self._work.__name__, **fault(error))
            self._failing = True


class _ServerHandler(logging.Handler):
    """Gives the messages of uvicorn and of other libraries the same form, and the same buffer."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            details = {"message": record.getMessage()}
        except (TypeError, ValueError):  # the arguments do not fit the message
            details = {"message": str(record.msg)}
        if record.exc_info and record.exc_info[1]:
            details |= fault(record.exc_info[1])
        log("server", record.levelname.lower(), **details)
        # uvicorn uses this level only as it starts and stops. A worker then ends by a signal,
        # which runs no exit handler.
        if record.levelno == logging.INFO:
            _buffer.flush()


def _server_handler() -> logging.Handler:
    logging.captureWarnings(True)  # they would otherwise be written straight to standard error
    return _ServerHandler()


SERVER_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"json": {"()": _server_handler}},
    "root": {"handlers": ["json"], "level": "WARNING"},
    "loggers": {"uvicorn": {"level": "INFO"}},
}
