"""The fast path for /predict never differs from the ordinary route, and is optional."""

import json
import math
import re
import socket
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from service_kit import QUICK, ROW, shop_rows
from socket_kit import SocketClient, post

import fm_core
from app.fastpath.predictor import FastPredictor
from app.serving.admission.work import Work
from app.serving.schemas import PredictRequest
from app.serving.scorer import Scorer
from fm_core.storage.registry import Registry

CELLS = [
    *['"black"', '"slim"', '" slim"', '"sl\\u0069m"', '"颜色"', '"7"', '""', '"a}"'],
    *["7", "07", "7.0", "-7", "-0", "0", "123456789012345"],
    *["0.3", "0.30", "-12.5", "1.", ".5", "1e1", "-", "1.2.3", "0.1234567890123456789"],
    *["null", "true", "false", "nul", "[]", '["slim"]', "{}"],
]
PLAIN = {"colour": '"black"', "cut": '"slim"', "price": "30", "user": "7"}
ENVELOPES = [
    '{"features":%s}',
    '{"instances": [ %s ]}',
    '{"instances":[%s,%s],"model":"default"}\n',
    ' {"version": 1, "features": %s, "unknown": "fallback"}',
    '{"features":[%s]}',
    '{"instances":%s}',
    '{"instances":[%s,]}',
    '{"features":%s,"features":null}',
    '{"features":%s,"version":2}',
    '{"features":%s,"instances":[%s]}',
    '{"features":%s\0}}',
    '{"features":%s,"interval":0.9}',
    '{"features":%s,%s}',
    '{"features":%s}}',
    '{"instances":[%s]]}',
    '{"model":"%s"}',
    '{"instances":[%s],"instances":null,"features":{}}',
    '{"model":%s,"model":null,"instances":[]}',
]


@pytest.fixture(scope="module")
def odd_model():
    users = ["7", "07", "-7", "0", "true", "false", "颜色", "a}", None]
    rows = [
        row | {"user": users[at % 9], "price": 0.3 if at % 2 else row["price"]}
        for at, row in enumerate(shop_rows())
    ]
    return fm_core.train(rows, categorical=["user"], **QUICK)


@pytest.fixture
def service(connect, registry, odd_model, no_deadlines):
    registry.publish(odd_model)
    service = connect(max_value_length=6).app.service
    service.models.get(None, None), service.models.get("default", None), service.models.get(None, 1)
    return service


def body_of(cells, envelope=ENVELOPES[0]):
    row = "{" + ", ".join(f'"{name}" :{cell}' for name, cell in cells) + "}"
    return envelope.replace("%s", row).encode()


def count_answered(service, bodies):
    answers = FastPredictor(service).answer(bodies)
    for body, answer in zip(bodies, answers, strict=True):
        if answer is not None:
            work = Work(service.dispatcher.scoring_steps(PredictRequest, Scorer.predict, body), 0)
            work.advance(math.inf)
            assert answer == work.result, body
    return len(bodies) - answers.count(None)


def test_fast_path_agrees_with_the_schema_on_every_kind_of_cell_and_envelope(service):
    plain = list(PLAIN.items())
    assert count_answered(service, [body_of(plain, envelope) for envelope in ENVELOPES]) == 4
    assert count_answered(service, [body_of(plain[::-1]), body_of(plain[1:])]) == 1
    assert not count_answered(service, [body_of([*plain[1:], plain[1]]), body_of(plain * 2)])
    for name in ("price", "user"):
        bodies = [body_of((PLAIN | {name: cell}).items()) for cell in CELLS]
        assert sum(count_answered(service, [body]) for body in bodies) >= 8


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(
    envelope=st.sampled_from(ENVELOPES[:4]),
    edits=st.lists(
        st.tuples(
            st.integers(0, 160), st.integers(0, 3), st.sampled_from([*b'{}[]",:.-07 \\\0\xff'])
        ),
        max_size=20,
    ),
)
def test_fast_path_agrees_with_the_schema_on_mangled_bodies(service, envelope, edits):
    body = body_of(PLAIN.items(), envelope)
    mangled = [body[:at] + bytes([byte] * (cut < 3)) + body[at + cut :] for at, cut, byte in edits]
    assert count_answered(service, [body, *mangled, body]) >= 2


