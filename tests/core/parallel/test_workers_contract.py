"""Threads and a Dask cluster give the same answers through the `Workers` protocol."""

import numpy as np
import pytest
from dask_kit import dask_processes

from fm_core.parallel.cluster import connect
from fm_core.parallel.workers import ThreadWorkers


@pytest.fixture(params=["in memory", "spilled", pytest.param("dask", marks=pytest.mark.slow)])
def workers(request, tmp_path):
    if request.param != "dask":
        yield ThreadWorkers(2, 10**6 if request.param == "in memory" else 0, tmp_path)
        return
    with dask_processes(tmp_path) as cluster, connect(cluster.address) as workers:
        yield workers


def test_results_come_in_order(workers):
    assert workers.count == 2
    assert list(workers.starmap(pow, [(n, 2) for n in range(20)])) == [n * n for n in range(20)]


def test_handles_stand_for_their_values_in_later_calls(workers):
    def summary_and_arrays(n, base):
        return n, base + n, base * n

    base = workers.broadcast(np.arange(3))
    results = list(workers.persist(summary_and_arrays, [(n, base) for n in range(9)], 2))
    assert [summary for summary, _ in results] == list(range(9))
    joined = workers.starmap(np.concatenate, [(handles,) for _, handles in results])
    assert [row.tolist() for row in joined] == [[n, n + 1, n + 2, 0, n, 2 * n] for n in range(9)]


def test_threads_spill_past_their_capacity_and_free_what_is_dropped(tmp_path):
    threads = ThreadWorkers(1, 800, tmp_path)
    first = threads.store(np.zeros(100))
    assert not threads.spilled
    second = threads.store(np.ones(100))
    assert threads.spilled and len(list(tmp_path.iterdir())) == 1
    del first, second
    third = threads.store(np.full(100, 3.0))
    assert not list(tmp_path.iterdir())
    assert list(threads.starmap(np.sum, [(third,)])) == [300]
