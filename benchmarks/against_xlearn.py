"""Training and file scoring on the click log, beside xLearn."""

import json
import re
import statistics
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.clicks import TARGET
from benchmarks.harness import (
    CLICK_FM,
    CORES,
    Bench,
    Run,
    line,
    megabytes,
    peer_command,
    race,
    time_epochs,
    timed,
)
from fm_core.predictor import Predictor

FFM_SHARE = 0.15  # 300,000 of 2M rows
# The search starts at each setting's first value, and keeps every change that helps.
TUNING = {
    "normalise": (False,),
    "lr": (0.04, 0.025, 0.06),
    "lambda": (0.002, 0.0005, 0.005),
    "init": (0.05, 0.01),
    "k": (8, 4, 16),
}


def fm_epoch(bench: Bench) -> Iterator[str]:
    """FM epoch, rank 16, AdaGrad: one thread against xLearn, then two threads against one."""
    train, test = bench.clicks("train.csv"), bench.clicks("test.csv")
    one, single = time_epochs(train, **CLICK_FM, threads=1)
    theirs = _epoch(_fit(bench, bench.clicks("train.libsvm"), "epoch", k=16, nthread=1))
    yield race(f"FM epoch, rank 16, {bench.rows:,} rows, 1 thread", one, "xLearn", theirs)

    (first, model), (second, again) = (time_epochs(train, **CLICK_FM, threads=2) for _ in range(2))
    same = "" if np.array_equal(model.predict(test), again.predict(test)) else "NOT "
    change = _our_loss(model, test) / _our_loss(single, test) - 1
    path = f"The same on 2 threads ({same}reproducible, test log loss {change:+.2%})"
    yield race(path, (first + second) / 2, "our 1 thread", one)


def ffm_epoch(bench: Bench) -> Iterator[str]:
    """FFM epoch, rank 4, one thread."""
    rows = int(bench.rows * FFM_SHARE)
    options = {**CLICK_FM, "model": "ffm", "rank": 4, "threads": 1}
    ours, _ = time_epochs(bench.clicks("train.csv", rows), **options)
    theirs = _epoch(_fit(bench, bench.clicks("train.libffm", rows), "epoch", k=4, nthread=1))
    yield race(f"FFM epoch, rank 4, {rows:,} rows, 1 thread", ours, "xLearn", theirs)


def train_csv(bench: Bench) -> Iterator[str]:
    """`fm train` from raw CSV to a stored model, three epochs, whole process."""
    ours, theirs = _our_training(bench, "csv"), _their_training(bench)
    yield race("`fm train`, raw CSV, 3 epochs", ours.seconds, "xLearn from libsvm", theirs.seconds)
    yield line(
        "Its peak memory",
        megabytes(ours.peak_bytes),
        f"xLearn: {megabytes(theirs.peak_bytes)}",
        f"{theirs.peak_bytes / ours.peak_bytes:.2f}x",
    )


def train_libsvm(bench: Bench) -> Iterator[str]:
    """`fm train` on the libsvm file that xLearn reads."""
    ours, theirs = _our_training(bench, "libsvm"), _their_training(bench)
    yield race("`fm train`, libsvm, 3 epochs", ours.seconds, "xLearn", theirs.seconds)


def predict_file(bench: Bench) -> Iterator[str]:
    """`fm predict` from raw CSV to a file, whole process."""
    _our_training(bench, "csv")
    _their_training(bench)
    out = bench.home / "predictions.csv"
    bench.fm("predict", bench.clicks("test.csv"), "-o", out, name="csv")  # fills the kernel cache
    ours = bench.fm("predict", bench.clicks("train.csv"), "-o", out, name="csv")
    theirs = _predict(bench, bench.clicks("train.libsvm"), "whole", out)
    path = f"`fm predict`, {bench.rows:,} rows, raw CSV to file"
    yield race(path, ours.seconds, "xLearn from libsvm", theirs.seconds)


