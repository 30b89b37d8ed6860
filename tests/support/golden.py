"""Predictions of every model and solver for fixed seeds, which lock training's behaviour.

After a change that is meant to alter them, run `python tests/support/golden.py` and commit.
"""

import json
import warnings

import polars as pl
from locations import FIXTURES
from planted import shop

import fm_core

RECORDED = FIXTURES / "golden.json"
ONLINE = ("sgd", "adagrad", "ftrl")
SWEEPS = ("gibbs", "als", "gd")
SOLVERS = {
    "linear": (*ONLINE, *SWEEPS, "closed_form"),
    "poly2": (*ONLINE, *SWEEPS, "closed_form"),
    "fm": (*ONLINE, *SWEEPS),
    "ffm": ONLINE,
    "fwfm": ONLINE,
}
CASES = [
    f"{task}-{model}-{solver}"
    for task in ("regression", "binary")
    for model, solvers in SOLVERS.items()
    for solver in solvers
    if (task, solver) != ("binary", "closed_form")
] + [f"ranking-fm-{solver}" for solver in ONLINE]


def rows(count, seed, task):
    """With a field of each type."""
    day = pl.date(2024, 1, 1) + pl.duration(days=pl.int_range(pl.len()) % 50)
    tags = pl.format("{}|{}", pl.col("user").str.tail(1), pl.col("item").str.tail(1))
    return shop(count, seed, binary=task == "binary").with_columns(day=day, tags=tags)


def predictions(case):
    """Few epochs and no search, so that another processor's rounding cannot grow."""
    task, model, solver = case.split("-")
    options = {"task": task, "model": model, "solver": solver, "validation": 0, "threads": 1}
    options |= {"epochs": None if solver == "closed_form" else 6, "seed": 3}
    options |= {"item_field": "item", "drop": ["y"]} if task == "ranking" else {"target": "y"}
    with warnings.catch_warnings(action="ignore"):
        trained = fm_core.train(rows(400, 0, task), **options)
        return trained.predict(rows(6, 1, task)).tolist()


if __name__ == "__main__":
    lines = [
        f'"{case}": {json.dumps([round(value, 6) for value in predictions(case)])}'
        for case in CASES
    ]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
