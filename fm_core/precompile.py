"""Fill Numba's cache, so that no first request or job waits for the compiler.

Run `python -m fm_core.precompile` where the package is installed. A kernel is compiled for each
model, loss, optimizer and layout of rows that it meets, so this trains and serves a tiny model of
each combination.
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
from fm_core.encoding.rows.from_json import json_encoder_of
from fm_core.encoding.rows.json_texts import JSONLimits
from fm_core.errors import BaselineWarning, DataWarning
from fm_core.io.prediction_writer import write_predictions
from fm_core.models import ModelSpec
from fm_core.predictor import Predictor
from fm_core.solver_names import ONLINE_SOLVERS

_ROWS = 300
_RELATED_ROWS = 5000
_THREADED_ROWS = 250_000  # With this many, threads share an epoch and average their weights.


def _purchases(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    user, item, day = random.integers(10, size=(3, rows))
    price = random.random(rows)
    columns = {"user": user, "item": item, "day": day, "price": price, "y": price + user * item % 3}
    return pl.DataFrame(columns).with_columns(
        user=pl.format("u{}", "user"),
        item=pl.format('i, "{}"', "item"),  # Quoted cells have their own kernel.
        day=pl.format("2024-01-1{}", "day"),
        tags=pl.format("u{}|i{}", "user", "item"),
        title=pl.format("a fine item {} for day {}", "item", "day"),
    )


def _fits(binary: bool) -> Iterator[dict[str, Any]]:
    yield {}
    yield {"compact": False, "epochs": 20}
    for model, spec in ModelSpec.by_name.items():
        for solver in spec.solvers:
            rate = 1e-4 if solver in ONLINE_SOLVERS else None  # A search would only take longer.
            if not (binary and solver == "closed_form"):
                yield {"model": model, "solver": solver, "epochs": 2, "learning_rate": rate}
    for method, rank in product(("adagrad", "gibbs"), (8, 32)):
        yield {"model": "fm", "solver": method, "rank": rank, "epochs": 2}


def _serve(model: Predictor, data: Path) -> Predictor:
    """Use a model as the service does: loaded from its file, with read-only arrays."""
    model.save(path := data.with_name("model.fm"))
    stored = fm_core.load(path)
    stored.warm()
    json_encoder_of(stored.encoder, JSONLimits(max_length=100, max_items=100, max_listed=100))
    write_predictions(stored, data, data.with_name("predictions.csv"))
    row = stored.encoder.example()
    if stored.has_intervals:
        stored.interval(row)
    if stored.catalogue:
        stored.explain(row)
        stored.rank(row, [{"item": row["item"]}])
        stored.rank({"user": row["user"]})
    return stored


def _named_columns(data: Path) -> None:
    table = _purchases(_ROWS)
    # Rows whose values are all 1, then rows with numbers, then rows of every type of field.
    for extra in ([], ["price"], ["price", "day", "tags", "title"]):
        shape = {"item_field": "item", "multi": ["tags"] if "tags" in extra else []}
        shape["text"] = ["title"] if "title" in extra else []
        for binary in (False, True):
            target = pl.col("y") > 1 if binary else pl.col("y") - 1
            table.select("user", "item", *extra, target).write_csv(data)
            for options in _fits(binary):
                model = _serve(fm_core.train(data, target="y", **shape, **options), data)
                if options.get("solver") not in ("gd", "closed_form"):  # These keep no state.
                    fm_core.update(model, data)
        _serve(fm_core.train(data, task="ranking", drop=["y"], validation=0.2, **shape), data)
    _purchases(_THREADED_ROWS).select("user", "item", "y").write_csv(data)
    fm_core.train(data, target="y", solver="adagrad", epochs=1, threads=2, validation=0)


def _relations(data: Path) -> None:
    """Fields that follow from an id have kernels of their own."""
    sides = {f"side_{at}": pl.format("{}_{}", "user", pl.lit(at)) for at in range(10)}
    for extra in ([], ["price"]):
        _purchases(_RELATED_ROWS).select(
            "user", "item", *extra, pl.col("y") > 1, **sides
        ).write_csv(data)
        fm_core.update(fm_core.train(data, target="y", epochs=20), data)


def _numbered_features(data: Path) -> None:
    for field, value in product(("", "0:"), (1, 0.5)):
        lines = [f"{n % 2} {field}{n % 7}:1 {field}{7 + n % 5}:{value}\n" for n in range(_ROWS)]
        data.write_text("".join(lines))
        for solver in ("auto", "adagrad"):
            _serve(fm_core.train(data, solver=solver), data)


def main() -> None:
    warnings.simplefilter("ignore", DataWarning)
    warnings.simplefilter("ignore", BaselineWarning)
    with tempfile.TemporaryDirectory() as folder:
        _named_columns(Path(folder, "rows.csv"))
        _relations(Path(folder, "rows.csv"))
        _numbered_features(Path(folder, "rows.txt"))


if __name__ == "__main__":
    main()
