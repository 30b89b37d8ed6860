"""Fill Numba's cache, so that no first request or job waits for the compiler.

Run `python -m fm_core.precompile` where the package is installed. A kernel is compiled for each
model, update rule and layout of rows that it meets, so this trains and serves a tiny model of each.
"""

import tempfile
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import fm_core
from fm_core.errors import DataWarning
from fm_core.options import SOLVERS_OF
from fm_core.predictor import Predictor
from fm_core.writing import write_predictions

ROWS = 300


def tables() -> Iterator[pl.DataFrame]:
    """Rows whose values are all 1, which have their own kernels, then every type of field."""
    random = np.random.default_rng(0)
    user, item = random.integers(10, size=(2, ROWS))
    plain = pl.DataFrame({"user": user, "item": item}).select(
        user=pl.format("u{}", "user"), item=pl.format("i{}", "item")
    )
    yield plain
    yield plain.with_columns(
        price=random.random(ROWS),
        day=(np.datetime64("2024-01-01") + random.integers(365, size=ROWS)).astype(str),
        tags=pl.concat_list("user", "item"),
    )


def fits() -> Iterator[dict[str, Any]]:
    yield {}
    for model, solvers in SOLVERS_OF.items():
        for solver in solvers:
            yield {"model": model, "solver": solver, "epochs": 2}
    for solver, rank in product(("adagrad", "gibbs"), (8, 16, 32)):
        yield {"model": "fm", "solver": solver, "rank": rank, "epochs": 2}


def serve(model: Predictor, data: Path) -> Predictor:
    """Use a model as the service does: loaded from its file, with read-only arrays."""
    model.save(path := data.with_name("model.fm"))
    stored = fm_core.load(path)
    stored.warm()
    row = stored.encoder.example()
    stored.explain(row)
    stored.rank(row, [{"item": row["item"]}])
    if stored.catalogue:
        stored.rank({"user": row["user"]})
    if stored.has_intervals:
        stored.interval(row)
    write_predictions(stored, data, data.with_name("predictions.csv"))
    return stored


def main() -> None:
    warnings.simplefilter("ignore", DataWarning)
    outcomes = np.random.default_rng(1).normal(size=ROWS)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "rows.parquet")
        for table in tables():
            for target, options in product((outcomes, outcomes > 0), fits()):
                table.with_columns(y=target).write_parquet(data)
                model = fm_core.train(data, target="y", item_field="item", **options)
                fm_core.update(serve(model, data), data)
            serve(fm_core.train(data, task="ranking", item_field="item", drop=["y"]), data)


if __name__ == "__main__":
    main()
