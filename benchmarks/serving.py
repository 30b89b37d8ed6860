"""The HTTP service on one core, beside mosec and a textbook FastAPI app round a NumPy FM."""

import statistics
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil

import fm_core
from benchmarks.clicks import TARGET
from benchmarks.harness import (
    CLICK_FM,
    Bench,
    duration,
    line,
    megabytes,
    peer_command,
    race,
    seconds_of,
)
from benchmarks.peers.numpy_fm import NumpyFM
from benchmarks.servers import CONNECTIONS, Load, Server, our_service, running, train_over_http, wrk
from fm_core.options import DEFAULT_NAME
from fm_core.storage.registry import Registry

SMALL_SHARE = 0.005  # 10,000 of 2M rows
BODIES = {1: 20_000, 100: 2000}  # how many different bodies rotate, by rows a request
MOSEC_BATCHES = (1, CONNECTIONS // 2, CONNECTIONS)
STARTS = RUNS = 3


class Deployment(NamedTuple):
    """One model, stored for our service, and one of the same size for the peers."""

    home: Path
    rows: pl.DataFrame
    description: str

    def bodies(self, size: int) -> Path:
        rows = self.rows.head(BODIES[size] * size)
        if size == 1:
            bodies = rows.select(features=pl.struct(pl.all()))
        else:
            batch = pl.int_range(pl.len()) // size
            bodies = rows.group_by(batch).agg(instances=pl.struct(rows.columns)).select("instances")
        bodies.write_ndjson(path := self.home / f"bodies-{size}.jsonl")
        return path

    def peer(self, script: str, **settings: int) -> AbstractContextManager[Server]:
        body = {"features": self.rows.row(0, named=True)}
        return running(
            lambda port: peer_command(script, model=self.home, port=port, **settings),
            lambda client: client.post("/predict", json=body),
        )


@cache
def _deploy(bench: Bench, small: bool) -> Deployment:
    train = bench.clicks("train.csv", int(bench.rows * SMALL_SHARE) if small else None)
    model = fm_core.train(train, target=TARGET, **({} if small else CLICK_FM))
    home = bench.home / ("small" if small else "large")
    Registry(home).publish(model, DEFAULT_NAME)
    rows = pl.read_csv(train, infer_schema=False).drop(TARGET)
    vocabularies = {column.name: column.unique().to_list() for column in rows}
    NumpyFM.save(home, vocabularies, CLICK_FM["rank"])
    values, chosen = sum(map(len, vocabularies.values())), model.report["chosen"]
    description = f"{values:,} values, {chosen['model']} by {chosen['solver']}"
    return Deployment(home, rows.head(200_000), description)


def serve_one(bench: Bench) -> Iterator[str]:
    """/predict with one row of 39 fields a request."""
    return _throughput(bench, 1)


def serve_hundred(bench: Bench) -> Iterator[str]:
    """/predict with 100 rows a request."""
    return _throughput(bench, 100)


def _throughput(bench: Bench, size: int) -> Iterator[str]:
    def measure(starting: AbstractContextManager[Server], bodies: Path) -> Load:
        with starting as server:
            loads = [wrk(server, "/predict", bodies, bench.load_seconds) for _ in range(RUNS)]
        rates, tails, failures = zip(*loads, strict=True)
        return Load(statistics.median(rates), statistics.median(tails), sum(failures))

    large, small = _deploy(bench, False), _deploy(bench, True)
    bodies = large.bodies(size)
    ours = measure(our_service(large.home), bodies)
    mosec = {n: measure(large.peer("serve_mosec.py", batch=n), bodies) for n in MOSEC_BATCHES}
    batch = max(mosec, key=lambda n: mosec[n].rate)
    textbook = measure(large.peer("serve_textbook.py"), bodies)
    chosen = measure(our_service(small.home), small.bodies(size))

    path, best = f"/predict, {size} row{'s' * (size > 1)}", f"mosec, batches of {batch}"
    yield _compare(f"{path}, {large.description}", ours, best, mosec[batch])
    yield _compare("The same", ours, "textbook FastAPI", textbook)
    yield _compare(f"{path}, `auto` on small data: {small.description}", chosen, best, mosec[batch])


def _compare(path: str, ours: Load, peer: str, theirs: Load) -> str:
    def cell(load: Load) -> str:
        failures = f", {load.failed} FAILED" if load.failed else ""
        return f"{load.rate:,.0f}/s, p99 {duration(load.p99)}{failures}"

    return line(path, cell(ours), f"{peer}: {cell(theirs)}", f"{ours.rate / theirs.rate:.2f}x")


def start_up(bench: Bench) -> Iterator[str]:
    """Time until ready, and a /train of 100 rows, against the textbook app's start."""
    for deployment in _deploy(bench, False), _deploy(bench, True):
        ours, theirs = [], []
        for _ in range(STARTS):
            with our_service(deployment.home) as server:
                ours.append(server.start_seconds)
            with deployment.peer("serve_textbook.py") as server:
                theirs.append(server.start_seconds)
        textbook = statistics.median(theirs)
        path = f"Start until ready, {deployment.description}"
        yield race(path, statistics.median(ours), "textbook FastAPI", textbook)

    rows = pl.read_csv(bench.clicks("train.csv"), n_rows=100, infer_schema=False).to_dicts()
    body = {"target": TARGET, "name": "hundred", "rows": rows}
    with our_service(deployment.home, pinned=False) as server:
        jobs = [seconds_of(lambda: train_over_http(server, json=body)) for _ in range(STARTS)]
    Registry(deployment.home).delete("hundred")
    yield race("/train of 100 rows", statistics.median(jobs), "that smaller app's start", textbook)


def worker_memory(bench: Bench) -> Iterator[str]:
    """What one more worker adds once it has served, with a large model and with a small one."""
    for deployment in _deploy(bench, False), _deploy(bench, True):
        bodies = deployment.bodies(100)
        with our_service(deployment.home, "--workers", "2", pinned=False) as server:
            ours = _private_bytes(server, bodies, bench.load_seconds)
        with deployment.peer("serve_textbook.py") as server:
            theirs = _private_bytes(server, bodies, 1)
        path = f"Private memory of a second worker, {deployment.description}"
        peer = f"textbook FastAPI: {megabytes(theirs)}"
        yield line(path, megabytes(ours), peer, f"{theirs / ours:.2f}x")


def _private_bytes(server: Server, bodies: Path, seconds: int) -> int:
    """The largest process's memory that no file backs, so that no other worker can share it."""
    wrk(server, "/predict", bodies, seconds)
    parent = psutil.Process(server.pid)
    usages = [process.memory_info() for process in [parent, *parent.children(recursive=True)]]
    return max(usage.rss - usage.shared for usage in usages)
