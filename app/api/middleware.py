"""The ASGI middleware that gives every request its id, its limits and its place in the metrics."""

import asyncio
import re
import secrets
from collections.abc import Callable
from http import HTTPMethod
from itertools import count
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.path_prefix import ROUTE_PATH
from app.api.request_body import BodyLimits, RequestBody
from app.service import Service
from app.serving.admission.memory import MemoryPool, Reservation

REQUEST_ID = "fm.request_id"
"""The key under which the scope holds the request's id."""
NO_SNIFF_HEADER = b"x-content-type-options", b"nosniff"
REQUEST_ID_PATTERN = rb"[A-Za-z0-9_.:=-]{1,128}"

_is_valid_id = re.compile(REQUEST_ID_PATTERN).fullmatch
_METHODS = frozenset(method.value for method in HTTPMethod)
_RESPONSE_CHUNK_BYTES = 1 << 20
_MIN_DISK_SPEED = 5e6
"""In bytes a second. An upload's time limit grows by the time that storing it may take."""


class RequestIds:
    """Generates request ids from a random prefix and a counter, which is cheaper than a UUID."""

    def __init__(self) -> None:
        self._prefix, self._numbers = secrets.token_hex(6), count(1)

    def assign(self, given: bytes | None) -> str:
        """Return the caller's X-Request-ID if it is safe to log, and otherwise a new id."""
        if given and _is_valid_id(given):
            return given.decode()
        return f"{self._prefix}-{next(self._numbers)}"


class RequestMiddleware:
    """Assign the request id, limit the memory of body and response, and record the request.

    `on_error` builds the response to an exception that no inner layer has answered.
    """

    def __init__(
        self, app: ASGIApp, service: Service, on_error: Callable[[Exception, Scope], ASGIApp]
    ) -> None:
        self._app, self._metrics, self._on_error = app, service.metrics, on_error
        self._request_ids, self._body_limits = RequestIds(), BodyLimits(service.settings)
        self._response_pool = MemoryPool(service.settings.max_response_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, headers, method = perf_counter(), dict(scope["headers"]), scope["method"]
        request_id = scope[REQUEST_ID] = self._request_ids.assign(headers.get(b"x-request-id"))
        body = RequestBody(receive, scope[ROUTE_PATH], headers, self._body_limits)
        pool = self._response_pool if method == "POST" else None
        response = _ResponseSender(send, request_id, pool)
        try:
            await self._app(scope, body.receive, response.send)
        except Exception as error:
            if response.status:
                raise
            await self._on_error(error, scope)(scope, receive, response.send)
        finally:
            body.reservation.release()
            response.reservation.release()
        route = getattr(scope.get("route"), "path", "other")
        method = method if method in _METHODS else "other"
        seconds = perf_counter() - started
        self._metrics.record_request((method, route, response.status, seconds, request_id))


class _ResponseSender:
    """Wraps ASGI's `send` to add our headers and to note the status.

    A large response counts against `pool` until the caller has read it. It is sent in chunks,
    because the server buffers a whole message and applies backpressure only between messages.
    """

    def __init__(self, send: Send, request_id: str, pool: MemoryPool | None) -> None:
        self._send, self._pool = send, pool
        self._extra_headers = (b"x-request-id", request_id.encode()), NO_SNIFF_HEADER
        self.status, self.reservation = 0, Reservation()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = message["headers"] = [*message.get("headers", ()), *self._extra_headers]
            size = int(dict(headers).get(b"content-length", 0))
            if self._pool and size > _RESPONSE_CHUNK_BYTES:
                self.reservation.reserve(self._pool, size)
            self.status = message["status"]
        elif len(body := message.get("body", b"")) > _RESPONSE_CHUNK_BYTES:
            for start in range(0, len(body), _RESPONSE_CHUNK_BYTES):
                chunk = body[start : start + _RESPONSE_CHUNK_BYTES]
                await self._send({**message, "body": chunk, "more_body": True})
            message = {**message, "body": b""}
        await self._send(message)


class TimeoutMiddleware:
    """Raise TimeoutError unless the response starts within `seconds` of the body's last chunk."""

    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app, self._seconds = app, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        loop, seconds, started = asyncio.get_running_loop(), self._seconds, False

        async def receive_and_extend() -> Message:
            nonlocal seconds
            message = await receive()
            if message["type"] == "http.request" and not (started or timeout.expired()):
                seconds += len(message["body"]) / _MIN_DISK_SPEED
                timeout.reschedule(loop.time() + seconds)
            return message

        async def send_and_disarm(message: Message) -> None:
            nonlocal started
            if not (started or timeout.expired()):
                timeout.reschedule(None)
            started = True
            await send(message)

        async with asyncio.timeout(seconds) as timeout:
            await self._app(scope, receive_and_extend, send_and_disarm)
