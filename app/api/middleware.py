"""What every request passes through: its id, its limits, errors, metrics and the log.

POST /predict is answered here, without FastAPI's routing, which would halve its throughput. That
short cut is taken only if the app has no middleware or dependencies that it would skip.
"""

import asyncio
import re
import secrets
from collections.abc import Callable
from http import HTTPMethod
from itertools import count
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.path_prefix import PathPrefix
from app.api.request_body import BodyPools, RequestBody
from app.errors import APIError, to_api_error
from app.monitoring.logs import fault, log
from app.service import Service
from app.serving.admission.memory import MemoryPool, Reservation
from app.serving.dispatcher import timed_out

_is_plain_id = re.compile(rb"[\w.:=-]{1,128}").fullmatch
_JSON = b"content-type", b"application/json"
NO_SNIFFING = b"x-content-type-options", b"nosniff"
_METHODS = frozenset(method.value for method in HTTPMethod)
_UPLOAD_ROUTES = ("/train", "/preview", "/import")
_PIECE = 1 << 20  # bytes of a response that are handed to the server at a time
_SLOWEST_DISK = 5e6  # bytes a second: an upload earns the time to store it
_REQUEST_ID, _ROUTE_PATH = "fm.request_id", "fm.route_path"  # keys of the scope


class RequestMiddleware:
    def __init__(
        self,
        routes: ASGIApp,
        service: Service,
        is_extended: Callable[[], bool],
        methods_of: Callable[[str], set[str]],
    ) -> None:
        self.service, self._routes, self.is_extended = service, routes, is_extended
        self._id_prefix, self._numbers = secrets.token_hex(6), count(1)
        self._settings, self._pools = service.settings, BodyPools(service.settings)
        self._responses = MemoryPool(service.settings.max_response_bytes)
        self._methods_of = methods_of
        self._prefix = PathPrefix(service.settings.root_path, methods_of)

    def request_id(self, given: bytes | None) -> str:
        if given and _is_plain_id(given):
            return given.decode()
        return f"{self._id_prefix}-{next(self._numbers)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, headers, method = perf_counter(), dict(scope["headers"]), scope["method"]
        request_id = scope[_REQUEST_ID] = self.request_id(headers.get(b"x-request-id"))
        path = scope[_ROUTE_PATH] = self._prefix.enter(scope)
        limit = _limit_of(path, headers)
        body = RequestBody(receive, headers, limit, self._settings, self._pools)
        response = _Response(send, request_id, self._responses if method == "POST" else None)
        is_direct = path == "/predict" and method == "POST" and not self.is_extended()
        try:
            if is_direct:
                await self._predict(scope, body, response)
            else:
                await self._route(scope, body, response)
        except Exception as error:
            if response.status:
                raise
            await self.refuse(error, scope, response.send)
        finally:
            body.reservation.release()
            response.reservation.release()
        route = "/predict" if is_direct else getattr(scope.get("route"), "path", "other")
        method = method if method in _METHODS else "other"
        seconds = perf_counter() - began
        self.service.metrics.finished((method, route, response.status, seconds, request_id))

    async def _predict(self, scope: Scope, body: RequestBody, response: "_Response") -> None:
        self.service.access.require_scorer(scope)
        answer = await self.service.dispatcher.predict(await body.read(), body.receive)
        fields = [(b"content-length", b"%d" % len(answer)), _JSON]
        await response.send({"type": "http.response.start", "status": 200, "headers": fields})
        await response.send({"type": "http.response.body", "body": answer})

    async def _route(self, scope: Scope, body: RequestBody, response: "_Response") -> None:
        """The time limit runs from the body's last piece until the response starts."""
        loop, seconds = asyncio.get_running_loop(), self._settings.request_timeout
        arrived = dict(scope)  # routing changes the scope

        async def receive() -> Message:
            message = await body.receive()
            if message["type"] == "http.request" and not (response.status or limit.expired()):
                limit.reschedule(loop.time() + seconds + body.size / _SLOWEST_DISK)
            return message

        async def send(message: Message) -> None:
            if not (response.status or limit.expired()):
                limit.reschedule(None)
            if message["type"] == "http.response.start" and arrived.get("root_path"):
                self._prefix.fix_location(arrived, message)
            await response.send(message)

        try:
            async with asyncio.timeout(seconds) as limit:
                await self._routes(scope, receive, send)
        except TimeoutError:
            raise timed_out(self._settings) from None

    async def refuse(self, error: Exception, scope: Scope, send: Send) -> None:
        refusal, request_id = to_api_error(error), scope[_REQUEST_ID]
        if refusal is None:
            log("fault", level="error", request_id=request_id, **fault(error))
            message = "The service failed. Its log has the details under this request id."
            refusal = APIError(500, "internal_error", message)
        # The router names the methods of only the first route that has the path.
        if refusal.status == 405 and (methods := self._methods_of(scope[_ROUTE_PATH])):
            refusal.headers = {"Allow": ", ".join(sorted(methods))}
        if refusal.problems and self.service.access.may_see_values(scope):
            refusal = refusal.with_hints()
        response = refusal.response(request_id, self._settings.max_errors)
        fields = response.raw_headers
        await send({"type": "http.response.start", "status": refusal.status, "headers": fields})
        await send({"type": "http.response.body", "body": response.body})


def answering_errors(routes: ASGIApp) -> ASGIApp:
    """Turn the routes' failures into responses at once, so that added middleware sees them."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_watched(message: Message) -> None:
            nonlocal started
            await send(message)
            started = True

        try:
            await routes(scope, receive, send_watched)
        except Exception as error:
            if started or scope["type"] != "http":
                raise
            await scope["app"].request_middleware.refuse(error, scope, send)

    return app


def _limit_of(path: str, headers: dict[bytes, bytes]) -> str:
    if not path.endswith(_UPLOAD_ROUTES):  # those check the key before they read
        return "max_body_bytes"
    is_upload = headers.get(b"content-type", b"").lower().startswith(b"multipart/")
    return "max_upload_bytes" if is_upload else "max_train_body_bytes"


class _Response:
    """Wraps ASGI's `send`. A large answer counts against `pool` until the caller has taken it."""

    def __init__(self, send: Send, request_id: str, pool: MemoryPool | None) -> None:
        self._send, self._pool = send, pool
        self._added = (b"x-request-id", request_id.encode()), NO_SNIFFING
        self.status, self.reservation = 0, Reservation()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            fields = message["headers"] = [*message.get("headers", ()), *self._added]
            if self._pool and (size := int(dict(fields).get(b"content-length", 0))) > _PIECE:
                self.reservation.hold(self._pool, size)
            self.status = message["status"]
        elif len(body := message.get("body", b"")) > _PIECE:
            # The server buffers whatever it is given, and waits only between messages.
            for at in range(0, len(body), _PIECE):
                await self._send({**message, "body": body[at : at + _PIECE], "more_body": True})
            message = {**message, "body": b""}
        await self._send(message)
