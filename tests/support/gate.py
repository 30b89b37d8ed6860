"""A server whose long work waits at a gate, so that a test decides the order of events."""

import sys

from service_kit import eventually

PROGRAM = """
import pathlib, sys, threading, time
import app.cli
from fm_core.predictor import Predictor

folder, predict = pathlib.Path(sys.argv.pop(1)), Predictor.predict_encoded

def wait_and_predict(self, rows):
    if rows.n_rows > 1 and threading.current_thread() is not threading.main_thread():
        with (folder / "rows").open("a") as file:
            file.write("." * rows.n_rows)
        while not (folder / "open").exists():
            time.sleep(0.01)
    return predict(self, rows)

Predictor.predict_encoded = wait_and_predict
app.cli.main()
"""
PATIENT = {"client_timeout": 600, "request_timeout": 6000, "drain_seconds": 600}
"""Settings under which no pause of a busy machine ends a request."""


class Gate:
    """Stops each block of several rows that a scoring thread begins, until the `with` ends."""

    def __init__(self, folder):
        self._folder = folder
        self.command = [sys.executable, "-c", PROGRAM, folder, "serve"]
        (folder / "rows").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()

    def open(self):
        (self._folder / "open").touch()

    def rows_arrived(self):
        return (self._folder / "rows").stat().st_size

    def wait_for_rows(self):
        return eventually(self.rows_arrived)
