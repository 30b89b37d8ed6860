"""Serve under a path prefix, whether or not the proxy in front strips it."""

from collections.abc import Callable, Collection
from functools import lru_cache

from starlette.datastructures import URL, MutableHeaders
from starlette.types import Message, Scope


class PathPrefix:
    """`methods_of` gives the methods that the app has for a path without the prefix."""

    def __init__(self, prefix: str, methods_of: Callable[[str], Collection[str]]) -> None:
        self._prefix, self._methods_of = prefix, lru_cache(256)(methods_of)

    def enter(self, scope: Scope) -> str:
        """Put the prefix in the scope as ASGI has it, and return the path that routes match."""
        if prefix := scope.get("root_path"):  # the server or an outer app has done it
            return scope["path"].removeprefix(prefix)
        if not self._prefix:
            return scope["path"]
        path = self._without(self._prefix, scope["path"])
        scope["root_path"], scope["path"] = self._prefix, self._prefix + path
        return path

    def fix_location(self, scope: Scope, start: Message) -> None:
        """Make a response's link to this service a path under the prefix.

        It names no host or scheme, because those that the proxy used are not the caller's.
        """
        headers = MutableHeaders(scope=start)
        location = URL(headers.get("location", ""))
        if location.path.startswith("/") and location.netloc in ("", URL(scope=scope).netloc):
            prefix = scope["root_path"]
            path = prefix + self._without(prefix, location.path)
            headers["location"] = str(location.replace(scheme="", netloc="", path=path))

    def _without(self, prefix: str, path: str) -> str:
        # Under a prefix such as /v2, a path of our own only looks as if it still had the prefix.
        if f"{path}/".startswith(f"{prefix}/") and not self._methods_of(path):
            return path.removeprefix(prefix) or "/"
        return path
