"""A child process that is stuck is ended, and one that works in silence is not."""

import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest
from dask_kit import dask_processes
from service_kit import (
    ENDLESS,
    QUICK,
    as_csv,
    ended,
    eventually,
    is_gone,
    refused,
    shop_rows,
    submit,
    trained,
    trainers,
    upload,
)

from app.jobs.file_tasks import MAX_CONCURRENT
from app.jobs.stall_detector import StallDetector

ROWS = shop_rows()
SPIN = "while True: pass"


@contextmanager
def python(script):
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            yield process
        finally:
            process.kill()


def stalls(process, timeout, within):
    detector, deadline = StallDetector(process.pid, timeout), time.monotonic() + within
    while time.monotonic() < deadline:
        if detector.is_stalled():
            return True
        time.sleep(0.02)
    return False


@pytest.mark.parametrize(
    "script",
    [
        SPIN,
        "import time\nwhile True: open('/dev/zero', 'rb').read(1); time.sleep(0.05)",
    ],
    ids=["computing", "reading slowly"],
)
def test_silent_work_is_progress(script):
    with python(script) as process:
        assert not stalls(process, timeout=0.5, within=1.5)


def test_timers_are_no_progress():
    with python("import time\nwhile True: time.sleep(0.05)") as process:
        assert stalls(process, timeout=1, within=60)


@pytest.mark.slow
def test_waiting_for_a_core_is_progress():
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
    in_a_thread = "import threading; threading.Thread(target=sum, args=[range(10**15)]).start()"
    with python(pin + SPIN), python(pin + SPIN), python(pin + in_a_thread) as starved:
        eventually(lambda: psutil.Process(starved.pid).num_threads() == 2)
        for thread in psutil.Process(starved.pid).threads():
            os.setpriority(os.PRIO_PROCESS, thread.id, 19)
        assert not stalls(starved, timeout=1, within=4)


def running(client, job_id):
    def stage():
        job = client.get(f"/jobs/{job_id}").json()
        assert not job["error"]
        return (job["progress"] or {}).get("stage")

    eventually(lambda: stage() == "fitting")


@pytest.mark.slow
@pytest.mark.parametrize("when", ["starting", "fitting"])
def test_suspended_job_fails_and_the_queue_goes_on(connect, fm_home, when):
    client = connect(job_timeout=2, job_niceness=0)
    stuck, behind = submit(client, rows=ROWS, **ENDLESS), submit(client, rows=ROWS, **QUICK)
    [child] = eventually(trainers)
    if when == "fitting":
        running(client, stuck)
    child.suspend()
    job = ended(client, stuck)
    assert job["status"] == "failed" and is_gone(child)
    assert "no progress for 2 s (FM_JOB_TIMEOUT)" in job["error"] and "suspended" in job["error"]
    assert ended(client, behind)["status"] == "succeeded"
    assert not list((fm_home / "jobs").iterdir())


@pytest.mark.slow
def test_blocked_job_fails(connect, registry, shop_model):
    registry.publish(shop_model)
    client = connect(job_timeout=2, job_niceness=0)
    with (registry.folder / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = ended(client, submit(client, rows=ROWS, **QUICK))
    assert job["status"] == "failed" and "blocked" in job["error"]
    assert not trainers()
    assert trained(client, rows=ROWS, **QUICK)["promoted"]


@pytest.mark.slow
def test_job_that_compiles_for_longer_than_the_limit_succeeds(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    trained(connect(job_timeout=1, job_niceness=0), rows=ROWS, **QUICK)
    assert len(list(tmp_path.rglob("*.nbc"))) > 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "fault"),
    [("worker", "kill"), ("worker", "suspend"), ("scheduler", "kill"), ("scheduler", "suspend")],
)
def test_job_fails_when_its_cluster_is_lost(connect, tmp_path, victim, fault):
    with dask_processes(tmp_path) as dask:
        client = connect(job_timeout=8, job_niceness=0, cluster=dask.address)
        job_id = submit(client, rows=ROWS, **ENDLESS)
        running(client, job_id)
        getattr(psutil.Process(getattr(dask, victim).pid), fault)()
        job = ended(client, job_id)
    assert job["status"] == "failed" and f"Dask scheduler at {dask.address}" in job["error"]
    trained(client, rows=ROWS, cluster=False, **QUICK)


def suspend_file_tasks(found):
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "app.jobs.file_tasks" in child.cmdline():
                child.suspend()
                found.add(child)
    return len(found)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["/preview", "/models/copy/import"])
def test_children_of_requests_are_few_and_end_with_the_request(connect, fm_home, route):
    client, children = connect(request_timeout=6), set()

    def post():
        return client.post(route, **upload(as_csv(ROWS)))

    with ThreadPoolExecutor(MAX_CONCURRENT) as threads:
        waiting = [threads.submit(post) for _ in range(MAX_CONCURRENT)]
        eventually(lambda: suspend_file_tasks(children) == MAX_CONCURRENT, 30)
        extra = post()
        assert refused(extra, 503, "overloaded") and extra.headers["retry-after"]
        assert all("FM_REQUEST_TIMEOUT" in call.result().json()["error"] for call in waiting)
    eventually(lambda: all(map(is_gone, children)) and not list((fm_home / "jobs").iterdir()))
    assert connect().post("/preview", **upload(as_csv(ROWS))).is_success
