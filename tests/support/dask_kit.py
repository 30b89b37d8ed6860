"""A Dask scheduler and a worker on loopback, as processes that a test can kill or suspend."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from distributed import Client

import fm_core


@contextmanager
def dask_processes(folder):
    started, contact = [], folder / "scheduler.json"

    def start(*arguments):
        place = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *place, "--scheduler-file", contact],
            env=os.environ | {"PYTHONPATH": str(Path(fm_core.__file__).parents[1])},
            stderr=subprocess.DEVNULL,
        )
        started.append(process)
        return process

    def start_worker():
        return start("worker", "--no-nanny", "--nthreads", "2", "--local-directory", folder)

    try:
        scheduler, worker, address = start("scheduler", "--port", "0"), start_worker(), None
        while not address:
            assert scheduler.poll() is None
            time.sleep(0.05)
            with suppress(FileNotFoundError, ValueError):
                address = json.loads(contact.read_text())["address"]
        with Client(address) as client:
            client.wait_for_workers(1, timeout=120)
        yield SimpleNamespace(
            address=address, scheduler=scheduler, worker=worker, start_worker=start_worker
        )
    finally:
        for process in started:
            process.kill()
            process.wait()
