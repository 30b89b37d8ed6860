"""How `fm serve` runs uvicorn."""

import multiprocessing.process
import os
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import uvicorn
from uvicorn.supervisors import Multiprocess

from app.monitoring.logs import SERVER_LOGGING
from app.processes import quick_imports
from app.settings import Settings

if TYPE_CHECKING:
    from app.main import Application

_GIL_TURN = 0.001  # seconds; a small request waits this long for a thread with a large one


class _Config(uvicorn.Config):
    listener: socket.socket  # for app.connections.acceptor


def run(settings: Settings, host: str, port: int, workers: int) -> None:
    _raise_descriptor_limit(settings)
    # uvicorn drains, and then raises the signal again. That is a success.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    config = _Config(
        f"{__name__}:worker_app",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        log_config=SERVER_LOGGING,
        access_log=False,  # the gateway keeps it
        proxy_headers=False,  # a forwarded address earns no trust
        server_header=False,
        http="app.fastpath.selected:Protocol",
        ws="none",
        lifespan="on",
        timeout_keep_alive=settings.keep_alive_seconds,
        timeout_graceful_shutdown=settings.drain_seconds,
        timeout_worker_healthcheck=60,  # a busy worker is not a dead one
    )
    sockets = [config.bind_socket()]
    config.listener = sockets[0]
    if workers > 1:
        Multiprocess(config, sockets=sockets).run()
        return
    config.load_app()
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run(sockets)


def _raise_descriptor_limit(settings: Settings) -> None:
    """The usual soft limit of 1,024 is too low for a server. Any process may raise its own."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * settings.max_connections + 1024
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    with suppress(ValueError, OSError):  # the limit on connections follows whatever it is
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def worker_app() -> "Application":
    """The app, in a process that is tuned for it."""
    with quick_imports():
        from app.main import app

    sys.setswitchinterval(_GIL_TURN)
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_end_with, args=(supervisor,), daemon=True).start()
    return app


def _end_with(supervisor: multiprocessing.process.BaseProcess) -> None:
    """Killing the supervisor must not leave workers behind, holding the port and training."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
