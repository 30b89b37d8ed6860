"""Try our protocol on a pair of sockets, since a new uvicorn could change what it builds on."""

import asyncio
import socket
from types import SimpleNamespace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from uvicorn import Config
from uvicorn.server import ServerState

from app.api.middleware import NO_SNIFFING
from app.serving.admission.loop_queue import LoopQueue
from app.settings import Settings

_PATIENCE = 10  # seconds
_ID = "self-test"
_REQUEST = b"POST /predict HTTP/1.1\r\nHost: self-test\r\n%bContent-Length: 2\r\n\r\n%b"
_SHORT_CUT, _LONG_WAY = _REQUEST % (b"", b"{}"), _REQUEST % (b"", b"[]")
_UPGRADE = _REQUEST % (b"Connection: Upgrade\r\nUpgrade: h2c\r\n", b"[]")
# Each write, and the bodies that must come back in order.
_EXCHANGES = (
    (_SHORT_CUT, [b"{}"]),
    (_LONG_WAY, [b"[]"]),
    (_UPGRADE, [b"[]"]),
    (_LONG_WAY + _SHORT_CUT, [b"[]", b"{}"]),
)


class _Echo:
    """In the app's place. It answers each body with itself, and `{}` also by the short cut."""

    def __init__(self, settings: Settings) -> None:
        self.short_cuts = 0
        self.request_middleware = self  # the protocol reaches the service through this
        self.service = SimpleNamespace(
            settings=settings.model_copy(update={"max_body_bytes": 2, "max_connections": 1}),
            access=SimpleNamespace(may_score=lambda _: True),
            metrics=SimpleNamespace(finished=lambda _: None),
            dispatcher=SimpleNamespace(fast_predictor=self, loop_queue=LoopQueue(_PATIENCE)),
        )

    def is_extended(self) -> bool:
        return False

    def request_id(self, _: bytes | None) -> str:
        return _ID

    def answer(self, bodies: list[bytes]) -> list[bytes | None]:
        self.short_cuts += bodies.count(b"{}")
        return [body if body == b"{}" else None for body in bodies]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = Response(await Request(scope, receive).body(), media_type="application/json")
        response.raw_headers += [(b"x-request-id", _ID.encode()), NO_SNIFFING]
        await response(scope, receive, send)


async def _exchange(protocol: Any, settings: Settings) -> None:
    app, (ours, theirs) = _Echo(settings), socket.socketpair()
    config = Config(app, http=protocol, ws="none", proxy_headers=False, log_config=None)
    state, loop = ServerState(), asyncio.get_running_loop()
    loaded, _ = await loop.connect_accepted_socket(lambda: protocol(config, state, {}), theirs)
    reader, writer = await asyncio.open_connection(sock=ours)
    heads = set()
    try:
        for request, bodies in _EXCHANGES:
            writer.write(request)
            for body in bodies:
                heads.add(await reader.readuntil(b"\r\n\r\n"))
                if await reader.readexactly(len(body)) != body:
                    raise RuntimeError("A response has the wrong body.")
        for connection in state.connections:
            connection.check_time(loop.time())  # type: ignore[union-attr]
    finally:
        writer.close()
        loaded.close()
    if len(heads) != 1 or not app.short_cuts:
        raise RuntimeError("The short cut is not taken, or differs from the long way.")


def check(protocol: Any, settings: Settings) -> None:
    """Raise an exception unless the protocol class works."""
    asyncio.run(asyncio.wait_for(_exchange(protocol, settings), _PATIENCE))
