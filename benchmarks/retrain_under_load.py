"""Retrain and roll back 20 times under wrk, with two workers, and check every response.

Run with `python -m benchmarks.retrain_under_load`. It exits non-zero if a promise is broken.
"""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import psutil

import fm_core
from benchmarks.clicks import TARGET, ClickLog
from benchmarks.harness import CLICK_FM, HERE, megabytes
from benchmarks.servers import CONNECTIONS, Server, our_service, train_over_http
from fm_core.storage.registry import Registry

ROUNDS = 20
ROWS = 20_000
OPTIONS = {"target": TARGET, **CLICK_FM}
LONGEST_LOAD = "1200s"
MOST_GROWTH = 1.1


@contextmanager
def _load(server: Server, body: str, report: list[Any]) -> Iterator[None]:
    """Keep wrk running during the block, then put its tallies and its failures in `report`."""
    url = str(server.client.base_url.join("/predict"))
    flags = ["-t1", f"-c{CONNECTIONS}", f"-d{LONGEST_LOAD}", "--timeout=10s"]
    command = ["wrk", *flags, "-s", str(HERE / "tally.lua"), url, "--", body]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        try:
            yield
        finally:
            wrk.send_signal(signal.SIGINT)
        *lines, failed = wrk.communicate()[0].splitlines()
    report += [[json.loads(line) for line in lines if line.startswith("{")], int(failed)]


def _memory(server: Server) -> int:
    server.client.get(
        "/metrics"
    )  # it waits for each worker's background tasks, which release old versions
    return sum(worker.memory_info().rss for worker in psutil.Process(server.pid).children())


def _retrain_and_roll_back(server: Server, seed: int) -> None:
    train_over_http(server, json={**OPTIONS, "path": "train.csv", "seed": seed})
    server.client.post("/models/default/rollback").raise_for_status()


def main(home: Path) -> bool:
    train, registry = ClickLog(ROWS).write(home / "data", "train", "csv"), Registry(home)
    registry.publish(fm_core.train(train, **OPTIONS))
    row = pl.read_csv(train, n_rows=1, infer_schema=False).drop(TARGET).row(0, named=True)
    report: list[Any] = []
    with (
        our_service(home, "--workers", "2", pinned=False) as server,
        _load(server, json.dumps({"features": row}), report),
    ):
        _retrain_and_roll_back(server, 1)  # so that the level counts whatever loads only once
        before = _memory(server)
        for seed in range(2, ROUNDS + 2):
            _retrain_and_roll_back(server, seed)
        after = _memory(server)
    tallies, failed = report
    versions = {tally["answer"].get("version") for tally in tallies} - {None}
    truth = {version: registry.load(version=version).predict(row)[0] for version in versions}
    wrong = sum(
        tally["count"]
        for tally in tallies
        if tally["answer"].get("prediction") != truth.get(tally["answer"].get("version"), -1)
    )
    requests = sum(tally["count"] for tally in tallies)
    print(f"{requests:,} requests to {len(versions)} versions: {failed} failed, {wrong} wrong.")
    size = megabytes(registry.path("default", 1).stat().st_size)
    print(f"Workers' memory: {megabytes(before)}, then {megabytes(after)}. A version is {size}.")
    return not failed and not wrong and len(versions) > ROUNDS and after < MOST_GROWTH * before


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
