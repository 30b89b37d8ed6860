"""Python's `predict` on raw values, beside modern-fm."""

import json
from collections.abc import Iterator

import polars as pl

import fm_core
from benchmarks.clicks import TARGET
from benchmarks.harness import CLICK_FM, Bench, peer_command, race, timed
from benchmarks.peers.timing import seconds_each

BATCH_SHARE = 0.05  # 100,000 of 2M rows


def predict_python(bench: Bench) -> Iterator[str]:
    """`predict` for one dict, and for a frame."""
    train, size = bench.clicks("train.csv"), int(bench.rows * BATCH_SHARE)
    model = fm_core.train(train, target=TARGET, **CLICK_FM)
    frame = pl.read_csv(train, n_rows=size, infer_schema=False).drop(TARGET)
    one = seconds_each(model.predict, frame.head(2000).to_dicts())
    many = seconds_each(model.predict, [frame])
    theirs = json.loads(timed(peer_command("run_modern_fm.py", train=train, rows=size)).output)
    # On its default of float32, modern-fm converts all its weights at every call.
    for dtype, seconds in theirs.items():
        peer = f"modern-fm, {dtype}"
        yield race("Python `predict`, 1 row", one, peer, seconds["one"])
        yield race(f"Python `predict`, {size:,} rows", many, peer, seconds["many"])
