"""What every request passes through: its id, the size limit, errors, metrics and the log.

POST /predict is answered here, without FastAPI's routing, which would halve its throughput.
"""

import re
import secrets
from http import HTTPMethod
from itertools import count
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import Refusal, as_refusal
from app.monitoring.logs import fault, log
from app.service import Service

_is_plain_id = re.compile(rb"[\w.:=-]{1,128}").fullmatch
_JSON = b"content-type", b"application/json"
_NO_SNIFFING = b"x-content-type-options", b"nosniff"
_METHODS = frozenset(method.value for method in HTTPMethod)
_UPLOAD_ROUTES = ("/train", "/preview", "/import")


class Gateway:
    def __init__(self, routes: ASGIApp, service: Service) -> None:
        self.service, self._routes = service, routes
        self._id_prefix, self._numbers = secrets.token_hex(6), count(1)
        self._max_body = int(service.settings.max_body_bytes)

    def request_id(self, given: bytes | None) -> str:
        if given and _is_plain_id(given):
            return given.decode()
        return f"{self._id_prefix}-{next(self._numbers)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, service, headers = perf_counter(), self.service, dict(scope["headers"])
        request_id = self.request_id(headers.get(b"x-request-id"))
        method, named = scope["method"], (b"x-request-id", request_id.encode())
        if scope["path"] == "/predict" and method == "POST":
            route, status = "/predict", 200
            try:
                service.access.require_scorer(scope)
                if int(headers.get(b"content-length", 0)) > self._max_body:
                    raise self._too_large("max_body_bytes")
                message = await receive()
                body = message.get("body", b"")
                if message.get("more_body"):
                    body = await self._rest(body, receive)
                answer = await service.dispatcher.predict(body)
            except Exception as error:
                status = await self._refuse(error, request_id, send)
            else:
                fields = [_JSON, (b"content-length", b"%d" % len(answer)), named]
                await send({"type": "http.response.start", "status": 200, "headers": fields})
                await send({"type": "http.response.body", "body": answer})
        else:
            status = await self._route(scope, receive, send, headers, request_id)
            route = getattr(scope.get("route"), "path", "other")
            method = method if method in _METHODS else "other"
        service.metrics.finished((method, route, status, perf_counter() - began, request_id))

    async def _rest(self, start: bytes, receive: Receive) -> bytes:
        parts, more = [start], True
        receive = self._limited(receive, "max_body_bytes", 0, len(start))
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            parts.append(message.get("body", b""))
            more = message.get("more_body", False)
        return b"".join(parts)

    async def _route(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: dict[bytes, bytes],
        request_id: str,
    ) -> int:
        status, limit = 0, "max_body_bytes"
        if scope["path"].endswith(_UPLOAD_ROUTES):  # these check the key before they read
            is_upload = headers.get(b"content-type", b"").lower().startswith(b"multipart/")
            limit = "max_upload_bytes" if is_upload else "max_train_body_bytes"

        async def send_named(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                named = b"x-request-id", request_id.encode()
                message["headers"] = [*message.get("headers", ()), named, _NO_SNIFFING]
            await send(message)

        try:
            declared = int(headers.get(b"content-length", 0))
            await self._routes(scope, self._limited(receive, limit, declared), send_named)
        except Exception as error:
            if status:
                raise
            return await self._refuse(error, request_id, send)
        return status

    def _limited(self, receive: Receive, setting: str, declared: int, size: int = 0) -> Receive:
        most = getattr(self.service.settings, setting)

        async def receive_within_limit() -> Message:
            nonlocal size
            if declared <= most:
                message = await receive()
                size += len(message.get("body", b""))
                if size <= most:
                    return message
            raise self._too_large(setting)

        return receive_within_limit

    def _too_large(self, setting: str) -> Refusal:
        most = getattr(self.service.settings, setting).human_readable()
        return Refusal(413, "too_large", f"The body is larger than {most} (FM_{setting.upper()}).")

    async def _refuse(self, error: Exception, request_id: str, send: Send) -> int:
        refusal = as_refusal(error)
        if refusal is None:
            log("fault", level="error", request_id=request_id, **fault(error))
            message = "The service failed. Its log has the details under this request id."
            refusal = Refusal(500, "internal_error", message)
        response = refusal.response(request_id, self.service.settings.max_errors)
        fields = [*response.raw_headers, (b"x-request-id", request_id.encode()), _NO_SNIFFING]
        await send({"type": "http.response.start", "status": refusal.status, "headers": fields})
        await send({"type": "http.response.body", "body": response.body})
        return refusal.status
