"""The default model of each case beside one that keeps its draws, and beside an older release.

The folder is as `benchmarks.accuracy` reads it. A time is that of the whole `fm train` process.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import fm_core
from benchmarks.accuracy import Case, load_cases
from benchmarks.harness import HERE, duration, flags, line, timed
from fm_core.data.csr import row_of_entries
from fm_core.errors import DataWarning
from fm_core.io import chunks
from fm_core.predictor import Predictor

_FEWEST_ROWS = 100


def _train(case: Case, source: Path, home: Path) -> float:
    """The seconds that the checkout `source` takes, once a short run has compiled its kernels."""
    command = [sys.executable, "-P", "-m", "app.cli", "train", str(case.train)]
    command += flags(case.options)
    environment = {"FM_HOME": str(home), "PYTHONPATH": str(source)}
    timed([*command, "--epochs=4", "--name=short"], environment)
    return timed(command, environment).seconds


def coverage(model: Predictor, test: Path) -> list[str]:
    """The share of outcomes inside 90% intervals, for rows without and with an unseen value."""
    if not model.has_intervals or model.encoder.target.task != "regression":
        return ["", ""]
    encoder, inside, is_unseen = model.encoder, [], []
    for data in map(encoder.encode_labelled, chunks(test)):
        low, high = model.interval_encoded(data.rows, 0.9).T
        outcomes = encoder.target.outcomes(data.targets)
        slack = 1e-5 * encoder.target.scale  # Ends are clipped to outcomes, which are float32.
        inside.append((low - slack <= outcomes) & (outcomes <= high + slack))
        fallbacks = np.isin(data.rows.indices, [field.fallback for field in encoder.fields])
        is_unseen.append(np.bincount(row_of_entries(data.rows), fallbacks, len(data)) > 0)
    parts = (np.hstack(inside)[np.hstack(is_unseen) == unseen] for unseen in (False, True))
    return [f"{part.mean():.1%}" if len(part) >= _FEWEST_ROWS else "" for part in parts]


def _measure(case: Case, release: Path | None, home: Path) -> str:
    seconds = _train(case, HERE.parent, home / "ours")
    time = duration(seconds)
    if release:
        time += f", {seconds / _train(case, release, home / 'release'):.2f}x the release"
    model = fm_core.load(path := home / "ours" / "models" / "default" / "1.fm")
    size = f"{path.stat().st_size / 1e6:.1f} MB"
    if not model.parameters.is_compact:
        return line(case.name, "", size, *[""] * 5, time)
    draws = fm_core.train(case.train, **case.options, compact=False)
    ours, theirs = (each.evaluate(case.test)[case.metric] or 0 for each in (model, draws))
    scores = f"{ours:.4g}", f"{theirs:.4g}", f"{ours / theirs - 1:+.2%}"
    rank = str(model.parameters.spec.rank)
    return line(case.name, rank, size, *scores, *coverage(model, case.test), time)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compact", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="CASE", help="or a set; all when omitted")
    parser.add_argument("--release", type=Path, help="a checkout of the release to be timed too")
    given = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)  # test rows hold unseen values
    columns = ["Case", "Rank", "File", "Score", "All the draws", "Change"]
    columns += ["Covered, seen", "Covered, unseen", "Training"]
    print(line(*columns), line(*["---"] * len(columns)), sep="\n")
    for case in load_cases(given.folder):
        if {case.name, case.others.get("set")} & {*given.names} or not given.names:
            with tempfile.TemporaryDirectory() as home:
                print(_measure(case, given.release, Path(home)), flush=True)


if __name__ == "__main__":
    main()
