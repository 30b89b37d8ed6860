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
from app.serving.model_cache import ModelCache
from app.settings import Settings
from fm_core.errors import FMError
from fm_core.options import DEFAULT_NAME
from fm_core.storage.registry import Registry

_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class WelcomeMessage:
    """Output that is not a terminal may be a log, so it gets neither the key nor training values.

    A model is loaded as a worker would load it, so no kernel is left to compile once the lines are
    shown. The training line appears only where it cannot add a version to a model of the user's.
    """

    def __init__(self, settings: Settings, on_terminal: bool) -> None:
        self._settings, self._key = settings, None
        if on_terminal:
            with suppress(OSError):  # The service starts without a key, and logs why.
                self._key = admin_key(settings)
        self._request: dict[str, Any] | None = None
        self._offers_training = False
        with suppress(FMError, APIError, OSError):  # The service logs what is damaged.
            registry = Registry(settings.home)
            names = registry.names()
            if names:
                name = DEFAULT_NAME if DEFAULT_NAME in names else names[0]
                loaded = ModelCache(registry, settings).get(name)
                is_demo = demo.is_demo(loaded.predictor)
                row = loaded.schema.example(with_values=on_terminal or is_demo)
                self._request = {"model": name, "features": row}
            self._offers_training = not names or (names == [DEFAULT_NAME] and is_demo)

    def print_when_listening(self) -> None:
        """Print once the port is ours. Before that, the link could give the key to a stranger."""

        def show() -> None:
            print(self.text(_wait_for_url() + self._settings.root_path), flush=True)

        threading.Thread(target=show, name="welcome", daemon=True).start()

    def text(self, url: str) -> str:
        """Return the message for a service at `url`.

        The key is in the link's fragment, which a browser never sends, so no log or Referer has it.
        The row is JSON, which escapes control characters, so no value can act on the terminal.
        """
        if self._key:
            parts = [f"Open the console, signed in:\n{url}/#key={quote(self._key, safe='')}"]
            auth_header = shlex.join(["-H", f"Authorization: Bearer {self._key}"])
        else:
            parts = [f"Open the console, with the key that `fm key` prints:\n{url}/"]
            auth_header = '-H "Authorization: Bearer $FM_API_KEY"'

        def curl(route: str, needs_key: bool, *arguments: str) -> str:
            header = [auth_header] if needs_key else []
            words = ["curl", shlex.quote(url + route), *header, *map(shlex.quote, arguments)]
            return " ".join(words)

        if self._request:
            body = "-H", "Content-Type: application/json", "-d", json.dumps(self._request)
            parts.append(f"Predict:\n{curl('/predict', bool(self._settings.api_key), *body)}")
        if self._key and self._offers_training:
            options = json.dumps({"target": demo.TARGET})
            form = "-F", f'file=@"{demo.SAMPLE}"', "-F", f"options={options}"
            parts.append(f"Train on a file:\n{curl('/train', True, *form)}")
        if self._key:
            parts.append(f"List the training jobs:\n{curl('/jobs', True)}")
        return "".join(f"\n{part}\n" for part in parts)


def _wait_for_url() -> str:
    """Wait until this process listens, and return its URL. Only then is a port of 0 resolved."""
    process = psutil.Process()
    # Before psutil 6, which kserve does not allow, this method had its older name.
    connections = getattr(process, "net_connections", None) or process.connections
    while True:
        for connection in connections("tcp"):
            if connection.status == psutil.CONN_LISTEN:
                host = _LOOPBACK_FOR_WILDCARD.get(connection.laddr.ip, connection.laddr.ip)
                return f"http://{f'[{host}]' if ':' in host else host}:{connection.laddr.port}"
        time.sleep(0.05)
