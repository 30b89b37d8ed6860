"""Prometheus metrics, summed over the workers of one host.

A request only appends to a queue. A background thread aggregates the queues and adds the sums to
a small database, so counts outlive any one worker and cost a request almost nothing. While that
database cannot be written, each worker keeps its sums in memory.

prometheus_client's multiprocess mode is not used, because it memory-maps its files. A full disk or
a truncated file would then end the worker with SIGBUS.
"""

import json
import logging
import socket
import sqlite3
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from app.database import Database
from app.logs import RequestRecord, log_event
from fm_core.storage.permissions import make_private

Item = TypeVar("Item")
Totals = dict[tuple[Any, ...], float]
"""Each value by its metric's name and labels. A histogram's key ends in a bucket or in `SUM`."""

_BY_FIELD = ("model", "field")
COUNTERS = {
    "fm_requests": ("Requests answered.", "method", "route", "status"),
    "fm_rows": ("Rows whose prediction was returned.", "model"),
    "fm_rejected_values": ("Cells reported in a 422; no field means an unknown one.", *_BY_FIELD),
    "fm_unknown_values": ("Cells scored by a fallback.", *_BY_FIELD),
    "fm_jobs_finished": ("Training jobs that ended.", "status"),
}
"""Each counter's description and label names."""
GAUGES = {
    "fm_jobs": ("Stored jobs.", "status"),
    "fm_serving_version": ("The version that answers for a model.", "model"),
}
_SECONDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30)
_PROBABILITIES = (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_AMOUNTS = (2, 3, 4, 5, 10, 20, 50, 100, 1e3, 1e4, 1e5, 1e6)
_PREDICTIONS = (-1000, -100, -10, -1, *_PROBABILITIES, *_AMOUNTS)
HISTOGRAMS: dict[str, tuple[str, str, Sequence[float]]] = {
    "fm_request_seconds": ("Time to answer a request.", "route", _SECONDS),
    "fm_predictions": ("The predictions returned.", "model", _PREDICTIONS),
}
"""Each histogram's description, label name and bucket bounds."""
_TABLE = "totals (key TEXT PRIMARY KEY, value REAL)"
_ADD = "INSERT INTO totals VALUES (:key, :n) ON CONFLICT (key) DO UPDATE SET value = value + :n"
SUM = "sum"
_MAX_QUEUED = 200_000
"""This bounds the memory of each queue if the background thread is stuck."""


def _drain(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]


def _database_path(home: Path) -> Path:
    """Return metrics/HOST.sqlite, or a fallback if another program's file has that name.

    Each host has its own file, because replicas may share FM_HOME and must report separately.
    """
    path = home / "metrics" / f"{socket.gethostname()}.sqlite"
    fallback = path.with_suffix(".fm-service.sqlite")
    try:
        with path.open("rb") as file:
            first_page = file.read(4096)  # SQLite keeps each table's definition here.
    except FileNotFoundError:
        first_page = b""
    except OSError:
        return fallback
    is_ours = not first_page or _TABLE.encode() in first_page
    if not is_ours and not fallback.exists():
        reason = f"metrics/{path.name} is damaged or another program's. {fallback.name} is used."
        log_event("database_damaged", logging.ERROR, reason=reason)
    return path if is_ours and not fallback.exists() else fallback


class Metrics:
    """One worker's counters. The `record_*` methods are cheap, and safe in any thread."""

    def __init__(self, home: Path) -> None:
        path = _database_path(home)
        make_private(path)
        self._database = Database(path, [f"CREATE TABLE {_TABLE}"], durable=False, timeout=2)
        self._saved: Totals = {}
        self._requests = deque[RequestRecord](maxlen=_MAX_QUEUED)
        self._predictions = deque[tuple[str, list[float] | np.ndarray]](maxlen=_MAX_QUEUED)
        self._cells = deque[tuple[str, str, Mapping[str, int]]](maxlen=_MAX_QUEUED)
        self._unsaved: Totals = defaultdict(float)
        self._lock = threading.Lock()
        self.record_request = self._requests.append

    def record_predictions(self, model: str, predictions: list[float] | np.ndarray) -> None:
        self._predictions.append((model, predictions))

    def record_rejected(self, model: str, fields: list[str]) -> None:
        self._cells.append(("fm_rejected_values", model, Counter(fields)))

    def record_fallbacks(self, model: str, fields: Mapping[str, int]) -> None:
        self._cells.append(("fm_unknown_values", model, fields))

    def record_job(self, status: str) -> None:
        with self._lock:
            self._unsaved["fm_jobs_finished", status] += 1

    def aggregate(self) -> list[RequestRecord]:
        """Add what is queued to the unsaved totals, and return the requests for the access log."""
        with self._lock:
            requests, predictions = _drain(self._requests), defaultdict(list)
            if requests:
                self._count(requests)
            for model, values in _drain(self._predictions):
                predictions[model].append(values)
            for model, parts in predictions.items():
                self._observe("fm_predictions", model, np.concatenate(parts))
            for name, model, counts in _drain(self._cells):
                for field, count in counts.items():
                    self._unsaved[name, model, field] += count
            return requests

    def _count(self, requests: list[RequestRecord]) -> None:
        """This works on whole columns, since a step of Python for each request would show."""
        methods, routes, statuses, seconds, _ = zip(*requests, strict=True)
        counts = Counter(zip(methods, routes, statuses, strict=True))
        for labels, count in counts.items():
            self._unsaved[("fm_requests", *labels)] += count
        for route in {route for _, route, _ in counts}:
            own = compress(seconds, map(route.__eq__, routes)) if len(counts) > 1 else seconds
            self._observe("fm_request_seconds", route, np.fromiter(own, np.float64))

    def _observe(self, name: str, label: str, values: np.ndarray) -> None:
        counts = np.bincount(np.searchsorted(HISTOGRAMS[name][2], values))
        for bucket in np.flatnonzero(counts).tolist():
            self._unsaved[name, label, bucket] += int(counts[bucket])
        self._unsaved[name, label, SUM] += float(values.sum())
        if name == "fm_predictions":
            self._unsaved["fm_rows", label] += len(values)

    def save(self) -> None:
        """Add the unsaved totals to the database. After a failure, the next call tries again."""
        with self._lock, suppress(sqlite3.OperationalError):
            if rows := [{"key": json.dumps(key), "n": n} for key, n in self._unsaved.items()]:
                with self._database.transaction() as database:
                    database.executemany(_ADD, rows)
                self._unsaved.clear()

    def totals(self) -> Totals:
        """Return the totals of all workers, as last read, plus this worker's unsaved ones."""
        with self._lock:
            with suppress(sqlite3.OperationalError), self._database.transaction() as database:
                rows = database.execute("SELECT key, value FROM totals").fetchall()
                self._saved = {tuple(json.loads(key)): value for key, value in rows}
            keys = self._saved.keys() | self._unsaved.keys()
            return {key: self._saved.get(key, 0) + self._unsaved.get(key, 0) for key in keys}
