"""Serve under a path prefix, whether or not the proxy in front strips it."""

from collections.abc import Callable, Collection
from functools import lru_cache, partial

from starlette.datastructures import URL, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ROUTE_PATH = "fm.route_path"
"""The key under which the scope holds the path without the prefix, as the routes match it."""


class PathPrefixMiddleware:
    """Put the prefix in the scope's `root_path` and `path`, and in any Location header.

    A `root_path` that the server or an outer app has already set takes the place of `prefix`.
    `allowed_methods` returns the methods that the app has for a path without the prefix.
    """

    def __init__(
        self, app: ASGIApp, prefix: str, allowed_methods: Callable[[str], Collection[str]]
    ) -> None:
        self._app, self._prefix = app, prefix
        self._allowed_methods = lru_cache(256)(allowed_methods)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._prefix and not scope.get("root_path"):
            scope["root_path"] = self._prefix
            scope["path"] = self._with_prefix(self._prefix, scope["path"])
        prefix = scope.get("root_path") or ""
        scope[ROUTE_PATH] = scope["path"].removeprefix(prefix)
        if prefix:
            send = partial(self._send, send, scope, prefix)
        await self._app(scope, receive, send)

    async def _send(self, send: Send, scope: Scope, prefix: str, message: Message) -> None:
        if b"location" in dict(message.get("headers", ())):
            self._rewrite_location(MutableHeaders(scope=message), prefix, URL(scope=scope))
        await send(message)

    def _rewrite_location(self, headers: MutableHeaders, prefix: str, request_url: URL) -> None:
        """Turn a link to this service into a path under the prefix.

        The host and scheme are dropped, because those that the proxy used are not the caller's.
        """
        location = URL(headers["location"])
        if location.path.startswith("/") and location.netloc in ("", request_url.netloc):
            path = self._with_prefix(prefix, location.path)
            headers["location"] = str(location.replace(scheme="", netloc="", path=path))

    def _with_prefix(self, prefix: str, path: str) -> str:
        """Return the path with the prefix in front, whether or not it already had it.

        Under a prefix such as /v2, some of our own paths only look as if they had the prefix.
        """
        if f"{path}/".startswith(f"{prefix}/") and not self._allowed_methods(path):
            path = path.removeprefix(prefix) or "/"
        return prefix + path
