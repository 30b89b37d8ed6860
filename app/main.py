"""The FastAPI application. Run it with `fm serve` or `uvicorn app.main:app`.

A request passes through these layers, from the outside in:

1. `PathPrefixMiddleware` accounts for the path prefix of a proxy.
2. `RequestMiddleware` assigns the request id, limits the body, and records metrics.
3. `FastPathMiddleware`, which is optional, answers POST /predict without FastAPI's routing.
4. `TimeoutMiddleware` limits the time until the response starts.
5. Any middleware that a user has added with `app.add_middleware` runs next.
6. `ErrorMiddleware` turns an exception into an error response.
7. FastAPI's router calls the route.
"""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api import errors, openapi
from app.api.auth import Authorizer
from app.api.kserve import routes as kserve
from app.api.middleware import RequestMiddleware, TimeoutMiddleware
from app.api.path_prefix import PathPrefixMiddleware
from app.api.routes import models, operations, scoring, training
from app.console import pages
from app.errors import APIError
from app.service import Service
from app.settings import Settings


class Runtime(NamedTuple):
    """What a started application holds. `entry` is the outermost layer of its middleware."""

    service: Service
    auth: Authorizer
    entry: ASGIApp
    fast_path: ASGIApp | None


class Application(FastAPI):
    """A FastAPI application that starts its `Service` at start-up, or else at the first request.

    Args:
        settings: The settings. By default they are read from the environment at the start.
        use_fast_path: Whether `app.fastpath` may answer /predict. The answers are the same
            without it, but slower.
    """

    def __init__(self, settings: Settings | None = None, use_fast_path: bool = True) -> None:
        super().__init__(
            title="fm-service",
            summary="Train and serve Factorization Machines from raw rows.",
            version=operations.RELEASE,
            openapi_url=None,
            lifespan=Application._lifespan,
        )
        self._settings, self.use_fast_path = settings, use_fast_path
        self._runtime: Runtime | None = None
        self._start_lock = threading.Lock()
        errors.install_handlers(self)
        for module in (scoring, training, models, operations, kserve, openapi, pages):
            self.include_router(module.router)
        self.mount("/console/static", StaticFiles(packages=[("app.console", "static")]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.runtime.entry if scope["type"] == "http" else super().__call__
        await handler(scope, receive, send)

    @property
    def runtime(self) -> Runtime:
        if self._runtime:
            return self._runtime
        with self._start_lock:
            self._runtime = self._runtime or self._start()
            return self._runtime

    @property
    def service(self) -> Service:
        return self.runtime.service

    def close(self) -> None:
        """Stop the background threads. A running job is queued again."""
        runtime, self._runtime = self._runtime, None
        if runtime:
            runtime.service.close()

    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or openapi.complete_document(super().openapi())

    def is_customized(self) -> bool:
        """Whether a user has added middleware or dependencies, which the fast path would skip."""
        has_middleware = len(self.user_middleware) > 1  # One of them is ErrorMiddleware.
        return has_middleware or bool(self.dependency_overrides or self.router.dependencies)

    def allowed_methods(self, path: str) -> set[str]:
        """Return the HTTP methods of all routes that match the path."""
        methods: set[str] = set()
        for route in iter_route_contexts(self.routes):
            if (pattern := getattr(route, "path_regex", None)) and pattern.match(path):
                methods |= route.methods or {"GET"}  # The static files' mount lists no methods.
        return methods | {"HEAD"} if "GET" in methods else methods

    def _start(self) -> Runtime:
        settings = self._settings or Settings()
        service, auth, fast_path = Service(settings), Authorizer(settings), None
        stack: ASGIApp = TimeoutMiddleware(super().__call__, settings.request_timeout)
        if self.use_fast_path:
            from app.fastpath.middleware import FastPathMiddleware

            stack = fast_path = FastPathMiddleware(stack, service, auth, self.is_customized)
        stack = RequestMiddleware(stack, service, partial(errors.error_response, self))
        stack = PathPrefixMiddleware(stack, settings.root_path, self.allowed_methods)
        return Runtime(service, auth, stack, fast_path)

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        self.close()
        with suppress(APIError):  # /ready reports a model that does not load.
            await asyncio.to_thread(self.service.models.refresh)
        yield
        await asyncio.to_thread(self.close)


app = Application()
