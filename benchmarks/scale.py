"""Training past the memory budget and on a Dask cluster, beside the same fit in memory."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import polars as pl
from distributed import LocalCluster

from benchmarks.clicks import TARGET
from benchmarks.harness import CLICK_FM, WORK, Bench, duration, line, megabytes

BUDGET = "1500MB"
TIGHT_BUDGET = "1100MB"  # at which none of the smaller log's rows stay in memory


def measure(bench: Bench, title: str, train: Path, rows: int, **options: Any) -> str:
    with train.open("rb") as file:
        while file.read(1 << 24):
            pass  # every run finds its file in the page cache
    run = bench.fm("train", train, target=TARGET, **options)
    loss = json.loads(bench.fm("evaluate", bench.clicks("test.csv", rows)).output)["log_loss"]
    speed = f"{rows / run.seconds:,.0f}"
    return line(title, duration(run.seconds), speed, megabytes(run.peak_bytes), f"{loss:.4f}")


def sorted_by_label(train: Path) -> Path:
    path = train.with_name("sorted.csv")
    if not path.exists():
        pl.read_csv(train, infer_schema=False).sort(TARGET).write_csv(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="the larger log has 10x")
    rows = parser.parse_args().rows
    WORK.mkdir(parents=True, exist_ok=True)
    columns = "Run", "Time", "Rows a second", "Peak memory", "Test log loss"
    print(line(*columns), line(*["---"] * len(columns)), sep="\n")
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        bench = Bench(rows, 0, Path(home), None, None)
        train = bench.clicks("train.csv")
        files = {f"{rows:,} rows": train, "The same, sorted by label": sorted_by_label(train)}
        measure(bench, "Fills the kernel cache", train, rows, **CLICK_FM)
        print(measure(bench, f"{rows:,} rows, in memory", train, rows, **CLICK_FM), flush=True)
        for title, path in files.items():
            result = measure(
                bench, f"{title}, in {TIGHT_BUDGET}", path, rows, **CLICK_FM, memory=TIGHT_BUDGET
            )
            print(result, flush=True)
        for count in (rows, 10 * rows):
            path = bench.clicks("train.csv", count)
            title = f"{count:,} rows, in {BUDGET}"
            print(measure(bench, title, path, count, **CLICK_FM, memory=BUDGET), flush=True)
        print(measure(bench, "The same, on default settings", path, count, memory=BUDGET))
        # Last, because Dask changes the allocator's settings for every later child process.
        workers = {"n_workers": 2, "threads_per_worker": 1}
        with LocalCluster(**workers, host="127.0.0.1", dashboard_address=None) as cluster:
            for title, path in files.items():
                options = {**CLICK_FM, "cluster": cluster.scheduler_address}
                print(measure(bench, f"{title}, on Dask", path, rows, **options), flush=True)


if __name__ == "__main__":
    main()
