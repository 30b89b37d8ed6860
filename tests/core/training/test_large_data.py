"""Rows that do not fit in memory, several threads, and a real Dask cluster."""

import os
import signal

import numpy as np
import polars as pl
import psutil
import pytest
from planted import loss_of, shop

import fm_core
from fm_core.errors import DivergenceError, MemoryBudgetError, OptionError
from fm_core.options import Options
from fm_core.training import run

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
SIZE = {"binary": True, "users": 300, "items": 200}
FIT = {
    "target": "y",
    "solver": "adagrad",
    "rank": 8,
    "learning_rate": 0.1,
    "l2": 0.001,
    "epochs": 4,
    "validation": 0,  # so that every run streams its shards; a small local fit would start again
}
SMALLEST = "512MB"  # leaves no room for rows, so all of them wait on disk


@pytest.fixture(scope="module")
def rows():
    return shop(240_000, **SIZE)


@pytest.fixture(scope="module")
def unseen():
    return shop(40_000, seed=1, **SIZE)


@pytest.fixture(scope="module")
def in_memory(rows, unseen):
    return loss_of(fm_core.train(rows, **FIT, threads=1), unseen)


@pytest.fixture(scope="module")
def sorted_files(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorted")
    for index, part in enumerate(rows.sort("y").iter_slices(30_000)):
        part.write_csv(folder / f"{index}.csv")
    return str(folder / "*.csv")


def test_threads_repeat_exactly_and_lose_little(rows, unseen, in_memory):
    first, second = (fm_core.train(rows, **FIT, threads=2) for _ in range(2))
    assert np.array_equal(first.parameters.factors, second.parameters.factors)
    assert loss_of(first, unseen) < 1.005 * in_memory


def test_sorted_files_streamed_from_disk_are_as_good(sorted_files, unseen, in_memory, tmp_path):
    held = []
    model = run(
        sorted_files,
        Options(**FIT, memory=SMALLEST, threads=1),
        scratch=tmp_path,
        progress=lambda _: held.append(len(list(tmp_path.glob("*/*")))),
    )
    assert max(held) > 0 and not list(tmp_path.iterdir())
    assert "streamed from disk" in model.report["notes"][-1]
    assert loss_of(model, unseen) < 1.005 * in_memory


def test_scratch_files_are_removed_on_failure_and_cancellation(tmp_path):
    def interrupt(step):
        if step.stage == "fitting":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(shop(500), Options(target="y", memory=SMALLEST), scratch=tmp_path, progress=interrupt)
    with pytest.raises(DivergenceError):
        run(shop(500), Options(target="y", memory=SMALLEST, learning_rate=1e4), scratch=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_vocabulary_past_the_budget_keeps_its_frequent_values():
    ids = np.concatenate([np.arange(700_000) // 2, np.full(500, -1)])
    rows = pl.DataFrame({"user": ids, "y": ids < 0})
    model = fm_core.train(rows, **FIT | {"epochs": 1}, memory=SMALLEST)
    assert model.encoder.field("user").open and model.encoder.n_features < 300_000
    assert model.encoder.values("user", 1) == ["-1"]
    assert any("'user'" in note and "frequent" in note for note in model.report["notes"])


def test_an_impossible_budget_is_refused():
    with pytest.raises(MemoryBudgetError, match="at least 512 MB"):
        fm_core.train(shop(10), target="y", memory="100MB")


def test_a_scheduler_address_that_is_no_address_is_refused():
    with pytest.raises(OptionError, match="No Dask scheduler"):
        fm_core.train(shop(10), target="y", cluster="nonsense://127.0.0.1")


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


def watch(cluster, function, act):
    """Call act() whenever a task that runs `function` ends."""
    from distributed import SchedulerPlugin

    class Watcher(SchedulerPlugin):
        def transition(self, key, start, finish, *_, **__):
            if function in str(key) and finish == "memory":
                act()

    cluster.scheduler.add_plugin(Watcher())


@pytest.mark.slow
def test_a_worker_killed_in_mid_epoch_costs_no_accuracy(cluster, sorted_files, unseen, in_memory):
    victim, learned = cluster.workers[0].pid, []

    def kill_in_the_second_epoch():
        learned.append(1)
        if len(learned) == 21:
            os.kill(victim, signal.SIGKILL)

    watch(cluster, "learn_on_cluster", kill_in_the_second_epoch)
    model = fm_core.train(sorted_files, **FIT, cluster=cluster.scheduler_address)
    assert len(learned) > 21 and not psutil.pid_exists(victim)
    assert loss_of(model, unseen) < 1.005 * in_memory


@pytest.mark.slow
def test_candidates_run_on_the_cluster(cluster):
    trials = []
    watch(cluster, "BatchedCalls", lambda: trials.append(1))
    report = fm_core.train(shop(4000), target="y", cluster=cluster.scheduler_address).report
    assert len(trials) > 2
    assert report["metrics"]["rmse"] < report["baselines"]["linear"]["rmse"] / 2
