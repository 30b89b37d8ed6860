"""A run of updates beside a retrain on all the rows, in error on later rows and in time.

The flights are the training file of the case flights-july. Its first 60 days make the base, each of
the next 14 is an update, and the rest are the test rows.
"""

import argparse
import statistics
import warnings
from pathlib import Path

import polars as pl

import fm_core
from benchmarks import planted
from benchmarks.harness import duration, line

Run = tuple[str, pl.DataFrame, list[pl.DataFrame], pl.DataFrame]
"""The target, the base's rows, each update's rows, and the test rows."""


def _ratings() -> Run:
    batches = [planted.ratings(40, seed) for seed in range(1, 51)]
    return "y", planted.ratings(8000, 0), batches, planted.ratings(10_000, 99)


def _flights(folder: Path) -> Run:
    rows = pl.read_csv(folder / "flights-july" / "train.csv.gz")
    by_day = rows.with_columns(day=pl.col("scheduled").str.head(10))
    days = by_day.partition_by("day", include_key=False)
    return "late", pl.concat(days[:60]), days[60:74], pl.concat(days[74:])


def _compare(name: str, run: Run, solver: str) -> str:
    target, first, batches, test = run
    model = base = fm_core.train(first, target=target, solver=solver)
    fm_core.update(base, batches[0])  # This loads the kernels, as the base did for the retrain.
    seconds = []
    for batch in batches:
        model = fm_core.update(model, batch)
        seconds.append(model.report["seconds"])
    retrained = fm_core.train(pl.concat([first, *batches]), target=target, solver=solver)
    errors = [next(iter(each.evaluate(test).values())) for each in (base, model, retrained)]
    whole = retrained.report["seconds"]
    shares = f"{statistics.median(seconds) / whole:.0%}, at most {max(seconds) / whole:.0%}"
    gap = f"{errors[1] / errors[2] - 1:+.1%}"
    return line(name, solver, *(f"{error:.4f}" for error in errors), gap, duration(whole), shares)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.updating", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="of cases, for the flights")
    parser.add_argument("--solvers", nargs="+", default=["gibbs", "adagrad"])
    given = parser.parse_args()
    warnings.simplefilter("ignore")  # Test rows hold unseen values.
    runs = {"Planted ratings, 50 updates of 40 rows": _ratings()}
    if given.folder:
        runs["Flights, 14 daily updates"] = _flights(given.folder)
    columns = (
        "Data",
        "Solver",
        "Base",
        "Updated",
        "Retrained",
        "Gap",
        "A retrain takes",
        "An update's share",
    )
    print(line(*columns), line(*["---"] * len(columns)), sep="\n")
    for name, run in runs.items():
        for solver in given.solvers:
            print(_compare(name, run, solver), flush=True)


if __name__ == "__main__":
    main()
