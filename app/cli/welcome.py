"""What `fm serve` prints once it listens: a link to the console, and curl lines to try."""

import json
import shlex
import threading
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import psutil

from app import demo
from app.api.auth import admin_key
from app.errors import APIError
from app.serving.model_cache import LoadedModel, ModelCache
from app.settings import Settings
from fm_core.errors import FMError
from fm_core.options import DEFAULT_NAME
from fm_core.storage.registry import Registry

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Welcome:
    """Anything but a terminal may be a log, so it gets neither the key nor training values."""

    def __init__(self, settings: Settings, on_terminal: bool) -> None:
        self._settings, self._key = settings, None
        if on_terminal:
            with suppress(OSError):  # the service starts without a key, and logs why
                self._key = admin_key(settings)
        self._request: dict[str, Any] | None = None
        self._offers_training = False
        with suppress(FMError, APIError, OSError):  # the service logs what is damaged
            registry = Registry(settings.home)
            names = registry.names()
            loaded = _first_model(registry, settings, names) if names else None
            if loaded:
                row = loaded.schema.example(on_terminal or demo.is_demo(loaded.predictor))
                self._request = {"model": loaded.name, "features": row}
            # A pasted line must not replace a model of the user's, or add a rival to it.
            self._offers_training = not loaded or (
                names == [DEFAULT_NAME] and demo.is_demo(loaded.predictor)
            )

    def print_when_listening(self) -> None:
        """Until the port is ours, a link would lead nowhere, or hand the key to another program."""

        def show() -> None:
            print(self.text(_own_url() + self._settings.root_path), flush=True)

        threading.Thread(target=show, name="welcome", daemon=True).start()

    def text(self, url: str) -> str:
        if self._key:
            # A browser never sends the fragment, so it is in no access log and no Referer.
            parts = [f"Open the console, signed in:\n{url}/#key={quote(self._key, safe='')}"]
            signed = shlex.join(["-H", f"Authorization: Bearer {self._key}"])
        else:
            parts = [f"Open the console, with the key that `fm key` prints:\n{url}/"]
            signed = '-H "Authorization: Bearer $FM_API_KEY"'

        def curl(route: str, needs_key: bool, *arguments: str) -> str:
            words = [shlex.join(["curl", url + route]), signed * needs_key, shlex.join(arguments)]
            return " ".join(filter(None, words))

        if self._request:
            # JSON escapes control characters, so no value can act on the terminal.
            body = "-H", "Content-Type: application/json", "-d", json.dumps(self._request)
            parts.append(f"Predict:\n{curl('/predict', bool(self._settings.api_key), *body)}")
        if self._key and self._offers_training:
            options = json.dumps({"target": demo.TARGET})
            form = "-F", f'file=@"{demo.SAMPLE}"', "-F", f"options={options}"
            parts.append(f"Train on a file:\n{curl('/train', True, *form)}")
        if self._key:
            parts.append(f"List the training jobs:\n{curl('/jobs', True)}")
        return "".join(f"\n{part}\n" for part in parts)


def _first_model(registry: Registry, settings: Settings, names: list[str]) -> LoadedModel:
    # Loaded as a worker would, so that no kernel is left to compile once the line is shown.
    return ModelCache(registry, settings).get(DEFAULT_NAME if DEFAULT_NAME in names else names[0])


def _own_url() -> str:
    """Wait until this process listens. With port 0, only then is the port known."""
    while True:
        for connection in psutil.Process().net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN:
                host = _LOOPBACK_OF.get(connection.laddr.ip, connection.laddr.ip)
                return f"http://{f'[{host}]' if ':' in host else host}:{connection.laddr.port}"
        time.sleep(0.05)
