"""Ranking a catalogue, and training on positive pairs, beside LightFM. Prints a Markdown table."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import polars as pl

import fm_core
from benchmarks.harness import CORES, HEADER, WORK, line, peer_command, race, timed
from benchmarks.peers.timing import seconds_each
from benchmarks.servers import our_service
from fm_core.predictor import Predictor
from fm_core.storage.registry import Registry

USERS, ITEMS, TOP, BATCH = 1000, 100_000, 10, 1000
SEEDS = range(5)
RANKING: dict[str, Any] = {"task": "ranking", "item_field": "item_id", "categorical": ["user_id"]}


def lightfm(job: str, **settings: Any) -> Any:
    return json.loads(timed(peer_command("run_lightfm.py", job=job, **settings)).output)


def rank_catalogue(work: Path) -> Iterator[str]:
    """The best 10 of 100,000 items: against LightFM in Python, and against /predict over HTTP."""
    random, rows = np.random.default_rng(0), 3 * ITEMS
    log = pl.DataFrame(
        {"user_id": random.integers(USERS, size=rows), "item_id": np.arange(rows) % ITEMS}
    )
    tastes, traits = random.normal(size=(USERS, 2)), random.normal(1, 1, size=(ITEMS, 2))
    liking = (tastes[log["user_id"]] * traits[log["item_id"]]).sum(axis=1)
    rated = log.with_columns(rating=liking + random.normal(size=rows))
    brief = RANKING | {"epochs": 1, "validation": 0}
    for name, data, options in (
        ("rank 16", log, brief | {"rank": 16}),
        ("rank 64", log, brief | {"rank": 64}),
        ("default model of ratings", rated, RANKING | {"task": "regression", "target": "rating"}),
    ):
        model = fm_core.train(data, **options)
        ours = seconds_each(model.rank, [{"user_id": user} for user in range(USERS)])
        theirs = lightfm("rank", users=USERS, items=ITEMS, rank=options.get("rank", 16))
        yield race(f"Best {TOP} of {ITEMS:,} items, {name}", ours, "LightFM", theirs)
        ours, theirs = _rank_and_predict(model, work)
        yield race(f"`/rank` of those items, {name}", ours, "`/predict` of the joined rows", theirs)


def _rank_and_predict(model: Predictor, home: Path) -> tuple[float, float]:
    Registry(home).publish(model, "default")
    joined = [{"user_id": 0, "item_id": item} for item in range(ITEMS)]
    batches = [json.dumps({"instances": joined[at : at + BATCH]}) for at in range(0, ITEMS, BATCH)]
    with our_service(home) as server:

        def post(route: str, body: str) -> Any:
            headers = {"content-type": "application/json"}
            return (
                server.client.post(route, content=body, headers=headers).raise_for_status().json()
            )

        def predict_all(bodies: list[str]) -> np.ndarray:
            return np.concatenate([post("/predict", body)["predictions"] for body in bodies])

        def rank(user: int) -> list[int]:
            results = post("/rank", json.dumps({"context": {"user_id": user}}))["results"]
            return [result["item"] for result in results]

        if rank(0) != np.argsort(-predict_all(batches), kind="stable")[:TOP].tolist():
            raise RuntimeError("/rank and /predict disagree.")
        return seconds_each(rank, range(USERS)), seconds_each(predict_all, [batches])


def train_pairs(folder: Path, work: Path) -> Iterator[str]:
    """Our defaults, with their own search, against one fit of LightFM's best settings."""
    train, test = (
        pl.read_csv(folder / f"{name}.csv.gz", columns=["user_id", "item_id"])
        for name in ("train", "test")
    )
    np.save(pairs := work / "pairs.npy", train.to_numpy())
    seen, wanted = (dict(rows.group_by("user_id").agg("item_id").rows()) for rows in (train, test))

    def precision(leaders: Mapping[int, list[int]] | Sequence[list[int]]) -> float:
        return mean(len({*leaders[user]} & {*items}) / TOP for user, items in wanted.items())

    def our_run(seed: int) -> tuple[float, float]:
        start = time.perf_counter()
        model = fm_core.train(train, **RANKING, seed=seed)
        seconds = time.perf_counter() - start
        ranked = {user: model.rank({"user_id": user}, exclude=seen[user]) for user in wanted}
        return seconds, precision({user: [r["item"] for r in ranked[user]] for user in wanted})

    settings = lightfm("tune", train=pairs)
    peer = f"LightFM WARP ({', '.join(f'{name} {value}' for name, value in settings.items())})"
    our_run(0)  # loads the kernels
    our_times, our_marks = zip(*map(our_run, SEEDS), strict=True)
    for threads in sorted({1, len(CORES)}):
        runs = [lightfm("fit", train=pairs, threads=threads, seed=s, **settings) for s in SEEDS]
        ours, theirs = mean(our_marks), mean(precision(run["leaders"]) for run in runs)
        path = f"Precision at {TOP}, mean of {len(SEEDS)} seeds"
        name = f"{peer}, threads {threads}"
        yield line(path, f"{ours:.4f}", f"{name}: {theirs:.4f}", f"{ours / theirs:.2f}x")
        seconds = median(run["seconds"] for run in runs)
        yield race("Training on those pairs", median(our_times), name, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranking", description=__doc__)
    parser.add_argument(
        "movielens",
        nargs="?",
        type=Path,
        help="a folder with train.csv.gz and test.csv.gz, which hold user_id and item_id",
    )
    folder = parser.parse_args().movielens
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as work:
        print(HEADER)
        for result in rank_catalogue(Path(work)):
            print(result, flush=True)
        for result in train_pairs(folder, Path(work)) if folder else ():
            print(result, flush=True)


if __name__ == "__main__":
    main()
