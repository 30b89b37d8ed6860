"""Logs, as one JSON object a line. They never hold feature values or keys.

Events go to the standard logger `fm`, and the access log goes to its child `fm.access`. A record's
message is its JSON. By default it is written to standard error. A program that embeds the app can
give `fm` handlers or a level of its own, and then the default is not installed.
"""

import atexit
import json
import logging
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

from app.logs.buffer import LogBuffer

RequestRecord = tuple[str, str, int, float, str]
"""A finished request: its method, route template, status, duration in seconds, and id.

It is a plain tuple because one is built for every request.
"""

_MAX_BUFFERED = 3 << 20
"""The bytes of log lines that may wait for a slow reader."""
_MAX_BUFFERED_ACCESS = 2 << 20
"""The access log is dropped sooner, which leaves room for the rarer events."""
_LINES_PER_WRITE = 12
"""A write this short is atomic, so lines stay whole when several workers share a pipe."""

_logger, _access_logger = logging.getLogger("fm"), logging.getLogger("fm.access")


def _json_line(event: str, level: int, **details: Any) -> str:
    header = {"time": round(time.time(), 3), "level": logging.getLevelName(level).lower()}
    return json.dumps(header | {"event": event} | details)


def log_event(event: str, level: int = logging.INFO, **details: Any) -> None:
    _logger.log(level, _json_line(event, level, **details))


def log_requests(requests: Sequence[RequestRecord]) -> None:
    """Write the access log for a batch of requests, as one record with a line for each.

    A log record or a call of `json.dumps` for each request would slow /predict noticeably. The
    fields need no escaping, because none of them can hold a caller's free text.
    """
    start, lines = _json_line("request", logging.INFO)[:-1] + ', "request_id": "', []
    # Requests that were answered together differ only in their ids.
    for (method, route, status, seconds), alike in groupby(requests, itemgetter(0, 1, 2, 3)):
        end = (
            f'", "method": "{method}", "route": "{route}", '
            f'"status": {status}, "microseconds": {int(seconds * 1e6)}}}'
        )
        lines.append(start + f"{end}\n{start}".join(map(itemgetter(4), alike)) + end)
    if lines:
        _access_logger.info("\n".join(lines))


def describe_exception(error: BaseException) -> dict[str, Any]:
    """Return an exception's type and stack. Its message is left out, as it may quote data."""
    frames = traceback.extract_tb(error.__traceback__)
    trace = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames[-12:]]
    return {"exception": type(error).__name__, "trace": trace}


class _StderrHandler(logging.Handler):
    """Write records to standard error. A pipe, socket or terminal gets them through a buffer."""

    def emit(self, record: logging.LogRecord) -> None:
        limit = _MAX_BUFFERED_ACCESS if record.name == _access_logger.name else _MAX_BUFFERED
        with suppress(OSError, ValueError):  # A full disk or closed stream must not fail a request.
            if (stream := sys.stderr) is None:
                return
            text, is_replaced = f"{self.format(record)}\n", stream is not sys.__stderr__
            if is_replaced or stream.seekable():
                stream.write(text)  # A write to a file is never split by another worker's.
                return
            lines = text.splitlines(keepends=True)
            for first in range(0, len(lines), _LINES_PER_WRITE):
                _buffer.add("".join(lines[first : first + _LINES_PER_WRITE]), limit)


class _LibraryHandler(_StderrHandler):
    """Give the messages of uvicorn and other libraries, and warnings, the same JSON form."""

    def __init__(self) -> None:
        super().__init__()
        logging.captureWarnings(True)

    def format(self, record: logging.LogRecord) -> str:
        try:
            details = {"message": record.getMessage()}
        except (TypeError, ValueError):  # The arguments do not fit the message.
            details = {"message": str(record.msg)}
        if record.exc_info and record.exc_info[1]:
            details |= describe_exception(record.exc_info[1])
        return _json_line("server", record.levelno, **details)

    def emit(self, record: logging.LogRecord) -> None:
        """Flush after each INFO line, which uvicorn logs only while it starts and stops.

        A stopping worker ends by a signal, so no exit handler would flush its last lines.
        """
        super().emit(record)
        if record.levelno == logging.INFO:
            _buffer.flush()


SERVER_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"json": {"()": _LibraryHandler}},
    "root": {"handlers": ["json"], "level": "WARNING"},
    "loggers": {"uvicorn": {"level": "INFO"}},
}
"""The logging configuration that `fm serve` gives to uvicorn."""

_buffer = LogBuffer(2, lambda count: _json_line("log_dropped", logging.WARNING, lines=count) + "\n")
atexit.register(_buffer.flush)
if not _logger.handlers and _logger.level == logging.NOTSET:
    _logger.addHandler(_StderrHandler())
    _logger.setLevel(logging.INFO)
    _logger.propagate = False
