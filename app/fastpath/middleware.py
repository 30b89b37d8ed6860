"""Answer the scoring routes without FastAPI's routing, which would halve their throughput."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from types import SimpleNamespace

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.auth import Authorizer
from app.api.kserve.infer import answer_tensors
from app.api.kserve.tensors import JSON_LENGTH
from app.api.path_prefix import ROUTE_PATH
from app.api.routes import scoring
from app.fastpath.predictor import FastPredictor
from app.service import Service

Endpoint = Callable[[Request, Service], Awaitable[Response]]

_PREDICT = SimpleNamespace(path="/predict")
"""Takes the place of FastAPI's route in the scope, where the metrics look for it."""
_ENDPOINTS: dict[str, Endpoint] = {"/rank": scoring.rank, "/explain": scoring.explain}
_match_infer = re.compile(
    r"/v2/models/([A-Za-z0-9][\w-]{0,63})(?:/versions/([0-9]{1,9}))?/infer", re.ASCII
).fullmatch
_JSON_LENGTH = JSON_LENGTH.lower().encode()
_CONTENT_TYPE = b"content-type", b"application/json"
_MAX_JOIN_ON_LOOP = 4 << 20
"""Copying more bytes than this would hold up the event loop."""


class FastPathMiddleware:
    """Do what the scoring routes do, and pass every other request to `app`.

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
        may_answer = scope["method"] == "POST" and not self.is_customized()
        if may_answer and scope[ROUTE_PATH] == _PREDICT.path:
            await self._predict(scope, receive, send)
        elif may_answer and (found := _find_endpoint(scope)):
            scope["route"] = SimpleNamespace(path=found[0])
            self._auth.require_scorer(scope)
            response = await found[1](Request(scope, receive), self.service)
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _predict(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = _PREDICT
        self._auth.require_scorer(scope)
        answer = await self.service.dispatcher.predict(await _read_body(receive), receive)
        headers = [(b"content-length", b"%d" % len(answer)), _CONTENT_TYPE]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})


def _find_endpoint(scope: Scope) -> tuple[str, Endpoint] | None:
    """Return a route's template and function, unless FastAPI might refuse its parameters."""
    path = scope[ROUTE_PATH]
    if path in _ENDPOINTS:
        return path, _ENDPOINTS[path]
    if not (parts := _match_infer(path)):
        return None
    length = next((value for name, value in scope["headers"] if name == _JSON_LENGTH), None)
    if length is not None and not (length.isdigit() and len(length) < 10):
        return None
    name, version = parts[1], int(parts[2]) if parts[2] else None
    json_length = None if length is None else int(length)
    template = "/v2/models/{name}" + "/versions/{version}" * bool(parts[2]) + "/infer"
    return template, partial(answer_tensors, name=name, version=version, json_length=json_length)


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
