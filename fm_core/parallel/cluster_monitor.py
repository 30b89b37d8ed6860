"""Wait for Dask results, and raise an error when the cluster can no longer compute them.

Dask alone would wait for ever for a worker to join, or for an unresponsive scheduler to answer.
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

TIMEOUT = 30.0
"""The seconds to wait for an answer from the scheduler, or for a worker to join."""
_POLL_SECONDS = 1.0


class ClusterError(FMError):
    """The Dask cluster was lost during training."""


class ClusterMonitor:
    """Polls the cluster's health while a result is awaited.

    Its coroutines run on the client's event loop. If a heartbeat is given, it is sent whenever the
    workers make progress, so that the job is not taken for stalled.
    """

    def __init__(self, client: Client, address: str, heartbeat: Heartbeat | None) -> None:
        self._client, self._address, self._heartbeat = client, address, heartbeat
        self._task_seconds: dict[str, float] = {}

    def wait_for_threads(self) -> int:
        """Wait until there is a worker, and return the cluster's number of threads."""
        deadline = time.monotonic() + TIMEOUT
        while not (workers := self._client.sync(self._workers)):
            if time.monotonic() > deadline:
                raise OptionError(f"The Dask scheduler at {self._address} has no workers.")
            time.sleep(_POLL_SECONDS)
        return sum(workers.values())

    def result(self, future: Future) -> Any:
        """Wait for a future's result. Raises ClusterError if the cluster is lost."""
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
        gathering = asyncio.ensure_future(self._client.gather(future, asynchronous=True))
        relays: dict[str, asyncio.Task[None]] = {}
        waited = 0.0
        try:
            while not (await asyncio.wait([gathering], timeout=_POLL_SECONDS))[0]:
                workers = await self._workers()
                waited = 0 if workers else waited + _POLL_SECONDS
                if waited > TIMEOUT:
                    raise ClusterError(
                        f"The Dask scheduler at {self._address} lost all of its workers, and none "
                        f"joined within {TIMEOUT:g} s. Start workers, and train again."
                    )
                if self._heartbeat:
                    for worker in workers.keys() - relays.keys():
                        relays[worker] = asyncio.create_task(self._relay(worker, self._heartbeat))
            return gathering.result()
        finally:
            for task in (gathering, *relays.values()):
                task.cancel()

    async def _workers(self) -> dict[str, int]:
        """Return the number of threads of each worker, by its address."""
        if self._client.status != "running":
            raise self.scheduler_lost()
        try:
            async with asyncio.timeout(TIMEOUT):
                return await self._client.nthreads(asynchronous=True)
        except OSError as error:
            raise self.scheduler_lost() from error

    async def _relay(self, worker: str, heartbeat: Heartbeat) -> None:
        """Send heartbeats for as long as the worker's tasks use the CPU."""
        while True:
            with suppress(OSError):  # `_result` decides whether the cluster is lost.
                answers = await self._client.run(
                    _task_cpu_seconds, workers=[worker], on_error="ignore"
                )
                if (seconds := answers.get(worker)) and seconds != self._task_seconds.get(worker):
                    self._task_seconds[worker] = seconds
                    heartbeat.send()
            await asyncio.sleep(heartbeat.interval)


def _task_cpu_seconds(dask_worker: Any) -> float:
    """Return the CPU time of the worker's threads that are running tasks.

    The worker's other threads are left out, because they use the CPU even when it is idle.
    """
    running = {t.native_id for t in threading.enumerate() if t.ident in dask_worker.active_threads}
    return sum(t.user_time + t.system_time for t in psutil.Process().threads() if t.id in running)
