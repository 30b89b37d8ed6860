"""Every other feature, on a small input and on ten times as much. Growth should stay near 10x."""

import gzip
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import fm_core
from benchmarks.harness import Bench, duration, line, seconds_of
from benchmarks.servers import Server, our_service, train_over_http
from fm_core.models import ModelSpec
from fm_core.options import DEFAULT_NAME
from fm_core.sklearn import FMClassifier, FMRegressor
from fm_core.storage.registry import Registry

SMALL_SHARE = 0.005  # 10,000 of 2M rows
REQUEST_SHARE = 0.01  # of a table's rows
SHAPE = {"target": "spend", "multi": ["tags"]}
QUICK = {"model": "fm", "solver": "adagrad", "rank": 8, "epochs": 3}

Actions = dict[str, Callable[[], object]]


def features(bench: Bench) -> Iterator[str]:
    """Each model, solver, field type, format and route, at two sizes. Prints its own table."""
    rows = int(bench.rows * SMALL_SHARE)
    tables = [_table(rows), _table(10 * rows)]
    home = bench.home / "features"
    Registry(home).publish(
        fm_core.train(tables[1], **SHAPE, solver="gibbs", epochs=20), DEFAULT_NAME
    )
    yield f"\n| Feature | {rows:,} rows | {10 * rows:,} rows | Growth |\n|---|---|---|---|"
    with our_service(home, pinned=False) as server:
        small, large = (
            _training(table) | _files(table, home) | _python(table) | _http(table, server)
            for table in tables
        )
        for name in small:
            small[name]()  # compiles or loads its kernels
            before, after = seconds_of(small[name]), seconds_of(large[name])
            yield line(name, duration(before), duration(after), f"{after / before:.1f}x")


def _table(rows: int) -> pl.DataFrame:
    """Purchases with every type of field. The number of users and items grows with the rows."""
    random = np.random.default_rng(0)
    user, item = random.integers(rows // 20, size=rows), random.integers(rows // 50, size=rows)
    price, tags = random.lognormal(3, 1, rows), random.integers(30, size=(2, rows))
    return pl.DataFrame(
        {
            "user": [f"u{number}" for number in user],
            "item": [f"i{number}" for number in item],
            "price": price.round(2),
            "tags": [f"t{first}|t{second}" for first, second in tags.T],
            "day": (np.datetime64("2024-01-01") + random.integers(365, size=rows)).astype(str),
            "spend": np.sin(user) * np.cos(item) + np.log(price) + random.normal(0, 0.3, rows),
        }
    )


def _training(table: pl.DataFrame) -> Actions:
    actions: Actions = {"Train on defaults": partial(fm_core.train, table, **SHAPE)}
    for model, spec in ModelSpec.by_name.items():
        for solver in spec.solvers:
            steps = {} if solver == "closed_form" else {"epochs": 10}
            options = {**SHAPE, **steps, "model": model, "solver": solver, "validation": 0}
            actions[f"Train {model} by {solver}"] = partial(fm_core.train, table, **options)
    for kind, field in {"numeric": "price", "multi-valued": "tags", "date": "day"}.items():
        options = {**QUICK, "target": "spend", "multi": ["tags"] if field == "tags" else []}
        columns = table.select("user", field, "spend")
        actions[f"Train with a {kind} field"] = partial(fm_core.train, columns, **options)
    pairs = table.select("user", "item")
    actions["Train a ranking"] = partial(fm_core.train, pairs, task="ranking", item_field="item")
    return actions


def _files(table: pl.DataFrame, folder: Path) -> Actions:
    writers: dict[str, Callable[[Path], object]] = {
        "csv": table.write_csv,
        "csv.gz": lambda path: path.write_bytes(gzip.compress(table.write_csv().encode(), 1)),
        "jsonl": table.write_ndjson,
        "parquet": table.write_parquet,
        "xlsx": table.write_excel,
    }
    actions: Actions = {}
    for suffix, write in writers.items():
        write(path := folder / f"{len(table)}.{suffix}")
        actions[f"Train from .{suffix}"] = partial(fm_core.train, path, **SHAPE, **QUICK)
    return actions


def _python(table: pl.DataFrame) -> Actions:
    online = fm_core.train(table, **SHAPE, **QUICK)
    gibbs = fm_core.train(table, **SHAPE, solver="gibbs", epochs=20)
    columns, spend = table.select("user", "item", "price"), table["spend"].to_numpy()
    return {
        "Train from dicts": partial(fm_core.train, table.to_dicts(), **SHAPE, **QUICK),
        "Evaluate": partial(online.evaluate, table),
        "Explain": partial(online.explain, table),
        "Intervals": partial(gibbs.interval, table, 0.9),
        "Update an AdaGrad model": partial(fm_core.update, online, table),
        "Update a Gibbs model": partial(fm_core.update, gibbs, table),
        "FMRegressor": lambda: FMRegressor(**QUICK).fit(columns, spend).predict(columns),
        "FMClassifier": lambda: FMClassifier(**QUICK).fit(columns, spend > 3).predict(columns),
    }


def _http(table: pl.DataFrame, server: Server) -> Actions:
    def post(route: str, body: dict[str, Any]) -> Callable[[], object]:
        request = {"content": json.dumps(body), "headers": {"Content-Type": "application/json"}}
        return lambda: server.client.post(route, **request).raise_for_status()

    options = {**SHAPE, **QUICK, "name": "sent"}
    upload = {"files": {"file": ("rows.csv", table.write_csv())}}
    batch = table.drop("spend").head(max(1, int(len(table) * REQUEST_SHARE)))
    tensors = [
        {
            "name": column.name,
            "shape": [len(column)],
            "datatype": "FP64" if column.dtype.is_numeric() else "BYTES",
            "data": column.to_list(),
        }
        for column in batch
    ]
    ranked = {"context": {"user": "u0"}, "candidates": batch.drop("user").to_dicts()}
    train = partial(train_over_http, server)
    return {
        "/train, upload": partial(train, data={"options": json.dumps(options)}, **upload),
        "/train, JSON rows": partial(train, json={**options, "rows": table.to_dicts()}),
        "/predict, 1% of the rows": post("/predict", {"instances": batch.to_dicts()}),
        "/explain, 1% of the rows": post("/explain", {"instances": batch.to_dicts()}),
        "/rank, 1% of the rows": post("/rank", ranked),
        "V2 infer, 1% of the rows": post(f"/v2/models/{DEFAULT_NAME}/infer", {"inputs": tensors}),
    }