def defaults(bench: Bench) -> Iterator[str]:
    """`fm train` with only the target, against a tuned xLearn. The first run tunes for minutes."""
    tuned = tuned_xlearn(bench)
    test, out = bench.clicks("test.csv"), bench.home / "predictions.csv"
    for _ in range(2):  # the first run fills the kernel cache
        ours = bench.fm("train", bench.clicks("train.csv"), target=TARGET, name="auto")
    theirs = _their_training(bench)
    yield race("`fm train` on defaults", ours.seconds, "xLearn, 3 epochs", theirs.seconds)
    bench.fm("predict", test, "-o", out, name="auto")
    loss = _log_loss(test, pl.read_csv(out)["prediction"].to_numpy())
    peer = f"xLearn FM tuned to {tuned['settings']}: {tuned['test']:.4f}"
    yield line("Its test log loss", f"{loss:.4f}", peer, f"{tuned['test'] / loss:.3f}x")


def tuned_xlearn(bench: Bench) -> dict[str, Any]:
    """The settings with the best validation loss, and their test loss, kept beside the log."""
    kept = bench.clicks("train.libsvm").with_name("xlearn-tuned.json")
    if not kept.exists():
        best = _try_settings(bench, {name: values[0] for name, values in TUNING.items()})
        for name, (_, *others) in TUNING.items():
            trials = [_try_settings(bench, {**best["settings"], name: value}) for value in others]
            best = min([best, *trials], key=lambda trial: trial["validation"])
        untuned = _try_settings(bench, {"normalise": True})
        kept.write_text(json.dumps(min(best, untuned, key=lambda trial: trial["validation"])))
    return json.loads(kept.read_text())


def _try_settings(bench: Bench, settings: dict[str, Any]) -> dict[str, Any]:
    """Fit with early stopping, on validation rows that xLearn gets on top of our training rows."""
    train, validation = bench.clicks("train.libsvm"), bench.clicks("validation.libsvm")
    stopping = {"validation": validation, "epoch": 10, "stop_window": 1}
    _fit(bench, train, "trial", reparse=False, **stopping, **settings)
    trial, out = {"settings": settings}, bench.home / "predictions.txt"
    for part in ("validation", "test"):
        _predict(bench, bench.clicks(f"{part}.libsvm"), "trial", out, settings["normalise"])
        trial[part] = _log_loss(bench.clicks(f"{part}.csv"), np.loadtxt(out))
    return trial


@cache
def _our_training(bench: Bench, layout: str) -> Run:
    options = {**CLICK_FM, "name": layout} | ({"target": TARGET} if layout == "csv" else {})
    for _ in range(2):  # the first run fills the kernel cache
        run = bench.fm("train", bench.clicks(f"train.{layout}"), **options)
    return run


@cache
def _their_training(bench: Bench) -> Run:
    return _fit(bench, bench.clicks("train.libsvm"), "whole", k=16)


def _fit(bench: Bench, data: Path, name: str, reparse: bool = True, **settings: Any) -> Run:
    if reparse:
        _forget_parsed(data)
    given = {"epoch": CLICK_FM["epochs"], "nthread": len(CORES), **settings}
    return _xlearn(train=data, model=bench.home / f"{name}.xlearn", **given)


def _predict(bench: Bench, data: Path, name: str, out: Path, normalise: bool = True) -> Run:
    _forget_parsed(data)
    return _xlearn(test=data, model=bench.home / f"{name}.xlearn", out=out, normalise=normalise)


def _xlearn(**settings: Any) -> Run:
    return timed(peer_command("run_xlearn.py", **settings), {"USER": "bench"})  # it needs a USER


def _forget_parsed(data: Path) -> None:
    """xLearn leaves a parsed copy beside its input, and would read that instead."""
    data.with_name(f"{data.name}.bin").unlink(missing_ok=True)


def _epoch(run: Run) -> float:
    """The median of the last column of xLearn's own table of epochs."""
    return statistics.median(map(float, re.findall(r"%.*\s(\d+\.\d+)$", run.output, re.MULTILINE)))


def _our_loss(model: Predictor, test: Path) -> float:
    return _log_loss(test, model.predict(test))


def _log_loss(labelled: Path, predictions: np.ndarray) -> float:
    clicked = pl.read_csv(labelled, columns=[TARGET])[TARGET].to_numpy() == 1
    likelihood = np.where(clicked, predictions, 1 - predictions)
    return float(-np.log(np.nan_to_num(likelihood).clip(1e-7)).mean())
