"""Answer POST /predict without FastAPI's routing, which would halve its throughput."""

import asyncio
from collections.abc import Callable
from types import SimpleNamespace

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.auth import Authorizer
from app.api.path_prefix import ROUTE_PATH
from app.fastpath.predictor import FastPredictor
from app.service import Service

_ROUTE = SimpleNamespace(path="/predict")
"""Takes the place of FastAPI's route in the scope, where the metrics look for it."""
_CONTENT_TYPE = b"content-type", b"application/json"
_MAX_JOIN_ON_LOOP = 4 << 20
"""Copying more bytes than this would hold up the event loop."""


class FastPathMiddleware:
    """Do what the /predict route does, and pass every other request to `app`.

    It steps aside while `is_customized()` is true, so that a user's middleware and dependencies
    always run. Creating it also lets the dispatcher try `FastPredictor` before Pydantic.
    """

    def __init__(
        self, app: ASGIApp, service: Service, auth: Authorizer, is_customized: Callable[[], bool]
    ) -> None:
        self._app, self._auth, self.is_customized = app, auth, is_customized
        self.service, self.predictor = service, FastPredictor(service)
        service.dispatcher.try_predict = lambda body: self.predictor.answer([body])[0]

    def accepts_key(self, authorization: bytes | None) -> bool:
        """Whether a request with this Authorization header may be scored."""
        return self._auth.may_score({"headers": [(b"authorization", authorization or b"")]})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope[ROUTE_PATH] != _ROUTE.path or scope["method"] != "POST" or self.is_customized():
            await self._app(scope, receive, send)
            return
        scope["route"] = _ROUTE
        self._auth.require_scorer(scope)
        answer = await self.service.dispatcher.predict(await _read_body(receive), receive)
        headers = [(b"content-length", b"%d" % len(answer)), _CONTENT_TYPE]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})


async def _read_body(receive: Receive) -> bytes:
    chunks, has_more = [], True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message["body"])
        has_more = message["more_body"]
    if sum(map(len, chunks)) > _MAX_JOIN_ON_LOOP:
        return await asyncio.to_thread(b"".join, chunks)
    return b"".join(chunks)
