"""Interval coverage, and an update beside a full retrain, on a MovieLens case.

The update starts from the earliest 80% of the training rows by `timestamp`.
"""

import argparse
import warnings
from pathlib import Path

import polars as pl

import fm_core
from benchmarks.accuracy import load_cases
from benchmarks.harness import duration, line
from fm_core.errors import DataWarning


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.updating", description=__doc__)
    parser.add_argument("folder", type=Path, help="of cases, as benchmarks.accuracy reads")
    parser.add_argument("names", nargs="+", metavar="CASE")
    given = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)  # test rows hold unseen values
    columns = "Case", "90% intervals cover", "Earliest 80%", "Updated", "Retrained", "Time"
    print(line(*columns), line(*["---"] * len(columns)), sep="\n")
    for case in (case for case in load_cases(given.folder) if case.name in given.names):
        rows = pl.read_csv(case.train, infer_schema=False).sort(pl.col("timestamp").cast(int))
        early, late = rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :]
        base = fm_core.train(early, **case.options)
        updated, retrained = fm_core.update(base, late), fm_core.train(rows, **case.options)
        outcomes = pl.read_csv(case.test, columns=[case.options["target"]]).to_numpy().ravel()
        low, high = retrained.interval(case.test, 0.9).T
        covered = ((low <= outcomes) & (outcomes <= high)).mean()
        errors = [
            f"{model.evaluate(case.test)['rmse']:.4f}" for model in (base, updated, retrained)
        ]
        times = " against ".join(duration(m.report["seconds"]) for m in (updated, retrained))
        print(line(case.name, f"{covered:.1%}", *errors, times), flush=True)


if __name__ == "__main__":
    main()
