"""Fit myFM on a CSV, with one prior group a field, and print the median seconds of a sweep."""

import json
import sys
import time
from typing import Any

import myfm
import numpy as np
import polars as pl
from scipy import sparse

BINS = 16


def one_hot(column: pl.Series, options: dict[str, Any]) -> sparse.csr_matrix:
    """A feature for each value. Undeclared numbers are binned, unless they are named as ids."""
    cells = column.to_frame("value").with_row_index()
    numbers = column.cast(pl.Float64, strict=False)
    categorical = column.name in options.get("categorical", []) or column.name.endswith("_id")
    if column.name in options.get("multi", []):
        cells = cells.with_columns(pl.col("value").str.split("|")).explode("value")
    elif not categorical and numbers.null_count() == column.null_count():
        cells = cells.with_columns(value=numbers.rank("min") * BINS // len(column))
    features = cells["value"].cast(pl.String).fill_null("").rank("dense") - 1
    return sparse.csr_matrix(
        (np.ones(len(cells)), (cells["index"].to_numpy(), features.to_numpy()))
    )


def main(
    train: str, options: dict[str, Any], rank: int, sweeps: int, blocks: list[list[str]]
) -> None:
    table = pl.read_csv(train, infer_schema=False).drop(options.get("drop", []))
    target = table.drop_in_place(options["target"])
    binary = target.n_unique() == 2
    labels = target == options.get("positive", target.max()) if binary else target.cast(pl.Float64)

    names = [name for block in blocks for name in block] or table.columns
    fields = {name: one_hot(table[name], options) for name in names}
    relations = []
    for block in blocks:  # the first field of a block decides the others
        _, firsts, row_of = np.unique(fields[block[0]].indices, True, True)
        distinct = sparse.hstack([fields[name][firsts] for name in block], format="csr")
        relations.append(myfm.RelationBlock(row_of, distinct))

    marks = []

    def note(*_: object) -> tuple[bool, None]:
        marks.append(time.perf_counter())
        return False, None

    (myfm.MyFMClassifier if binary else myfm.MyFMRegressor)(rank).fit(
        None if blocks else sparse.hstack(list(fields.values()), format="csr"),
        labels.to_numpy(),
        X_rel=relations,
        n_iter=sweeps,
        group_shapes=[field.shape[1] for field in fields.values()],
        callback=note,
    )
    print(np.median(np.diff(marks)))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
