"""What a text or a vector adds to the cost of a request."""

from collections.abc import Iterator

import numpy as np
import polars as pl

import fm_core
from benchmarks.harness import Bench, line
from benchmarks.servers import our_service, wrk
from fm_core.options import DEFAULT_NAME
from fm_core.storage.registry import Registry

ROWS, TITLE_WORDS, VECTOR_LENGTH = 3000, 20, 64
TURNS = 3
PLAIN = ["user", "item", "price"]
ADDED = {"title": f"a {TITLE_WORDS}-word title", "look": f"a {VECTOR_LENGTH}-number vector"}


def serve_text_and_vectors(bench: Bench) -> Iterator[str]:
    """/predict of one row with a title or a vector, and of one without. The floor is 0.33x."""
    table = _table()
    for name in ("plain", *ADDED):
        rows = table.select(PLAIN if name == "plain" else [*PLAIN, name])
        # Few sweeps train sooner, and give a model of the same form.
        model = fm_core.train(rows.with_columns(table["y"]), target="y", model="fm", epochs=60)
        Registry(bench.home / name).publish(model, DEFAULT_NAME)
        rows.select(features=pl.struct(pl.all())).write_ndjson(bench.home / f"{name}.jsonl")
    for name, added in ADDED.items():
        with our_service(bench.home / name) as rich, our_service(bench.home / "plain") as plain:
            _, *turns = (  # They take turns, and the first warms up.
                [
                    wrk(server, "/predict", bench.home / f"{bodies}.jsonl", seconds)
                    for server, bodies in ((rich, name), (plain, "plain"))
                ]
                for seconds in (1, *[bench.load_seconds] * TURNS)
            )
        if any(load.failed for turn in turns for load in turn):
            raise RuntimeError(f"Requests with {added}, or without, failed.")
        ours, base = np.median([[load.rate for load in turn] for turn in turns], axis=0)
        cells = f"{ours:,.0f}/s", f"without: {base:,.0f}/s", f"{ours / base:.2f}x"
        yield line(f"/predict, 1 row with {added}", *cells)


def _table() -> pl.DataFrame:
    random = np.random.default_rng(0)
    user, item = random.integers(100, size=(2, ROWS))
    words = random.zipf(1.2, (ROWS, TITLE_WORDS)) % 20_000
    look = random.normal(size=(ROWS, VECTOR_LENGTH))
    signal = np.sin(user) * np.cos(item) + look[:, 0] + (words == 9).any(axis=1)
    columns = {
        "user": [f"u{number}" for number in user],
        "item": [f"i{number}" for number in item],
        "price": random.lognormal(3, 1, ROWS).round(2),
        "title": [" ".join(f"Word{number}" for number in title) for title in words],
        "look": look,
        "y": signal > random.logistic(size=ROWS),
    }
    return pl.DataFrame(columns)
