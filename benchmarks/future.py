"""The default on planted logs, beside hand-made treatments of time, on the next period.

Each log has 90 days to train on and 30 to test on. Every figure is a mean over the seeds.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import polars as pl

import fm_core
from benchmarks import planted
from benchmarks.harness import line

_AT = pl.col("at")
_DAY = (_AT - pl.lit(planted.START.item())).dt.total_days()
_TREATMENTS: dict[str, tuple[Callable[[pl.DataFrame], pl.DataFrame], dict]] = {
    "Dropped": (lambda rows: rows, {}),
    "Weekday and hour": (
        lambda rows: rows.with_columns(w=_AT.dt.strftime("%a"), h=_AT.dt.hour()),
        {},
    ),
    "Linear in the day": (lambda rows: rows.with_columns(n=_DAY), {"numeric_encoding": "linear"}),
    "Last week's level": (
        lambda rows: rows.with_columns(n=pl.format("w{}", (89 - _DAY).clip(0) // 7)),
        {},
    ),
}


def _errors(rows: pl.DataFrame, options: dict) -> list[float]:
    """The default's reported error, and then its and each treatment's error on the next period."""

    def fit(table: pl.DataFrame, extra: dict) -> tuple[float, float]:
        past, future = table.filter(_DAY < 90), table.filter(_DAY >= 90)
        model = fm_core.train(past, target="y", **options, **extra)
        return next(iter(model.report["metrics"].values())), next(
            iter(model.evaluate(future).values())
        )

    by_hand = [fit(made(rows), extra | {"drop": ["at"]})[1] for made, extra in _TREATMENTS.values()]
    return [*fit(rows, {}), *by_hand]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.future", description=__doc__)
    parser.add_argument("courses", nargs="*", default=planted.COURSES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--solver", default="auto")
    parser.add_argument("--epochs", type=int)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    columns = "Course", "Metric", "Reported", "Next period", *_TREATMENTS, "Against the best"
    print(line(*columns), line(*["---"] * len(columns)), sep="\n")
    for course in given.courses:
        for binary, metric in ((True, "Log loss"), (False, "RMSE")):
            logs = (planted.log(course, seed, binary) for seed in range(given.seeds))
            options = {"solver": given.solver, "epochs": given.epochs}
            means = np.mean([_errors(rows, options) for rows in logs], axis=0)
            gap = f"{means[1] / means[2:].min() - 1:+.1%}"
            print(line(course, metric, *(f"{mean:.4f}" for mean in means), gap), flush=True)


if __name__ == "__main__":
    main()
