"""Rows to train on, and real servers on loopback."""

import csv
import io
import json
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil

ROW = {"colour": "black", "cut": "slim", "price": 30, "user": "user-7"}
QUICK = {"target": "bought", "model": "fm", "solver": "adagrad", "rank": 4, "epochs": 5}
ENDLESS = QUICK | {"epochs": 1_000_000, "validation": 0}
SERVE = (sys.executable, "-m", "app.cli", "serve")


def shop_rows(count=600, seed=0):
    """Black sells when slim, and the other colours when loose."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        colour, cut = chance.choice(["black", "red", "green"]), chance.choice(["slim", "loose"])
        row = {"colour": colour, "cut": cut, "price": round(chance.uniform(10, 90), 2)}
        fits = (colour == "black") == (cut == "slim")
        bought = int(chance.random() < (0.9 if fits else 0.1))
        rows.append(row | {"user": f"user-{number % 60}", "bought": bought})
    return rows


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def upload(content, filename="rows.csv", **options):
    return {"files": {"file": (filename, content)}, "data": {"options": json.dumps(options)}}


def eventually(look, seconds=180):
    """The first true result. Other processes give no event to wait on; kernels may compile."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


def submit(client, **request):
    response = client.post("/train", json=request)
    assert response.status_code == 202, response.text
    return response.json()["job_id"]


def ended(client, job_id):
    def look():
        job = client.get(f"/jobs/{job_id}").json()
        return job["status"] not in ("queued", "running") and job

    return eventually(look)


def trained(client, **request):
    job = ended(client, submit(client, **request))
    assert job["status"] == "succeeded", job["error"]
    return job


def predict(client, **request):
    response = client.post("/predict", json={"features": ROW} | request)
    assert response.status_code == 200, response.text
    return response.json()


def refused(response, status, code=None):
    """The error's body, which has the same shape whatever went wrong."""
    assert response.status_code == status, response.text[:500]
    body = response.json()
    assert body.keys() == {"error", "code", "detail", "request_id"}
    assert body["request_id"] == response.headers["x-request-id"]
    assert code in (None, body["code"]), body
    return body


def trainers(pid=None):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if "app.jobs.train_process" in process.cmdline():
                found.append(process)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def shell(line, **options):
    """What a command line prints, as a user's shell would run it."""
    variables = os.environ | {"no_proxy": "*"} | options.pop("env", {})
    return subprocess.check_output(["sh", "-ec", line], env=variables, text=True, **options)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class ServerProcess:
    """`fm serve` on a free loopback port. `client` sends the admin key, and `keyless` sends none.

    `command` is an argv to run instead. It finds the port in FM_PORT, or in place of `{port}`.
    `env` adds variables, and the other keywords are settings.
    """

    def __init__(self, home, log, workers=1, env=None, command=SERVE, preexec_fn=None, **settings):
        self.port = free_port()
        self.log, self.url = log, f"http://127.0.0.1:{self.port}"
        settings |= {"home": home, "port": self.port, "workers": workers}
        variables = {f"FM_{name.upper()}": str(value) for name, value in settings.items()}
        variables = os.environ | variables | (env or {})
        with log.open("a") as output:
            self.process = subprocess.Popen(
                [str(word).replace("{port}", str(self.port)) for word in command],
                env=variables,
                stdout=output,
                stderr=output,
                preexec_fn=preexec_fn,
            )
        self.client, self.keyless = self._connect(), self._connect()
        try:
            eventually(lambda: self._started() == workers and self._answers())
        except BaseException:
            self.process.kill()
            raise
        self.key = variables.get("FM_ADMIN_KEY")
        with suppress(FileNotFoundError):  # a home that cannot be written may have no key
            self.key = self.key or Path(variables["FM_HOME"], "admin.key").read_text().strip()
        if self.key:
            self.client.headers.update(bearer(self.key))

    def _connect(self):
        # A new connection for each request, so that all workers get some.
        limits = httpx2.Limits(max_keepalive_connections=0)
        return httpx2.Client(base_url=self.url, timeout=180, trust_env=False, limits=limits)

    def _started(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.log.read_text().count("Application startup complete")

    def _answers(self):
        with suppress(httpx2.TransportError):
            return self.client.get("/health").is_success

    def stop(self):
        self.client.close()
        self.keyless.close()
        self.process.terminate()
        self.process.wait()
