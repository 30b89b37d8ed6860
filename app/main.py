"""The application: `uvicorn app.main:app`."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from fastapi.routing import iter_route_contexts
from starlette.types import ASGIApp, Receive, Scope, Send

from app import console
from app.api import openapi
from app.api.kserve import routes as kserve
from app.api.middleware import RequestMiddleware, answering_errors
from app.api.routes import models, operations, scoring, training
from app.errors import APIError
from app.service import Service
from app.settings import Settings


class Application(FastAPI):
    """FastAPI behind the gateway. Settings are read at start-up, or else at the first request."""

    def __init__(self, settings: Settings | None = None) -> None:
        super().__init__(
            title="fm-service",
            summary="Train and serve Factorization Machines from raw rows.",
            version=operations.RELEASE,
            openapi_url=None,
            lifespan=Application._lifespan,
        )
        self._settings, self._starting = settings, threading.Lock()
        self._request_middleware: RequestMiddleware | None = None
        for part in (scoring, training, models, operations, kserve, openapi):
            self.include_router(part.router)
        console.mount(self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await (self._request_middleware or self.request_middleware)(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)

    @property
    def service(self) -> Service:
        return self.request_middleware.service

    def close(self) -> None:
        """Stop the background threads. A running job is queued again."""
        request_middleware, self._request_middleware = self._request_middleware, None
        if request_middleware:
            request_middleware.service.close()

    def build_middleware_stack(self) -> ASGIApp:
        # Without Starlette's error layers: every failure reaches the gateway, and gets one shape.
        stack: ASGIApp = AsyncExitStackMiddleware(self.router)
        if self.user_middleware:
            stack = answering_errors(stack)
        for middleware, arguments, keywords in reversed(self.user_middleware):
            stack = middleware(stack, *arguments, **keywords)
        return stack

    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or openapi.complete(super().openapi())

    def _is_extended(self) -> bool:
        """Whether someone has added what the short cuts for /predict would skip."""
        return bool(self.user_middleware or self.dependency_overrides or self.router.dependencies)

    def _methods_of(self, path: str) -> set[str]:
        """The methods that any route has for this path."""
        methods: set[str] = set()
        for route in iter_route_contexts(self.routes):
            if (pattern := getattr(route, "path_regex", None)) and pattern.match(path):
                methods |= route.methods or {"GET"}  # the console's files are a mount, with none
        return methods | {"HEAD"} if "GET" in methods else methods

    @property
    def request_middleware(self) -> RequestMiddleware:
        with self._starting:
            if self._request_middleware is None:
                service = Service(self._settings or Settings())
                self._request_middleware = RequestMiddleware(
                    super().__call__, service, self._is_extended, self._methods_of
                )
            return self._request_middleware

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        self.close()
        with suppress(APIError):  # /ready reports it
            await asyncio.to_thread(self.service.models.follow)
        yield
        await asyncio.to_thread(self.close)


app = Application()
