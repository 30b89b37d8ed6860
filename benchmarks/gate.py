"""How often `promote=if_better` promotes clearly worse and clearly better models."""

import argparse
import warnings
from collections import Counter

import polars as pl

import fm_core
from benchmarks import planted
from benchmarks.harness import line
from fm_core.options import Options
from fm_core.training import run

_Y = pl.col("y")


def _trial(seed: int, options: dict) -> dict[str, bool]:
    """Champions learn 3,000 rows. Odd seeds have a timestamp, and even ones only two ids."""
    rows = planted.log("none", seed, binary=True, days=40, rows_a_day=150)
    rows = rows if seed % 2 else rows.drop("at")
    old, new = rows[:3000], rows[3000:]
    champion = fm_core.train(old, target="y", **options)
    starved = fm_core.train(old[:150], target="y", open=["user_id", "item_id"], **options)

    def retrained(rival: fm_core.predictor.Predictor, table: pl.DataFrame, **more: object) -> bool:
        given = Options(target="y", **options, **more)
        return run(table, given, champion=rival).report["challenge"]["better"]

    def updated(base: fm_core.predictor.Predictor, table: pl.DataFrame) -> bool:
        given = Options(threads=options["threads"])
        return run(table, given, base=base, champion=base).report["challenge"]["better"]

    return {
        "Worse: a dropped field": retrained(champion, new, drop=["user_id"]),
        "Worse: retrained on flipped labels": retrained(champion, new.with_columns(y=1 - _Y)),
        "Worse: updated on 700 flipped labels": updated(champion, new[:700].with_columns(y=1 - _Y)),
        "Worse: updated on 700 zeros": updated(champion, new[:700].with_columns(y=0)),
        "Better: retrained on 20 times the rows": retrained(
            starved, old, open=["user_id", "item_id"]
        ),
        "Better: updated with 20 times the rows": updated(starved, new),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gate", description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--solver", default="auto")
    parser.add_argument("--epochs", type=int)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    options, promoted = (
        {"solver": given.solver, "epochs": given.epochs, "threads": 1},
        Counter[str](),
    )
    for seed in range(given.trials):
        promoted.update({name: int(won) for name, won in _trial(seed, options).items()})
    print(line("New version", f"Promoted, of {given.trials}"), line("---", "---"), sep="\n")
    for name, count in promoted.items():
        print(line(name, str(count)))


if __name__ == "__main__":
    main()
