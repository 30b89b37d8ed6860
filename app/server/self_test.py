"""Test our HTTP protocol over a socket pair, in case uvicorn has changed the internals it uses."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from uvicorn import Config
from uvicorn.server import ServerState

from app.api.middleware import NO_SNIFF_HEADER
from app.serving.admission.loop_queue import LoopQueue
from app.settings import Settings

_TIMEOUT_SECONDS = 10
_REQUEST = b"POST /predict HTTP/1.1\r\nHost: x\r\nX-Request-ID: 1\r\n%bContent-Length: 2\r\n\r\n%b"
_FAST, _ORDINARY = _REQUEST % (b"", b"{}"), _REQUEST % (b"", b"[]")
_UPGRADE = _REQUEST % (b"Connection: Upgrade\r\nUpgrade: h2c\r\n", b"[]")
_EXCHANGES = (
    (_FAST, [b"{}"]),
    (_ORDINARY, [b"[]"]),
    (_UPGRADE, [b"[]"]),
    (_ORDINARY + _FAST, [b"[]", b"{}"]),
)
"""The bytes of each write, with the response bodies that must come back, in order."""


class _EchoApp:
    """A stand-in for the application that echoes each body. Its fast path answers only `{}`."""

    def __init__(self) -> None:
        self.fast_answers = 0
        self.service = SimpleNamespace(
            settings=Settings(max_body_bytes=2, max_connections=1),  # type: ignore[arg-type]
            metrics=SimpleNamespace(record_request=lambda _: None),
            dispatcher=SimpleNamespace(loop_queue=LoopQueue(_TIMEOUT_SECONDS)),
        )
        self.runtime = SimpleNamespace(fast_path=self)
        self.predictor = SimpleNamespace(answer=self._answer)
        self.accepts_key, self.is_customized = lambda _: True, lambda: False

    def _answer(self, bodies: list[bytes]) -> list[bytes | None]:
        self.fast_answers += bodies.count(b"{}")
        return [body if body == b"{}" else None for body in bodies]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = Response(await Request(scope, receive).body(), media_type="application/json")
        response.raw_headers += [(b"x-request-id", b"1"), NO_SNIFF_HEADER]
        await response(scope, receive, send)


async def _run_exchanges(protocol: Any, has_fast_path: bool) -> None:
    app, (client_socket, server_socket) = _EchoApp(), socket.socketpair()
    config = Config(app, http=protocol, ws="none", proxy_headers=False, log_config=None)
    loop = asyncio.get_running_loop()
    connection = protocol(config, ServerState(), {})
    transport, _ = await loop.connect_accepted_socket(lambda: connection, server_socket)
    reader, writer = await asyncio.open_connection(sock=client_socket)
    heads = set()
    try:
        for request, bodies in _EXCHANGES:
            writer.write(request)
            for body in bodies:
                heads.add(await reader.readuntil(b"\r\n\r\n"))
                if await reader.readexactly(len(body)) != body:
                    raise RuntimeError("A response has the wrong body.")
        connection.check_timeouts(loop.time())
    finally:
        writer.close()
        transport.close()
    if len(heads) != 1 or (has_fast_path and not app.fast_answers):
        raise RuntimeError("The fast path is not taken, or its headers differ from uvicorn's.")


def check_protocol(protocol: Any, has_fast_path: bool) -> None:
    """Raise an exception unless the protocol class works.

    The test has a thread of its own, because the calling one may already run an event loop.
    """
    test = asyncio.wait_for(_run_exchanges(protocol, has_fast_path), _TIMEOUT_SECONDS)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, test).result()
