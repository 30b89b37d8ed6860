"""How `fm serve` runs uvicorn, and how each worker process is set up."""

import multiprocessing.process
import os
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from app.logs import SERVER_LOGGING
from app.processes import gc_paused
from app.settings import Settings

_GIL_SWITCH_INTERVAL = 0.001
"""The seconds that a small request may wait for the GIL while a thread scores a large one."""


class _ServerConfig(uvicorn.Config):
    listener: socket.socket
    """The listening socket, from which `app.connections.acceptor` accepts bursts."""


def run(settings: Settings, host: str, port: int, workers: int) -> None:
    """Serve until SIGTERM or Ctrl-C.

    After SIGTERM, uvicorn drains the requests and raises the signal again. That exits with 0.
    """
    _raise_descriptor_limit(settings)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    config = _ServerConfig(
        f"{__name__}:worker_app",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        log_config=SERVER_LOGGING,
        access_log=False,  # The app writes its own.
        proxy_headers=False,  # A forwarded address is never trusted.
        server_header=False,
        http=f"{__name__}.protocol:HTTPProtocol",
        ws="none",
        lifespan="on",
        timeout_keep_alive=settings.keep_alive_seconds,
        timeout_graceful_shutdown=settings.drain_seconds,
        timeout_worker_healthcheck=60,  # A busy worker must not be taken for a dead one.
    )
    config.listener = config.bind_socket()
    if workers > 1:
        Multiprocess(config, sockets=[config.listener]).run()
        return
    config.load_app()
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([config.listener])


def _raise_descriptor_limit(settings: Settings) -> None:
    """Raise the soft limit on open files, which is often only 1,024.

    If that fails, the watchdog keeps the number of connections within the old limit.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * settings.max_connections + 1024
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def worker_app() -> ASGIApp:
    """Tune this process for serving, and return the app. uvicorn calls this in each worker."""
    with gc_paused():
        from app.main import app

    sys.setswitchinterval(_GIL_SWITCH_INTERVAL)
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_exit_with, args=(supervisor,), daemon=True).start()
    return app


def _exit_with(supervisor: multiprocessing.process.BaseProcess) -> None:
    """End this worker when its supervisor dies, so that it does not keep the port or a job."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
