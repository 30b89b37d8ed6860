"""Wait for a Dask result, and give up when the cluster can no longer make it.

Dask alone would wait for good, for a worker to join or for a silent scheduler to answer.
"""

import asyncio
import threading
import time
from contextlib import suppress
from typing import Any

import psutil
from distributed import Client, Future

from fm_core.errors import FMError, OptionError
from fm_core.progress import Heartbeat

PATIENCE = 30.0  # seconds to wait for an answer from the scheduler, or for a worker to join
_CHECK_EVERY = 1.0  # seconds


class ClusterError(FMError):
    """The Dask cluster was lost during training."""


class ClusterWatch:
    """Its coroutines run on the client's event loop."""

    def __init__(self, client: Client, address: str, heartbeat: Heartbeat | None) -> None:
        self._client, self._address, self._heartbeat = client, address, heartbeat
        self._task_seconds: dict[str, float] = {}

    def wait_for_threads(self) -> int:
        """How many calls the workers can run at once, as soon as there is a worker."""
        deadline = time.monotonic() + PATIENCE
        while not (workers := self._client.sync(self._workers)):
            if time.monotonic() > deadline:
                raise OptionError(f"The Dask scheduler at {self._address} has no workers.")
            time.sleep(_CHECK_EVERY)
        return sum(workers.values())

    def result(self, future: Future) -> Any:
        result = self._client.sync(self._result, future)
        if self._heartbeat:
            self._heartbeat.send()
        return result

    def scheduler_lost(self) -> ClusterError:
        return ClusterError(
            f"The Dask scheduler at {self._address} stopped answering during training. "
            "Check that it runs, and train again."
        )

    async def _result(self, future: Future) -> Any:
        wanted = asyncio.ensure_future(self._client.gather(future, asynchronous=True))
        followers: dict[str, asyncio.Task[None]] = {}
        seconds_without_workers = 0.0
        try:
            while not (await asyncio.wait([wanted], timeout=_CHECK_EVERY))[0]:
                workers = await self._workers()
                seconds_without_workers = 0 if workers else seconds_without_workers + _CHECK_EVERY
                if seconds_without_workers > PATIENCE:
                    raise ClusterError(
                        f"The Dask scheduler at {self._address} lost all of its workers, and none "
                        f"joined within {PATIENCE:g} s. Start workers, and train again."
                    )
                if self._heartbeat:
                    for worker in workers.keys() - followers.keys():
                        followers[worker] = asyncio.create_task(
                            self._follow(worker, self._heartbeat)
                        )
            return wanted.result()
        finally:
            for task in (wanted, *followers.values()):
                task.cancel()

    async def _workers(self) -> dict[str, int]:
        """The number of threads at each worker's address."""
        if self._client.status != "running":
            raise self.scheduler_lost()
        try:
            async with asyncio.timeout(PATIENCE):
                return await self._client.nthreads(asynchronous=True)
        except OSError as error:
            raise self.scheduler_lost() from error

    async def _follow(self, worker: str, heartbeat: Heartbeat) -> None:
        """Send heartbeats for as long as the worker's tasks use the CPU."""
        while True:
            with suppress(OSError):  # `_result` decides whether the cluster is lost
                answers = await self._client.run(
                    _task_cpu_seconds, workers=[worker], on_error="ignore"
                )
                if (seconds := answers.get(worker)) and seconds != self._task_seconds.get(worker):
                    self._task_seconds[worker] = seconds
                    heartbeat.send()
            await asyncio.sleep(heartbeat.interval)


def _task_cpu_seconds(dask_worker: Any) -> float:
    """The CPU time of the threads that now run tasks. A worker's other threads never rest."""
    running = {t.native_id for t in threading.enumerate() if t.ident in dask_worker.active_threads}
    return sum(t.user_time + t.system_time for t in psutil.Process().threads() if t.id in running)
