"""Which way a request takes, however its bytes are divided among the connection's reads."""

import asyncio
import json
from unittest.mock import Mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from service_kit import ROW
from socket_kit import post
from uvicorn import Config
from uvicorn.server import ServerState

from app.fastpath import protocol
from app.fastpath.heads import match_head

BODY = json.dumps({"features": ROW | {"user": "new"}, "unknown": "fallback"}).encode()
HEADERS = "Authorization: Bearer key\r\nX-Request-ID: 1\r\ntraceparent: 00-4bf9-00f0-01\r\n"
REQUEST = post("/predict", BODY, HEADERS)
HEAD_BYTES = len(REQUEST) - len(BODY)


@pytest.fixture
def app(connect, registry, shop_model):
    registry.publish(shop_model)
    app = connect(api_key="key").app
    app.service.models.get(None)
    return app


def exchange(app, *reads):
    """Give a connection these reads, where None is a check by the watchdog.

    Returns the response, and whether it came by the fast path.
    """

    async def run():
        written, is_complete = [], asyncio.Event()

        def write(data):
            written.append(data)
            if data.endswith(b"}"):
                is_complete.set()

        transport = Mock(write=write, is_closing=bool, get_write_buffer_size=int)
        transport.get_extra_info.return_value = None
        config = Config(app, ws="none", proxy_headers=False, log_config=None, access_log=False)
        connection = protocol.FastPathProtocol(config, ServerState(), {})
        connection.connection_made(transport)
        for data in reads:
            connection.data_received(data) if data else connection.check_timeouts(0)
            await asyncio.sleep(0)
        await asyncio.wait_for(is_complete.wait(), 120)
        connection.connection_lost(None)
        return b"".join(written), connection.cycle is None

    return asyncio.run(run())


@settings(suppress_health_check=list(HealthCheck))
@given(st.sets(st.integers(1, len(REQUEST) - 1) | st.just(HEAD_BYTES), min_size=1, max_size=3))
def test_the_body_may_come_in_any_pieces_after_a_whole_head(app, cuts):
    whole, is_fast = exchange(app, REQUEST)
    assert is_fast and b'"unknown_count":1' in whole
    starts = [0, *sorted(cuts)]
    pieces = [REQUEST[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    assert exchange(app, *pieces) == (whole, min(cuts) >= HEAD_BYTES)


def test_a_body_that_is_late_or_past_the_budget_takes_the_ordinary_way(app, monkeypatch):
    whole, _ = exchange(app, REQUEST)
    monkeypatch.setattr(protocol, "_MAX_AWAITED_BYTES", len(REQUEST))
    for _ in range(2):  # The budget is given back.
        assert exchange(app, REQUEST[:HEAD_BYTES], None, BODY) == (whole, False)
        assert exchange(app, REQUEST[:HEAD_BYTES], BODY) == (whole, True)
    monkeypatch.setattr(protocol, "_MAX_AWAITED_BYTES", len(REQUEST) - 1)
    assert exchange(app, REQUEST[:HEAD_BYTES], BODY) == (whole, False)


def test_each_request_of_a_connection_needs_its_own_key(app):
    response, is_fast = exchange(app, REQUEST.replace(b"Bearer key", b"Bearer kex"))
    assert response.startswith(b"HTTP/1.1 401") and not is_fast


@pytest.mark.parametrize(
    ("headers", "groups"),
    [
        ("", (b"2", None, None)),
        ("x-request-id: a-1\r\nAUTHORIZATION: Bearer k\r\n", (b"2", b"a-1", b"Bearer k")),
        ('X-Request-ID: a"b\r\nX-Empty:\r\n', (b"2", None, None)),
        ("Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n", (b"2", None, None)),
        ("X-Request-ID: a\r\nX-Request-ID: b\r\n", None),
        ("X-Request-ID: a \r\n", None),
        ("Authorization: a\r\nAuthorization: b\r\n", None),
        ("content-length: 2\r\n", None),
        ("Content-Length:2\r\n", None),
        ("Transfer-Encoding : chunked\r\n", None),
        ("transfer-encoding: chunked\r\n", None),
        ("Connection: close\r\n", None),
        ("Proxy-Connection: close\r\n", None),
        ("Expect: 100-continue\r\n", None),
        ("A: b\nConnection: close\r\n", None),
        ("A: b\r\n folded\r\n", None),
    ],
)
def test_only_a_head_with_one_meaning_is_taken(headers, groups):
    head = match_head(post("/predict", b"{}", headers))
    assert (head and head.groups()) == groups
