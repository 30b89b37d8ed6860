"""Offer ten times the load that one worker can take, and check how it holds.

Requests are sent on a fixed schedule, whether or not earlier ones have been answered. The command
exits non-zero if a promise of docs/overload.md is broken.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil
import uvloop

import fm_core
from benchmarks.clicks import TARGET, ClickLog
from benchmarks.harness import CORES, duration, line, megabytes
from benchmarks.servers import our_service
from fm_core.storage.registry import Registry

OVERLOAD = 10
MOST_BYTES, HEALTH_P99, REFUSAL_P99, RECOVERY = 1e9, 0.1, 1.0, 2.0
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


class Kind(NamedTuple):
    name: str
    count: int  # in one round of the mix
    request: bytes


class Answer(NamedTuple):
    status: int  # 0 if the connection failed
    seconds: float


def the_mix(rows: list[dict[str, str]]) -> list[Kind]:
    def post(route: str, count: int, **options: object) -> bytes:
        body = json.dumps({"instances": (rows * 5)[:count], **options})
        head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        return f"{head}\r\n\r\n{body}".encode()

    return [
        Kind("/predict, 1 row", 1000, post("/predict", 1)),
        Kind("/predict, 100 rows", 100, post("/predict", 100)),
        Kind("/predict, 200 rows with intervals", 60, post("/predict", 200, interval=0.9)),
        Kind("/explain, 20 rows", 40, post("/explain", 20)),
        Kind("/predict, 2,000 rows", 15, post("/predict", 2000)),
        Kind("/predict, 33,000 rows", 1, post("/predict", 33_000)),
    ]


class Caller:
    """Reuses idle connections, and opens another whenever all are busy."""

    def __init__(self, port: int, reuse: bool = True) -> None:
        self._port, self._reuse = port, reuse
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def ask(self, request: bytes) -> Answer:
        began = time.perf_counter()
        try:
            opening = asyncio.open_connection
            reader, writer = (
                self._idle.pop() if self._idle else await opening("127.0.0.1", self._port)
            )
            writer.write(request)
            await writer.drain()  # As most clients do, it sends the whole body before it reads.
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        except (OSError, EOFError):
            return Answer(0, time.perf_counter() - began)
        self._idle.append((reader, writer)) if self._reuse else writer.close()
        status = int(head.split()[1])
        is_bare = status == 503 and b"retry-after" not in head
        return Answer(0 if is_bare else status, time.perf_counter() - began)


async def round_seconds(caller: Caller, mix: list[Kind]) -> float:
    """How long the service takes for one round when it refuses nothing."""
    total = 0.0
    for kind in mix:
        for _ in range(2):  # the first time loads kernels
            answers = [await caller.ask(kind.request) for _ in range(min(kind.count, 50))]
        if any(answer.status != 200 for answer in answers):
            raise RuntimeError(f"{kind.name} failed on an idle service: {answers}")
        total += kind.count * float(np.median([answer.seconds for answer in answers]))
    return total


async def offer(
    caller: Caller, mix: list[Kind], rounds: int, seconds: float
) -> tuple[dict[str, list[Answer]], float]:
    """Each kind's answers, and the time from the last request until all were in."""
    schedule = [kind for kind in mix for _ in range(kind.count * rounds)]
    random.Random(0).shuffle(schedule)
    began, tasks = time.perf_counter(), []
    for number, kind in enumerate(schedule):
        if (early := began + seconds * number / len(schedule) - time.perf_counter()) > 0:
            await asyncio.sleep(early)
        tasks.append(asyncio.create_task(caller.ask(kind.request)))
    ended, answers = time.perf_counter(), defaultdict(list)
    print(f"Offered {len(schedule):,} requests in {ended - began:.1f} s.\n")
    for kind, task in zip(schedule, tasks, strict=True):
        answers[kind.name].append(await task)
    return answers, ended


async def recovery_seconds(caller: Caller, mix: list[Kind], since: float) -> float:
    """Until a request of each kind is admitted again. The largest is sent last."""
    for kind in mix:
        while True:
            sent = time.perf_counter()
            if (await caller.ask(kind.request)).status == 200:
                break
    return sent - since


def watch_health(port: int, seconds: float) -> list[Answer]:
    """In a process of its own, on a new connection each time, as a probe would."""

    async def watch() -> list[Answer]:
        caller, answers, end = Caller(port, reuse=False), [], time.perf_counter() + seconds
        while time.perf_counter() < end:
            answers.append(await caller.ask(HEALTH))
            await asyncio.sleep(0.02)
        return answers

    return asyncio.run(watch())


def p99(answers: list[Answer], status: int) -> float:
    seconds = [answer.seconds for answer in answers if answer.status == status]
    return float(np.percentile(seconds or [0], 99))


def peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])


async def measure(port: int, pid: int, mix: list[Kind], seconds: float) -> bool:
    caller, at_rest = Caller(port), psutil.Process(pid).memory_info().rss
    rounds = round(OVERLOAD * seconds / await round_seconds(caller, mix))
    with multiprocessing.get_context("spawn").Pool(1) as prober:
        prober.apply(watch_health, (port, 0))  # waits for its imports
        probes = prober.apply_async(watch_health, (port, seconds))
        answers, ended = await offer(caller, mix, rounds, seconds)
        recovery = await recovery_seconds(Caller(port), mix, ended)
        health = probes.get()

    print(
        line("Request", "200", "Its p99", "503", "Its p99", "Other"), line(*["---"] * 6), sep="\n"
    )
    holds = p99(health, 200) < HEALTH_P99 and all(answer.status == 200 for answer in health)
    for name, found in {**{k.name: answers[k.name] for k in mix}, "/health": health}.items():
        counts = Counter(answer.status for answer in found)
        others = len(found) - counts[200] - counts[503]
        cells = [(f"{counts[code]:,}", duration(p99(found, code))) for code in (200, 503)]
        print(line(name, *cells[0], *cells[1], str(others)))
        holds &= not others and p99(found, 503) < REFUSAL_P99
    peak = peak_bytes(pid)
    print(f"\nMemory: {megabytes(at_rest)} at rest, {megabytes(peak)} at the peak.")
    print(f"Every kind of request was admitted again {duration(recovery)} after the last was sent.")
    return holds and peak < MOST_BYTES and recovery < RECOVERY


def main(home: Path, seconds: float) -> bool:
    train = ClickLog(10_000).write(home / "data", "train", "csv")
    Registry(home).publish(fm_core.train(train, target=TARGET))
    mix = the_mix(pl.read_csv(train, infer_schema=False).drop(TARGET).to_dicts())
    with our_service(home) as server:
        os.sched_setaffinity(0, CORES[-1:])
        return uvloop.run(measure(server.client.base_url.port, server.pid, mix, seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overload", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(folder), parser.parse_args().seconds))