def test_connection_keeps_its_order_and_its_rules_whichever_way_answers(
    serve, registry, shop_model
):
    registry.publish(shop_model)
    server = serve(api_key="key")

    def request(name, row=ROW, key="key"):
        body = json.dumps({"model": "default", "features": row})
        head = f"Host: x\r\nAuthorization: Bearer {key}\r\nX-Request-ID: {name}"
        head += f"\r\nContent-Length: {len(body)}"
        return f"POST /predict HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()

    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as caller:
        replies = caller.makefile("rb")

        def reply():
            head = b"".join(iter(replies.readline, b"\r\n")).decode()
            body = json.loads(replies.read(int(re.search(r"content-length: (\d+)", head)[1])))
            return (
                int(head.split()[1]),
                re.search(r"x-request-id: (\S+)", head)[1],
                body.get("prediction"),
            )

        truth = shop_model.predict(ROW)[0]
        for sent, wanted in [
            ([request("a")], [(200, "a", truth)]),
            ([request("b", ROW | {"cut": "wide"})], [(422, "b", None)]),
            ([request("c", key="wrong")], [(401, "c", None)]),
            ([request("d") + request("e")], [(200, "d", truth), (200, "e", truth)]),
            (
                [request("f")[:-9], request("f")[-9:], request("g")],
                [(200, "f", truth), (200, "g", truth)],
            ),
        ]:
            for piece in sent:
                caller.sendall(piece)
            assert [reply() for _ in wanted] == wanted
        registry.publish(shop_model)
        caller.sendall(request("h"))
        assert reply() == (200, "h", truth)
    assert 'route="/predict",status="200"} 6.0' in server.client.get("/metrics").text


WITHOUT_FAST_PATH = """
import sys
sys.modules["app.fastpath"] = None  # Importing the package now fails.
import app.cli, app.main
app.main.app.use_fast_path = False
app.cli.main()
"""


MORE_HEADERS = [
    "traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\r\n",
    "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n",
    "X-Request-ID: other\r\n",
    "authorization: Bearer other\r\n",
    "Content-Encoding: gzip\r\n",
    "Content-Encoding: br\r\n",
]


def other_routes():
    """Yield a route, a body and further headers, both valid and not."""
    for row in (ROW | {"user": 7}, ROW | {"user": "new"}, ROW | {"price": "cheap"}):
        tensors = [
            {"name": name, "shape": [1], "datatype": "BYTES", "data": [cell]}
            for name, cell in row.items()
        ]
        for unknown in ({}, {"unknown": "fallback"}):
            ranking = {"context": row, "candidates": [{"cut": "slim"}, {"cut": "loose"}]}
            yield "/rank", json.dumps(ranking | unknown).encode(), ""
            yield "/explain", json.dumps({"features": row} | unknown).encode(), ""
            body = json.dumps({"inputs": tensors, "parameters": unknown}).encode()
            for model in ("default", "other", "-", *(f"default/versions/{v}" for v in "012x")):
                yield f"/v2/models/{model}/infer", body, ""
            for length in (len(body), 0, -1, "x"):
                header = f"Inference-Header-Content-Length: {length}\r\n"
                yield "/v2/models/default/infer", body, header


def test_service_is_the_same_without_the_fast_path(serve, registry, odd_model, tmp_path):
    registry.publish(odd_model)
    Registry(other_home := tmp_path / "other").publish(odd_model)
    fast = serve(api_key="key")
    command = [sys.executable, "-c", WITHOUT_FAST_PATH, "serve"]
    ordinary = serve(api_key="key", command=command, env={"FM_HOME": str(other_home)})
    bodies = [body_of(PLAIN.items(), envelope) for envelope in ENVELOPES]
    bodies += [body_of((PLAIN | {"user": cell}).items()) for cell in CELLS]
    headers = "X-Request-ID: same\r\nAuthorization: Bearer key\r\n"
    requests = [post("/predict", body, headers) for body in bodies]
    bodies = [body_of((PLAIN | {"user": cell}).items(), ENVELOPES[3]) for cell in CELLS]
    requests += [post("/predict", body, headers) for body in bodies]
    requests += [post("/predict", bodies[0], headers + more) for more in MORE_HEADERS]
    for route, body, more in other_routes():
        requests += 2 * [post(route, body, headers + more)]  # The second runs on the event loop.
    requests += [request.replace(b"Bearer key", b"Bearer bad") for request in requests]

    def replies(server):
        with SocketClient(server) as caller:
            return [
                (reply.status, re.sub("date: .*", "", reply.head), reply.json)
                for reply in map(caller.ask, requests)
            ]

    def counters(server):
        lines = server.client.get("/metrics").text.splitlines()
        counted = [line for line in lines if re.match(r"fm_(rows|rejected|unknown|requests)", line)]
        return {line for line in counted if 'method="GET"' not in line}

    expected = replies(fast)
    assert replies(ordinary) == expected
    assert counters(ordinary) == counters(fast) != set()
    assert {status for status, _, _ in expected} == {200, 400, 401, 404, 415, 422}
    assert "fast_path_disabled" not in ordinary.log.read_text()


def test_limits_on_connections_apply_without_the_fast_path(serve):
    command = [sys.executable, "-c", WITHOUT_FAST_PATH, "serve"]
    with SocketClient(serve(client_timeout=0.5, command=command)) as silent:
        assert silent.read_until_closed() == b""
