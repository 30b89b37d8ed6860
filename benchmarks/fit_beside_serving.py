"""The share of its throughput that /predict keeps while a fit runs on all cores.

Run with `python -m benchmarks.fit_beside_serving`. It exits non-zero below 70%.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import fm_core
from benchmarks.clicks import TARGET, ClickLog
from benchmarks.harness import CLICK_FM, CORES, duration
from benchmarks.servers import Load, Server, our_service, wrk
from fm_core.storage.registry import Registry

ROWS = 300_000
BODIES = 20_000
SECONDS = 4
TURNS = 3
LEAST_SHARE = 0.7
OPTIONS = {"target": TARGET, **CLICK_FM}


def _beside_a_fit(server: Server, bodies: Path) -> Load:
    endless = {**OPTIONS, "path": "train.csv", "epochs": 1_000_000, "threads": len(CORES)}
    job = server.client.post("/train", json=endless).raise_for_status().headers["location"]

    def is_fitting() -> bool:
        found = server.client.get(job).json()
        if found["finished"]:
            raise RuntimeError(f"The fit ended: {found}")
        return (found["progress"] or {}).get("stage") == "fitting"

    while not is_fitting():
        time.sleep(0.1)
    load = wrk(server, "/predict", bodies, SECONDS)
    is_fitting()
    server.client.post(f"{job}/cancel").raise_for_status()
    return load


def main(home: Path) -> bool:
    train = ClickLog(ROWS).write(home / "data", "train", "csv")
    Registry(home).publish(fm_core.train(train, **OPTIONS))
    rows = pl.read_csv(train, n_rows=BODIES, infer_schema=False).drop(TARGET)
    rows.select(features=pl.struct(pl.all())).write_ndjson(bodies := home / "bodies.jsonl")
    shares = []
    with our_service(home, pinned=False) as server:
        for _ in range(TURNS):
            alone, beside = wrk(server, "/predict", bodies, SECONDS), _beside_a_fit(server, bodies)
            shares.append(0 if alone.failed or beside.failed else beside.rate / alone.rate)
            for name, load in (("Alone", alone), ("Beside a fit", beside)):
                print(f"{name}: {load.rate:,.0f}/s, p99 {duration(load.p99)}, {load.failed} failed")
    print(f"Median share kept: {statistics.median(shares):.0%}")
    return statistics.median(shares) >= LEAST_SHARE


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder)))
