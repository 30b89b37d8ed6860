"""Give every failure the same JSON error response."""

import json
import logging
from http import HTTPStatus
from typing import TYPE_CHECKING

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.middleware import REQUEST_ID
from app.api.path_prefix import ROUTE_PATH
from app.errors import APIError, invalid_request, to_api_error
from app.logs import describe_exception, log_event

if TYPE_CHECKING:
    from app.main import Application


def error_response(app: "Application", error: Exception, scope: Scope) -> Response:
    """Build the response to any exception. An unexpected one is logged and becomes a 500."""
    settings, request_id = app.service.settings, scope[REQUEST_ID]
    api_error = _translate(error, settings.request_timeout)
    if api_error is None:
        log_event("fault", logging.ERROR, request_id=request_id, **describe_exception(error))
        message = "The service failed. Its log has the details under this request id."
        api_error = APIError(500, "internal_error", message)
    # The router would name the methods of only the first route that has the path.
    if api_error.status == 405 and (methods := app.allowed_methods(scope[ROUTE_PATH])):
        api_error.headers = {"Allow": ", ".join(sorted(methods))}
    if api_error.details and app.runtime.auth.may_see_values(scope):
        api_error = api_error.with_hints()
    details = [d.model_dump(exclude_none=True) for d in api_error.details[: settings.max_errors]]
    body = {"error": str(api_error), "code": api_error.code, "detail": details}
    text = json.dumps(body | {"request_id": request_id})
    return Response(text, api_error.status, api_error.headers, "application/json")


def _translate(error: Exception, request_timeout: float) -> APIError | None:
    """Extend `to_api_error` with the exceptions of FastAPI, Starlette and asyncio."""
    if isinstance(error, RequestValidationError):
        return invalid_request(error.errors()[:100])
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        api_error = APIError(error.status_code, code, f"{error.detail.rstrip('.')}.")
        api_error.headers = dict(error.headers or {})
        return api_error
    if isinstance(error, ClientDisconnect):
        return APIError(400, "disconnected", "The caller left before the body ended.")
    if isinstance(error, TimeoutError):
        message = f"The request took over {request_timeout:g} s (FM_REQUEST_TIMEOUT)."
        return APIError(503, "timeout", message)
    return to_api_error(error)


class ErrorMiddleware:
    """Answer a route's exception at once, so that a user's middleware sees an ordinary response."""

    def __init__(self, app: ASGIApp, application: "Application") -> None:
        self._app, self._application = app, application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_and_note(message: Message) -> None:
            nonlocal started
            await send(message)
            started = True

        try:
            await self._app(scope, receive, send_and_note)
        except Exception as error:
            if started or scope["type"] != "http":
                raise
            await error_response(self._application, error, scope)(scope, receive, send)


def install_handlers(app: "Application") -> None:
    """Replace FastAPI's own error responses with ours.

    Its handlers pass every exception on: to `ErrorMiddleware` from a route, and to
    `RequestMiddleware` from a user's middleware.
    """

    async def reraise(_: Request, error: Exception) -> Response:
        raise error

    for error_class in (HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(error_class, reraise)
    app.add_middleware(ErrorMiddleware, application=app)
