"""Start a server on loopback, and load it with wrk from another core."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

from benchmarks.harness import CORES, FM, HERE, Command

CONNECTIONS = 32
API_KEY = secrets.token_urlsafe()
START_LIMIT = 180  # seconds, which leave time to compile kernels
_WITHOUT_FAST_PATH = "import app.cli, app.main; app.main.app.use_fast_path = False; app.cli.main()"


class Server(NamedTuple):
    client: httpx2.Client
    pid: int
    start_seconds: float


class Load(NamedTuple):
    rate: float
    p99: float
    failed: int


@contextmanager
def running(
    command: Callable[[str], Command],
    ready: Callable[[httpx2.Client], httpx2.Response],
    environment: Mapping[str, str] | None = None,
    pinned: bool = True,
) -> Iterator[Server]:
    """Run `command(port)` until the block ends. It has started once `ready` gets a 200."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    pin = ["taskset", "-c", str(CORES[0])] if pinned else []
    client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False)
    with client, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [*pin, *command(port)],
            env={**os.environ, **(environment or {})},
            stdout=log,
            stderr=log,
        )
        try:
            while not _answers(ready, client):
                if process.poll() is not None or time.perf_counter() - start > START_LIMIT:
                    log.seek(0)
                    raise RuntimeError(f"{command(port)} did not start:\n{log.read()[-3000:]}")
                time.sleep(0.01)
            yield Server(client, process.pid, time.perf_counter() - start)
        finally:
            process.terminate()
            process.wait()


def _answers(ready: Callable[[httpx2.Client], httpx2.Response], client: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return ready(client).status_code == 200
    return False


@contextmanager
def our_service(
    home: Path, *flags: str, pinned: bool = True, keyed: bool = False, fast_path: bool = True
) -> Iterator[Server]:
    """`fm serve` on the models under `home`, with its defaults. The client sends the admin key.

    If it is `keyed`, scoring needs `API_KEY`.
    """
    key = secrets.token_urlsafe()
    program: Command = [FM] if fast_path else [sys.executable, "-c", _WITHOUT_FAST_PATH]
    with running(
        lambda port: [*program, "serve", "--host", "127.0.0.1", "--port", port, *flags],
        lambda client: client.get("/ready"),
        {"FM_HOME": str(home), "FM_ADMIN_KEY": key} | ({"FM_API_KEY": API_KEY} if keyed else {}),
        pinned,
    ) as server:
        server.client.headers["Authorization"] = f"Bearer {key}"
        yield server


def wrk(server: Server, route: str, bodies: Path, seconds: int) -> Load:
    """Post the lines of `bodies` in rotation. Each request is written whole."""
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", HERE / "rotate.lua"]
    return _load([*command, str(server.client.base_url), "--", bodies, _head(server, route)])


def in_two_writes(server: Server, route: str, bodies: Path, seconds: int) -> Load:
    """Do as `wrk` does, but send each body after its head, which wrk cannot."""
    arguments = server.client.base_url.port, CONNECTIONS, seconds, bodies, _head(server, route)
    return _load([sys.executable, "-S", HERE / "two_writes.py", *map(str, arguments)])


def _head(server: Server, route: str) -> str:
    """A request's head, with a key and a trace. The caller ends it with a new id each time."""
    lines = [
        f"POST {route} HTTP/1.1",
        "Host: 127.0.0.1",
        "Content-Type: application/json",
        f"Authorization: Bearer {API_KEY}",
        f"traceparent: 00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01",
        f"X-Request-ID: {secrets.token_hex(12)}-",
    ]
    return "\r\n".join(lines)


def _load(command: Command) -> Load:
    output = subprocess.check_output(["taskset", "-c", str(CORES[-1]), *command])
    return Load(**json.loads(output.splitlines()[-1]))


def train_over_http(server: Server, **request: Any) -> None:
    """Post to /train, and wait until the job has succeeded."""
    job_id = server.client.post("/train", **request).raise_for_status().json()["job_id"]
    while (job := server.client.get(f"/jobs/{job_id}").json())["status"] in ("queued", "running"):
        time.sleep(0.02)
    if job["status"] != "succeeded":
        raise RuntimeError(f"Training failed: {job}")
