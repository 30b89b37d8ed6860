"""Too much work, and callers that stall, leave the service bounded and answering."""

import itertools
import json
import re
import select
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from gate import PATIENT, Gate
from hypothesis import given
from hypothesis import strategies as st
from service_kit import QUICK, ROW, eventually, predict, refused
from socket_kit import SocketClient, post

import fm_core
from app.serving.admission import work
from app.serving.admission.work import Work, in_blocks

ONE_ROW = post("/predict", json.dumps({"features": ROW}).encode())
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture(scope="module")
def wide_model():
    """39 fields, so that a small body can ask for a large answer."""
    cells = np.random.default_rng(0).integers(3, size=(300, 39))
    rows = pl.DataFrame(np.array(["a", "b", "c"])[cells]).with_columns(y=cells[:, 0] % 2)
    return fm_core.train(rows, target="y", epochs=80, validation=0, threads=2)


@pytest.fixture
def published(registry, shop_model, wide_model):
    registry.publish(shop_model)
    registry.publish(wide_model, "wide")


def empty_rows(count, **options):
    body = {"model": "wide", "unknown": "fallback", "instances": [{}] * count, **options}
    return json.dumps(body).encode()


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])


@given(st.integers(0, 3000), st.integers(1, 300))
def test_blocks_cover_every_row_once_and_in_order(count, largest):
    blocks = []
    Work(in_blocks(count, blocks.append, largest, float("inf")), 0).advance(float("inf"))
    assert [row for block in blocks for row in range(count)[block]] == list(range(count))
    assert max(block.stop - block.start for block in blocks) <= largest


def test_a_small_body_cannot_ask_for_a_huge_answer(connect, published):
    client = connect()
    error = refused(client.post("/explain", content=empty_rows(12_000, pairs=741)), 413)["error"]
    assert "FM_MAX_RESPONSE_BYTES" in error
    fitting = int(re.search(r"at most ([\d,]+) rows", error)[1].replace(",", ""))
    answer = client.post("/explain", content=empty_rows(20, pairs=741))
    assert len(answer.json()["explanations"]) == 20
    assert len(answer.content) / 20 * fitting < 128 << 20


def test_rows_that_would_take_too_long_are_refused_early(connect, published, monkeypatch):
    monkeypatch.setattr(work, "thread_time", partial(next, itertools.count(step=0.1)))
    response = connect().post("/predict", content=empty_rows(100_000))
    assert "at a time" in refused(response, 413, "too_slow")["error"]


def test_a_request_that_outlasts_its_time_gets_503(connect, published, monkeypatch):
    client = connect(request_timeout=0.2)  # Its timer starts before the sleep, so it is due first.
    monkeypatch.setattr(client.app.service.registry, "rollback", lambda _: time.sleep(1))
    response = client.post("/models/default/rollback")
    assert refused(response, 503, "timeout") and response.headers["retry-after"]


@pytest.mark.parametrize("model", ["poly2", "ffm"])
def test_a_list_with_too_many_pairs_is_refused(connect, registry, model):
    rows = [{"tags": [f"t{n}"], "y": n % 2} for n in range(9000)]
    options = QUICK | {"target": "y", "model": model, "min_count": 1, "epochs": 1, "validation": 0}
    registry.publish(fm_core.train(rows, **options))
    client, tags = connect(), [row["tags"][0] for row in rows]
    refused(client.post("/predict", json={"features": {"tags": tags}}), 413, "too_large")
    assert client.post("/predict", json={"features": {"tags": tags[:500]}}).is_success


def test_a_refusal_lists_the_same_rows_however_they_were_split(shop):
    rows = [ROW | {"cut": "wide"} if at in (3, 40, 258, 259) else ROW for at in range(600)]
    detail = refused(shop.post("/predict", json={"instances": rows}), 422)["detail"]
    assert [problem["row"] for problem in detail] == [3, 40, 258]


def test_large_bodies_past_the_budget_get_503_before_they_are_sent(serve, published):
    server = serve(**PATIENT)
    large = post("/predict", json.dumps({"features": ROW}).encode().ljust(25_000_000))
    with ExitStack() as stack:
        waiting = {stack.enter_context(SocketClient(server)) for _ in range(80)}
        for caller in waiting:
            caller.sendall(large[:1000])
        while len(waiting) > 4:  # The budget has room for four, whichever came first.
            caller = eventually(lambda: select.select(waiting, [], [], 1)[0])[0]
            waiting.remove(caller)
            reply = caller.reply()
            assert (reply.status, reply.json["code"]) == (503, "overloaded")
            assert "retry-after: 1" in reply.head
        predict(server.client)  # Small requests go on.
        assert waiting.pop().ask(large[1000:]).status == 200
    eventually(lambda: SocketClient(server).ask(large).status == 200)


@pytest.mark.slow
def test_eighty_large_requests_at_once_stay_in_bounded_memory(serve, published):
    server = serve(**PATIENT)
    large = post("/predict", json.dumps({"instances": [ROW] * 100_000}).encode().ljust(25_000_000))
    before = peak_memory(server)

    def status(_):
        with SocketClient(server) as caller:
            return caller.ask(large).status

    with ThreadPoolExecutor(80) as pool:
        statuses = Counter(pool.map(status, range(80)))
    assert statuses.keys() - {503} == {200}
    assert peak_memory(server) - before < 400e6


def test_pipelining_without_reading_is_held_back_and_then_closed(serve, published):
    server = serve(client_timeout=0.3)
    before, sent = peak_memory(server), 0
    with SocketClient(server) as caller, pytest.raises(ConnectionError):
        while sent < 100e6:
            sent += caller.send(
                b"GET /console/static/console.css HTTP/1.1\r\nHost: x\r\n\r\n" * 999
            )
    assert peak_memory(server) - before < 50e6
    assert '"level": "error"' not in server.log.read_text()


def test_work_stops_when_its_caller_leaves(serve, published, tmp_path):
    long = post("/predict", json.dumps({"instances": [ROW] * 100_000}).encode())
    with Gate(tmp_path) as gate:
        server = serve(command=gate.command, max_wait_seconds=0.001, **PATIENT)
        with SocketClient(server) as caller, SocketClient(server) as second:
            caller.sendall(long)
            first_block = gate.wait_for_rows()
            assert second.ask(long).json["code"] == "overloaded"
            for route in ("/predict", "/explain"):  # Short work is not behind it.
                assert server.client.post(route, json={"features": ROW}).is_success
        eventually(lambda: 'status="400"' in server.client.get("/metrics").text)
    with SocketClient(server) as caller:
        assert caller.ask(long).status == 200
    assert gate.rows_arrived() <= first_block + 100_000


def test_health_overtakes_a_hundred_requests_for_intervals(serve, published, tmp_path):
    request = post("/predict", empty_rows(8, interval=0.9))
    with ExitStack() as stack:
        gate = stack.enter_context(Gate(tmp_path))
        server = serve(command=gate.command, max_wait_seconds=10**9, **PATIENT)
        probe, *callers = [stack.enter_context(SocketClient(server)) for _ in range(101)]
        assert probe.ask(ONE_ROW).status == 200  # A request that loads its model ends in a thread.
        for caller in callers:
            caller.sendall(request)
        gate.wait_for_rows()
        assert probe.ask(HEALTH).status == probe.ask(ONE_ROW).status == 200
        assert select.select(callers, [], [], 0)[0] == []
        gate.open()
        assert {caller.reply().status for caller in callers} == {200}
