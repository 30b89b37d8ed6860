"""The HTTP service on one core, beside mosec and a textbook FastAPI app round a NumPy FM."""

import json
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import psutil

import fm_core
from benchmarks.accuracy import load_cases
from benchmarks.clicks import TARGET
from benchmarks.harness import (
    CLICK_FM,
    Bench,
    duration,
    line,
    megabytes,
    peer_command,
    race,
    seconds_of,
)
from benchmarks.peers.numpy_fm import NumpyFM
from benchmarks.servers import (
    CONNECTIONS,
    Load,
    Server,
    in_two_writes,
    our_service,
    running,
    train_over_http,
    wrk,
)
from fm_core.options import DEFAULT_NAME
from fm_core.storage.registry import Registry

SMALL_SHARE = 0.005  # 10,000 of 2M rows
BODIES = {1: 20_000, 100: 2000}  # how many different bodies rotate, by rows a request
MOSEC_BATCHES = (1, CONNECTIONS // 2, CONNECTIONS)
STARTS = RUNS = 3
HOURS_A_WEEK = 168

Client = Callable[[Server, str, Path, int], Load]


class Deployment(NamedTuple):
    """One model, stored for our service, and one of the same size for the peers.

    `kinds` names the fields of lists and of dates. It is None if the rows hold only seen texts.
    """

    home: Path
    rows: pl.DataFrame
    description: str
    kinds: dict[str, list[str]] | None = None

    def bodies(self, size: int) -> Path:
        rows = self.rows.head(min(BODIES[size], len(self.rows) // size) * size)
        if size == 1:
            bodies = rows.select(features=pl.struct(pl.all()))
        else:
            batch = pl.int_range(pl.len()) // size
            bodies = rows.group_by(batch).agg(instances=pl.struct(rows.columns)).select("instances")
        if self.kinds:
            bodies = bodies.with_columns(unknown=pl.lit("fallback"))
        bodies.write_ndjson(path := self.home / f"bodies-{size}.jsonl")
        return path

    def peer(self, script: str, **settings: Any) -> AbstractContextManager[Server]:
        body = {"features": self.rows.row(0, named=True)}
        return running(
            lambda port: peer_command(script, model=self.home, port=port, **settings),
            lambda client: client.post("/predict", json=body),
        )


@cache
def _deploy(bench: Bench, small: bool) -> Deployment:
    train = bench.clicks("train.csv", int(bench.rows * SMALL_SHARE) if small else None)
    model = fm_core.train(train, target=TARGET, **({} if small else CLICK_FM))
    home = bench.home / ("small" if small else "large")
    Registry(home).publish(model, DEFAULT_NAME)
    rows = pl.read_csv(train, infer_schema=False).drop(TARGET)
    vocabularies = {column.name: column.unique().to_list() for column in rows}
    NumpyFM.save(home, vocabularies, CLICK_FM["rank"])
    values, chosen = sum(map(len, vocabularies.values())), model.report["chosen"]
    description = f"{values:,} values, {chosen['model']} by {chosen['solver']}"
    return Deployment(home, rows.head(200_000), description)


@cache
def _deploy_case(bench: Bench, name: str) -> Deployment:
    """The default model of a case, with its test rows as a client would type them."""
    assert bench.cases
    [case] = [case for case in load_cases(bench.cases) if case.name == name]
    model = fm_core.train(case.train, **case.options)
    Registry(home := bench.home / name).publish(model, DEFAULT_NAME)
    kind_of = {field.name: field.kind for field in model.encoder.fields}
    lists, dates = ([n for n in kind_of if kind_of[n] == kind] for kind in ("multi", "datetime"))
    train, test = (
        pl.read_csv(path, infer_schema_length=None)
        .select(list(kind_of))
        .with_columns(pl.col(lists).str.split("|"))
        for path in (case.train, case.test)
    )
    known = {c.name: (c.explode() if c.name in lists else c).unique().to_list() for c in train}
    known |= {field: list(range(HOURS_A_WEEK)) for field in dates}
    texts = {field: list(map(json.dumps, values)) for field, values in known.items()}
    NumpyFM.save(home, texts, CLICK_FM["rank"])
    return Deployment(home, test, f"{name}, default model", {"lists": lists, "dates": dates})


def serve_criteo(bench: Bench) -> Iterator[str]:
    """/predict of test rows with unseen values and nulls, on defaults. Needs --cases."""
    return _serve_case(bench, "criteo", wrk)


def serve_lists(bench: Bench) -> Iterator[str]:
    """The same for movielens-u1-side, which has lists."""
    return _serve_case(bench, "movielens-u1-side", wrk)


def serve_dates(bench: Bench) -> Iterator[str]:
    """The same for flights-july, which has dates and new ids."""
    return _serve_case(bench, "flights-july", wrk)


def serve_apart(bench: Bench) -> Iterator[str]:
    """The same for criteo, with each body sent after its headers."""
    return _serve_case(bench, "criteo", in_two_writes, ", body sent after its headers")


def _serve_case(bench: Bench, name: str, client: Client, remark: str = "") -> Iterator[str]:
    if bench.cases is None:
        yield line(f"/predict, {name}{remark}", "skipped: give --cases", "", "")
        return
    for size in BODIES:
        yield _against_mosec(bench, _deploy_case(bench, name), size, client, remark)


def serve_routes(bench: Bench) -> Iterator[str]:
    """/rank, /explain and V2 on criteo's default model, with and without the fast path."""
    if bench.cases is None:
        yield line("/rank, /explain and V2", "skipped: give --cases", "", "")
        return
    deployment = _deploy_case(bench, "criteo")
    rows, fallback = deployment.rows.head(2000).to_dicts(), {"unknown": "fallback"}
    item = deployment.rows.columns[-1]
    items = [{item: row[item]} for row in rows[:20]]

    def tensors(row: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"name": k, "shape": [1], "datatype": "BYTES", "data": [row[k]]} for k in row]

    requests: dict[str, list[dict[str, Any]]] = {
        "/rank": [{"context": row, "candidates": items, **fallback} for row in rows],
        "/explain": [{"features": row, **fallback} for row in rows],
        f"/v2/models/{DEFAULT_NAME}/infer": [
            {"inputs": tensors(row), "parameters": fallback} for row in rows
        ],
    }
    for route, bodies in requests.items():
        (path := deployment.home / "bodies.jsonl").write_text("\n".join(map(json.dumps, bodies)))
        servers = [our_service(deployment.home, fast_path=is_on) for is_on in (True, False)]
        fast, ordinary = _take_turns(bench, servers, path, wrk, route)
        yield _compare(f"{route}, {deployment.description}", fast, "no fast path", ordinary)


def serve_one(bench: Bench) -> Iterator[str]:
    """/predict with one row of 39 seen values a request, on an AdaGrad model."""
    return _serve_clicks(bench, 1)


def serve_hundred(bench: Bench) -> Iterator[str]:
    """The same with 100 rows a request."""
    return _serve_clicks(bench, 100)


def _serve_clicks(bench: Bench, size: int) -> Iterator[str]:
    large = _deploy(bench, False)
    yield _against_mosec(bench, large, size, wrk)
    servers = [our_service(large.home, keyed=True), large.peer("serve_textbook.py")]
    ours, textbook = _take_turns(bench, servers, large.bodies(size), wrk)
    yield _compare("The same", ours, "textbook FastAPI", textbook)


def _against_mosec(
    bench: Bench, deployment: Deployment, size: int, client: Client, remark: str = ""
) -> str:
    servers = [our_service(deployment.home, keyed=True)]
    for batch in MOSEC_BATCHES:
        servers.append(deployment.peer("serve_mosec.py", batch=batch, kinds=deployment.kinds))
    ours, *others = _take_turns(bench, servers, deployment.bodies(size), client)
    mosec, batch = max(zip(others, MOSEC_BATCHES, strict=True))
    path = f"/predict, {size} row{'s' * (size > 1)}, {deployment.description}{remark}"
    return _compare(path, ours, f"mosec, batches of {batch}", mosec)


def _take_turns(
    bench: Bench,
    starting: list[AbstractContextManager[Server]],
    bodies: Path,
    client: Client,
    route: str = "/predict",
) -> list[Load]:
    """Each server's medians. They take turns, because a shared machine's speed drifts."""
    with ExitStack() as stack:
        servers = list(map(stack.enter_context, starting))
        _, *turns = (
            [client(server, route, bodies, seconds) for server in servers]
            for seconds in (1, *[bench.load_seconds] * RUNS)  # The first turn warms up.
        )
    return [
        Load(statistics.median(rates), statistics.median(tails), sum(failures))
        for rates, tails, failures in (
            zip(*loads, strict=True) for loads in zip(*turns, strict=True)
        )
    ]


def _compare(path: str, ours: Load, peer: str, theirs: Load) -> str:
    def cell(load: Load) -> str:
        failures = f", {load.failed} FAILED" if load.failed else ""
        return f"{load.rate:,.0f}/s, p99 {duration(load.p99)}{failures}"

    return line(path, cell(ours), f"{peer}: {cell(theirs)}", f"{ours.rate / theirs.rate:.2f}x")


def start_up(bench: Bench) -> Iterator[str]:
    """Time until ready, and a /train of 100 rows, against the textbook app's start."""
    for deployment in _deploy(bench, False), _deploy(bench, True):
        ours, theirs = [], []
        for _ in range(STARTS):
            with our_service(deployment.home) as server:
                ours.append(server.start_seconds)
            with deployment.peer("serve_textbook.py") as server:
                theirs.append(server.start_seconds)
        textbook = statistics.median(theirs)
        path = f"Start until ready, {deployment.description}"
        yield race(path, statistics.median(ours), "textbook FastAPI", textbook)

    rows = pl.read_csv(bench.clicks("train.csv"), n_rows=100, infer_schema=False).to_dicts()
    body = {"target": TARGET, "name": "hundred", "rows": rows}
    with our_service(deployment.home, pinned=False) as server:
        jobs = [seconds_of(lambda: train_over_http(server, json=body)) for _ in range(STARTS)]
    Registry(deployment.home).delete("hundred")
    yield race("/train of 100 rows", statistics.median(jobs), "that smaller app's start", textbook)


def worker_memory(bench: Bench) -> Iterator[str]:
    """What one more worker adds once it has served, with a large model and with a small one."""
    for deployment in _deploy(bench, False), _deploy(bench, True):
        bodies = deployment.bodies(100)
        with our_service(deployment.home, "--workers", "2", pinned=False) as server:
            ours = _private_bytes(server, bodies, bench.load_seconds)
        with deployment.peer("serve_textbook.py") as server:
            theirs = _private_bytes(server, bodies, 1)
        path = f"Private memory of a second worker, {deployment.description}"
        peer = f"textbook FastAPI: {megabytes(theirs)}"
        yield line(path, megabytes(ours), peer, f"{theirs / ours:.2f}x")


def _private_bytes(server: Server, bodies: Path, seconds: int) -> int:
    """The largest process's memory that no file backs, so that no other worker can share it."""
    wrk(server, "/predict", bodies, seconds)
    parent = psutil.Process(server.pid)
    usages = [process.memory_info() for process in [parent, *parent.children(recursive=True)]]
    return max(usage.rss - usage.shared for usage in usages)
