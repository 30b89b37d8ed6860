"""Who may do what: anyone, whoever may score, and the admin."""

import fcntl
import ipaddress
import os
import secrets
from functools import cached_property
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from app.errors import Refusal
from app.settings import Settings

_FORWARDING = ("forwarded", "x-forwarded", "x-original-", "via", "x-real-ip", "x-envoy-")
_IN_PROCESS_CLIENT = "testclient"  # no socket has this address


class Access:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api_key = settings.api_key and settings.api_key.get_secret_value()

    @cached_property
    def admin_key(self) -> str:
        return admin_key(self._settings)

    def is_admin(self, scope: Scope) -> bool:
        return _is_local(scope) or _carries(scope, self.admin_key)

    def may_score(self, scope: Scope) -> bool:
        return not self._api_key or _carries(scope, self._api_key, self.admin_key)

    def may_list(self, scope: Scope) -> bool:
        return self.may_score(scope) or _is_local(scope)

    def require_admin(self, scope: Scope) -> None:
        if not self.is_admin(scope):
            raise _missing_key("the admin key, which `fm key` prints on the server,")

    def require_scorer(self, scope: Scope) -> None:
        if not self.may_score(scope):
            raise _missing_key("the API key")

    def require_lister(self, scope: Scope) -> None:
        if not _is_local(scope):
            self.require_scorer(scope)


def admin_key(settings: Settings) -> str:
    """FM_ADMIN_KEY, or the key under FM_HOME, which the first caller generates."""
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    settings.home.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(settings.home / "admin.key", os.O_RDWR | os.O_CREAT, 0o600)
    with os.fdopen(descriptor, "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not (key := file.read().strip()):
            key = secrets.token_urlsafe(32)
            file.write(f"{key}\n")
        return key


def _missing_key(which: str) -> Refusal:
    return Refusal(401, "unauthorized", f"Send {which} as `Authorization: Bearer KEY`.")


def _carries(scope: Scope, *keys: str) -> bool:
    scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return scheme.lower() == b"bearer" and any(
        secrets.compare_digest(given.strip(), key.encode()) for key in keys
    )


def _is_local(scope: Scope) -> bool:
    """Whether a program on this machine made the request, and not for a web page or a stranger."""
    headers = Headers(scope=scope)
    if any(
        name.startswith(_FORWARDING) or name.endswith(("client-ip", "connecting-ip"))
        for name in headers
    ):
        return False
    host = headers.get("host", "")
    if any(origin.partition("://")[2] != host for origin in headers.getlist("origin")):
        return False
    client = (scope.get("client") or [""])[0]
    if client == _IN_PROCESS_CLIENT and host == "testserver":
        return True
    return (client == _IN_PROCESS_CLIENT or _is_loopback(client)) and _is_loopback(host)


def _is_loopback(host: str) -> bool:
    """For a bare address, or a Host header with its port."""
    try:
        name = host if host.count(":") > 1 and "[" not in host else urlsplit(f"//{host}").hostname
        if name == "localhost":
            return True
        address = ipaddress.ip_address(name or "")
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
