"""Training ends with a clear error when its Dask cluster is lost, and not before."""

import signal
import socket
import time

import pytest
from dask_kit import dask_processes
from planted import shop

import fm_core
from fm_core.errors import FMError, OptionError
from fm_core.options import Options
from fm_core.parallel import cluster_monitor
from fm_core.parallel.cluster import connect
from fm_core.progress import Heartbeat, heartbeat
from fm_core.training import run

pytestmark = pytest.mark.slow


@pytest.fixture
def dask(tmp_path):
    with dask_processes(tmp_path) as processes:
        yield processes


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(cluster_monitor, "TIMEOUT", 3.0)


def train(dask, stage, fault):
    """Train, and call `fault` once when `stage` is reached."""
    faults = [fault]

    def listen(progress):
        if progress.stage == stage and faults:
            faults.pop()()

    model = run(shop(4000), Options(target="y", cluster=dask.address), progress=listen)
    assert not faults
    return model


@pytest.mark.parametrize("stage", ["choosing", "fitting"])
@pytest.mark.parametrize(
    ("victim", "how", "reason"),
    [
        ("worker", signal.SIGKILL, "lost all of its workers"),
        ("scheduler", signal.SIGKILL, "stopped answering"),
        ("scheduler", signal.SIGTERM, "stopped answering"),
        ("scheduler", signal.SIGSTOP, "stopped answering"),
    ],
)
def test_a_lost_cluster_gives_the_reason(dask, impatient, stage, victim, how, reason):
    with pytest.raises(FMError, match=f"{dask.address} {reason}"):
        train(dask, stage, lambda: getattr(dask, victim).send_signal(how))


def test_training_outlasts_the_replacement_of_its_only_worker(dask):
    model = train(dask, "fitting", lambda: (dask.worker.kill(), dask.start_worker()))
    assert model.report["metrics"]["rmse"] < model.report["baselines"]["linear"]["rmse"] / 2


def test_a_scheduler_without_workers_is_refused(dask, impatient):
    dask.worker.terminate()
    dask.worker.wait()
    with pytest.raises(OptionError, match="has no workers"):
        fm_core.train(shop(10), target="y", cluster=dask.address)


@pytest.mark.parametrize("listens", [False, True], ids=["closed port", "silent port"])
def test_a_scheduler_that_was_never_there_is_refused(impatient, listens):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        with pytest.raises(OptionError, match="No Dask scheduler"):
            fm_core.train(shop(10), target="y", cluster=f"tcp://127.0.0.1:{port.getsockname()[1]}")


def test_a_busy_task_sends_heartbeats_and_a_blocked_one_does_not(dask):
    def compute():
        while time.thread_time() < 4:
            pass

    beats = []
    token = heartbeat.set(Heartbeat(lambda: beats.append(1), 0.1))
    try:
        with connect(dask.address) as cluster:
            cluster.call(compute)
            busy = len(beats)
            cluster.call(lambda: time.sleep(4))
    finally:
        heartbeat.reset(token)
    assert busy > 5
    assert len(beats) - busy <= 2  # the first look at the task, and its result
