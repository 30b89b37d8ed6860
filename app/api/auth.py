"""Decide what a caller may do, from the bearer key that it sends.

The admin key allows everything. The API key, if one is set, is needed for scoring. A caller's
address is never trusted, because behind a proxy on the same machine every caller looks local.
"""

import fcntl
import logging
import os
import secrets
from contextlib import suppress

from starlette.types import Scope

from app.errors import APIError
from app.logs import log_event
from app.settings import Settings
from fm_core.storage.permissions import make_private_folder, open_private

_ADMIN_SOURCE = "what `fm key` prints on the server, with the service's FM_HOME and FM_ADMIN_KEY"


class Authorizer:
    """The access rules. The `require_*` methods raise a 401, and the others return a bool.

    Creating it stores the admin key, so that the key exists from the first start. If that fails,
    nobody is the admin until the key can be read or stored.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api_key = settings.api_key.get_secret_value() if settings.api_key else None
        self._admin_key: str | None = None
        try:
            admin_key(settings)
        except OSError as error:
            advice = "Set FM_ADMIN_KEY for admin routes."
            reason = f"admin.key cannot be used: {error.strerror}. {advice}"
            log_event("admin_key_unavailable", logging.ERROR, reason=reason)

    def is_admin(self, scope: Scope) -> bool:
        return _is_test_client(scope) or self._has_admin_key(scope)

    def may_score(self, scope: Scope) -> bool:
        return not self._api_key or _has_key(scope, self._api_key) or self._has_admin_key(scope)

    def may_list(self, scope: Scope) -> bool:
        """Whether the caller may see which models exist."""
        return self.may_score(scope) or _is_test_client(scope)

    def may_see_values(self, scope: Scope) -> bool:
        """Whether hints and examples may quote the training rows. Either key allows it."""
        return _has_key(scope, self._api_key) or self.is_admin(scope)

    def require_admin(self, scope: Scope) -> None:
        if not self.is_admin(scope):
            raise _unauthorized(scope, "the admin key", _ADMIN_SOURCE)

    def require_scorer(self, scope: Scope) -> None:
        if not self.may_score(scope):
            raise _unauthorized(scope, "the API key", "the service's FM_API_KEY")

    def require_lister(self, scope: Scope) -> None:
        if not self.may_list(scope):
            self.require_scorer(scope)

    def _has_admin_key(self, scope: Scope) -> bool:
        if self._admin_key is None:
            with suppress(OSError):
                self._admin_key = admin_key(self._settings)
        return _has_key(scope, self._admin_key)


def admin_key(settings: Settings) -> str:
    """Return FM_ADMIN_KEY, or else the key in FM_HOME/admin.key, which the first call generates."""
    if settings.admin_key:
        return settings.admin_key.get_secret_value()
    path = settings.home / "admin.key"
    with suppress(FileNotFoundError):  # Reading without a lock also works in a read-only home.
        if key := path.read_text().strip():
            return key
    make_private_folder(settings.home)
    with os.fdopen(open_private(path), "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not (key := file.read().strip()):
            key = secrets.token_urlsafe(32)
            file.write(f"{key}\n")
        return key


def _unauthorized(scope: Scope, key_name: str, source: str) -> APIError:
    reason = f"That is not {key_name}." if _bearer_token(scope) else f"This route needs {key_name}."
    advice = f"Send the header `Authorization: Bearer KEY`, where KEY is {source}."
    return APIError(401, "unauthorized", f"{reason} {advice}")


def _bearer_token(scope: Scope) -> bytes:
    scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def _has_key(scope: Scope, key: str | None) -> bool:
    return key is not None and secrets.compare_digest(_bearer_token(scope), key.encode())


def _is_test_client(scope: Scope) -> bool:
    """Whether Starlette's TestClient made the request, without posing as another address.

    The client's name alone proves nothing, because a server may copy it from X-Forwarded-For. No
    header can add the debug extension, which only the TestClient offers.
    """
    extensions, client = scope.get("extensions") or (), scope.get("client") or [""]
    return "http.response.debug" in extensions and client[0] == "testclient"
