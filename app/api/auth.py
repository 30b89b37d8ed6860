"""Who may do what: anyone, whoever may score, and the admin.

A caller's address earns it nothing: behind a proxy on the same machine, every caller is local.
"""

import fcntl
import os
import secrets
from contextlib import suppress

from starlette.types import Scope

from app.errors import APIError
from app.settings import Settings
from fm_core.storage.permissions import make_private_folder, open_private

_ADMIN_SOURCE = "what `fm key` prints on the server, with the service's FM_HOME and FM_ADMIN_KEY"


class Authorizer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api_key = settings.api_key.get_secret_value() if settings.api_key else None
        self._admin_key: str | None = None

    def is_admin(self, scope: Scope) -> bool:
        return _is_in_process(scope) or self._sends_admin_key(scope)

    def may_score(self, scope: Scope) -> bool:
        return not self._api_key or _sends(scope, self._api_key) or self._sends_admin_key(scope)

    def may_list(self, scope: Scope) -> bool:
        return self.may_score(scope) or _is_in_process(scope)

    def may_see_values(self, scope: Scope) -> bool:
        """Whether hints and examples may quote the training rows. Either key allows it."""
        return _sends(scope, self._api_key) or self.is_admin(scope)

    def require_admin(self, scope: Scope) -> None:
        if not self.is_admin(scope):
            raise _unauthorized(scope, "the admin key", _ADMIN_SOURCE)

    def require_scorer(self, scope: Scope) -> None:
        if not self.may_score(scope):
            raise _unauthorized(scope, "the API key", "the service's FM_API_KEY")

    def require_lister(self, scope: Scope) -> None:
        if not self.may_list(scope):
            self.require_scorer(scope)

    def _sends_admin_key(self, scope: Scope) -> bool:
        if self._admin_key is None:
            with suppress(OSError):  # nobody is the admin until the key can be read or stored
                self._admin_key = admin_key(self._settings)
        return _sends(scope, self._admin_key)


def admin_key(settings: Settings) -> str:
    """FM_ADMIN_KEY, or the key under FM_HOME, which the first caller generates."""
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    path = settings.home / "admin.key"
    with suppress(FileNotFoundError):  # reading alone also works in a read-only home
        if key := path.read_text().strip():
            return key
    make_private_folder(settings.home)
    with os.fdopen(open_private(path), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not (key := file.read().strip()):
            key = secrets.token_urlsafe(32)
            file.write(f"{key}\n")
        return key


def _unauthorized(scope: Scope, which: str, source: str) -> APIError:
    reason = f"That is not {which}." if _bearer(scope) else f"This route needs {which}."
    advice = f"Send the header `Authorization: Bearer KEY`, where KEY is {source}."
    return APIError(401, "unauthorized", f"{reason} {advice}")


def _bearer(scope: Scope) -> bytes:
    scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return given.strip() if scheme.lower() == b"bearer" else b""


def _sends(scope: Scope, key: str | None) -> bool:
    return key is not None and secrets.compare_digest(_bearer(scope), key.encode())


def _is_in_process(scope: Scope) -> bool:
    """Whether Starlette's TestClient made the request, without posing as another address.

    The name alone proves nothing, because a server may copy it from X-Forwarded-For. No header can
    add the extension, which only the TestClient offers.
    """
    offered, client = scope.get("extensions") or (), scope.get("client") or [""]
    return "http.response.debug" in offered and client[0] == "testclient"
