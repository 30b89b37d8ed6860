"""What the benchmarks share: work files, timers and the lines of the result table."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.clicks import TARGET, ClickLog
from fm_core import training
from fm_core.options import parse_options
from fm_core.predictor import Predictor
from fm_core.progress import Progress

HERE = Path(__file__).parent
WORK = Path(os.environ.get("FM_BENCH_DIR", HERE / ".work")).absolute()
PEERS = Path(os.environ.get("FM_BENCH_PEERS", WORK / "peers")).absolute()
FM = Path(sys.executable).with_name("fm")
CORES = sorted(os.sched_getaffinity(0))
HEADER = "| Path | Ours | Peer | Ratio |\n|---|---|---|---|"

# The fit that every comparison with xLearn on the click log makes.
CLICK_FM = {"model": "fm", "solver": "adagrad", "rank": 16, "epochs": 3, "validation": 0}

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Bench:
    """One run's inputs. Every other size is a fixed share of `rows`."""

    rows: int
    load_seconds: int
    home: Path
    movielens: Path | None
    cases: Path | None

    def clicks(self, name: str, rows: int | None = None) -> Path:
        """A file of the click log, such as train.csv or test.libsvm."""
        rows = rows or self.rows
        path = WORK / f"clicks-{rows}" / name
        return path if path.exists() else ClickLog(rows).write(path.parent, *name.split("."))

    def fm(self, *arguments: str | Path, **options: Any) -> "Run":
        """Time the `fm` command on this run's models."""
        return timed([FM, *arguments, *flags(options)], {"FM_HOME": str(self.home)})


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def timed(command: Command, environment: Mapping[str, str] | None = None) -> Run:
    """Time a whole process."""
    done = subprocess.run(
        [sys.executable, "-S", HERE / "stopwatch.py", *command],
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    seconds, peak_bytes = figures.split()
    return Run(float(seconds), int(peak_bytes), output)


def peer_command(script: str, **settings: Any) -> list[str | Path]:
    """A script in peers/, under the peers' Python, with its settings as one JSON argument."""
    return [PEERS / "bin/python", HERE / "peers" / script, json.dumps(settings, default=str)]


def flags(options: Mapping[str, Any]) -> list[str]:
    """Training options as the command line takes them."""
    return [
        f"--{name.replace('_', '-')}={','.join(value) if isinstance(value, list) else value}"
        for name, value in options.items()
    ]


def time_epochs(source: Path, **options: Any) -> tuple[float, Predictor]:
    """Train, and return the median seconds of an epoch or sweep, and the model."""
    marks: list[tuple[int, float]] = []

    def note(progress: Progress) -> None:
        if progress.stage == "fitting":
            marks.append((progress.done, time.perf_counter()))

    model = training.run(source, parse_options({"target": TARGET, **options}), progress=note)
    return statistics.median(
        (end - start) / (after - before)
        for (before, start), (after, end) in pairwise(marks)
        if after > before
    ), model


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def race(path: str, ours: float, peer: str, theirs: float) -> str:
    """A table line for two times. A ratio above 1 means that we are faster."""
    return line(path, duration(ours), f"{peer}: {duration(theirs)}", f"{theirs / ours:.2f}x")
