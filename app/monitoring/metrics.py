"""Prometheus metrics, summed over the workers of one host.

A request only appends to a queue. A background thread tallies the queues and adds the tallies to
a small database, so counts outlive any one worker and cost a request almost nothing. While that
database cannot be written, each worker keeps its tallies in memory.

prometheus_client's multiprocess mode maps its files, so a full disk or a truncated file would end
the worker with SIGBUS.
"""

import json
import socket
import sqlite3
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from app.database import Database
from app.monitoring.logs import Finished, log
from fm_core.storage.permissions import restrict

Item = TypeVar("Item")
Totals = dict[tuple[Any, ...], float]  # by a metric's name and its labels

_COUNTERS = {
    "fm_requests": ("Requests answered.", "method", "route", "status"),
    "fm_rows": ("Rows whose prediction was returned.", "model"),
    "fm_rejected_values": (
        "Cells reported in a 422; no field means an unknown one.",
        "model",
        "field",
    ),
    "fm_unknown_values": ("Cells scored by a fallback.", "model", "field"),
    "fm_jobs_finished": ("Training jobs that ended.", "status"),
}
_SECONDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30)
_PROBABILITIES = (0, 0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_AMOUNTS = (2, 3, 4, 5, 10, 20, 50, 100, 1e3, 1e4, 1e5, 1e6)
_PREDICTIONS = (-1000, -100, -10, -1, *_PROBABILITIES, *_AMOUNTS)
_HISTOGRAMS: dict[str, tuple[str, str, Sequence[float]]] = {
    "fm_request_seconds": ("Time to answer a request.", "route", _SECONDS),
    "fm_predictions": ("The predictions returned.", "model", _PREDICTIONS),
}
_TABLE = "totals (key TEXT PRIMARY KEY, value REAL)"
_SUM = "sum"  # in place of a bucket's number
_MOST_QUEUED = 200_000  # bounds memory, should the background thread be stuck


def _drain(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]


def _database_path(home: Path) -> Path:
    """HOST.sqlite, unless another program's file has that name."""
    # Replicas may share FM_HOME, and each must report only its own requests.
    path = home / "metrics" / f"{socket.gethostname()}.sqlite"
    spare = path.with_suffix(".fm-service.sqlite")
    try:
        with path.open("rb") as file:
            first_page = file.read(4096)  # where SQLite keeps the text that defined each table
    except FileNotFoundError:
        first_page = b""
    except OSError:
        return spare
    is_ours = not first_page or _TABLE.encode() in first_page
    if not is_ours and not spare.exists():
        reason = f"metrics/{path.name} is damaged or another program's. {spare.name} is used."
        log("database_damaged", level="error", reason=reason)
    return path if is_ours and not spare.exists() else spare


class Metrics:
    def __init__(self, home: Path) -> None:
        path = _database_path(home)
        restrict(path)
        self._database = Database(path, [f"CREATE TABLE {_TABLE}"], durable=False, patience=2)
        self._saved: Totals = {}  # as the database last gave them
        self._requests = deque[Finished](maxlen=_MOST_QUEUED)
        self._predictions = deque[tuple[str, list[float]]](maxlen=_MOST_QUEUED)
        self._cells = deque[tuple[str, str, Counter[str]]](maxlen=_MOST_QUEUED)
        self._unsaved: Totals = defaultdict(float)
        self._lock = threading.Lock()
        self.finished = self._requests.append

    def predicted(self, model: str, predictions: list[float]) -> None:
        self._predictions.append((model, predictions))

    def rejected(self, model: str, fields: list[str]) -> None:
        self._cells.append(("fm_rejected_values", model, Counter(fields)))

    def fell_back(self, model: str, fields: list[str]) -> None:
        self._cells.append(("fm_unknown_values", model, Counter(fields)))

    def job_ended(self, status: str) -> None:
        with self._lock:
            self._unsaved["fm_jobs_finished", status] += 1

    def tally(self) -> list[Finished]:
        """Count what is queued, and return the requests among it."""
        with self._lock:
            requests, observed = _drain(self._requests), defaultdict(list)
            for labels, count in Counter(request[:3] for request in requests).items():
                self._unsaved[("fm_requests", *labels)] += count
            for _, route, _, seconds, _ in requests:
                observed["fm_request_seconds", route].append(seconds)
            for model, predictions in _drain(self._predictions):
                observed["fm_predictions", model] += predictions
            for (name, label), values in observed.items():
                self._observe(name, label, np.array(values))
            for name, model, counts in _drain(self._cells):
                for field, count in counts.items():
                    self._unsaved[name, model, field] += count
            return requests

    def _observe(self, name: str, label: str, values: np.ndarray) -> None:
        counts = np.bincount(np.searchsorted(_HISTOGRAMS[name][2], values))
        for bucket in np.flatnonzero(counts).tolist():
            self._unsaved[name, label, bucket] += int(counts[bucket])
        self._unsaved[name, label, _SUM] += float(values.sum())
        if name == "fm_predictions":
            self._unsaved["fm_rows", label] += len(values)

    def save(self) -> None:
        with self._lock:
            if not self._unsaved:
                return
            with suppress(sqlite3.OperationalError):  # It is logged, and the next save tries again.
                with self._database.transaction() as database:
                    database.executemany(
                        "INSERT INTO totals VALUES (?, ?) "
                        "ON CONFLICT (key) DO UPDATE SET value = value + excluded.value",
                        [(json.dumps(key), value) for key, value in self._unsaved.items()],
                    )
                self._unsaved.clear()

    def render(self, jobs: dict[str, int], serving: dict[str, int]) -> bytes:
        from prometheus_client import generate_latest  # not needed to start serving

        return generate_latest(_Snapshot(self._totals(), jobs, serving))

    def _totals(self) -> Totals:
        with self._lock:
            with suppress(sqlite3.OperationalError), self._database.transaction() as database:
                rows = database.execute("SELECT key, value FROM totals").fetchall()
                self._saved = {tuple(json.loads(key)): value for key, value in rows}
            keys = self._saved.keys() | self._unsaved.keys()
            return {key: self._saved.get(key, 0) + self._unsaved.get(key, 0) for key in keys}


class _Snapshot:
    """The totals, as the collector that prometheus_client renders."""

    def __init__(self, totals: Totals, jobs: dict[str, int], serving: dict[str, int]) -> None:
        self._samples: dict[str, Totals] = defaultdict(dict)
        for (name, *labels), value in sorted(totals.items(), key=str):
            self._samples[name][tuple(labels)] = value
        self._gauges = {
            ("fm_jobs", "Stored jobs.", "status"): jobs,
            ("fm_serving_version", "The version that answers for a model.", "model"): serving,
        }

    def collect(self) -> Iterator[Any]:
        from prometheus_client import metrics_core as families

        for name, (meaning, *names) in _COUNTERS.items():
            counter = families.CounterMetricFamily(name, meaning, labels=names)
            for labels, value in self._samples[name].items():
                counter.add_metric(list(map(str, labels)), value)
            yield counter
        for name, (meaning, label_name, bounds) in _HISTOGRAMS.items():
            histogram = families.HistogramMetricFamily(name, meaning, labels=[label_name])
            samples, edges = self._samples[name], [*map(str, map(float, bounds)), "+Inf"]
            for label in dict.fromkeys(label for label, _ in samples):
                counts = accumulate(samples.get((label, at), 0) for at in range(len(edges)))
                buckets = list(zip(edges, counts, strict=True))
                histogram.add_metric([label], buckets, None)
                # The library omits these where a bound is negative, as OpenMetrics asks. We write
                # the Prometheus text format, in which every histogram has them.
                histogram.add_sample(f"{name}_count", {label_name: label}, buckets[-1][1])
                total = samples.get((label, _SUM), 0)
                histogram.add_sample(f"{name}_sum", {label_name: label}, total)
            yield histogram
        for (name, meaning, label_name), values in self._gauges.items():
            gauge = families.GaugeMetricFamily(name, meaning, labels=[label_name])
            for label, value in values.items():
                gauge.add_metric([label], value)
            yield gauge
