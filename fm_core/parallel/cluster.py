"""Run work on a Dask cluster. Dask does the scheduling, the transport and the retries."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import getitem
from typing import Any

import joblib
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm import CommClosedError
from joblib.parallel import ThreadingBackend

from fm_core.errors import OptionError
from fm_core.parallel import cluster_monitor
from fm_core.parallel.cluster_monitor import ClusterError, ClusterMonitor
from fm_core.parallel.readahead import read_ahead
from fm_core.parallel.workers import Calls, Handle, identity
from fm_core.progress import heartbeat

_CLOSE_TIMEOUT = 5
"""The seconds to wait for the scheduler when the client closes."""


class DaskWorkers:
    """The `Workers` protocol on a Dask cluster. Its handles are Dask futures."""

    def __init__(self, client: Client, monitor: ClusterMonitor, count: int) -> None:
        self._client, self._monitor, self.count = client, monitor, count
        self._in_flight = 2 * count  # This keeps every worker busy, and results never pile up.

    def call(self, function: Callable[[], Any]) -> Any:
        """Run one function on the cluster and wait for its result."""
        return self._monitor.result(self._client.submit(function, pure=False))

    def starmap(self, function: Callable[..., Any], calls: Calls) -> Iterator[Any]:
        return map(self._monitor.result, read_ahead(self._submit(function, calls), self._in_flight))

    def persist(
        self, function: Callable[..., tuple[Any, ...]], calls: Calls, kept: int
    ) -> Iterator[tuple[Any, list[Handle]]]:
        def unpack(results: Future) -> list[Future]:
            return self._client.map(getitem, [results] * (kept + 1), range(kept + 1))

        unpacked = map(unpack, self._submit(function, calls))
        for summary, *handles in read_ahead(unpacked, self._in_flight):
            yield self._monitor.result(summary), handles

    def broadcast(self, value: Any) -> Handle:
        """Send the value as a task, which Dask can rerun if a worker dies, unlike a scatter."""
        return self._client.submit(identity, value, pure=False)

    def _submit(self, function: Callable[..., Any], calls: Calls) -> Iterator[Future]:
        return (self._client.submit(function, *call, pure=False) for call in calls)


class _TimedClient(Client):
    """A Dask client whose connection timeout also covers the handshake.

    Dask's own timeout leaves out the handshake, which a suspended scheduler never answers.
    """

    async def _start(self, *arguments: Any, **keywords: Any) -> Any:
        async with asyncio.timeout(cluster_monitor.TIMEOUT + 1):
            return await super()._start(*arguments, **keywords)


class _JoblibBackend(ThreadingBackend):
    """A joblib backend in which each local thread waits for one call on the cluster.

    joblib's own Dask backend never returns once the workers or the scheduler are gone.
    """

    supports_sharedmem = False

    def __init__(self, cluster: DaskWorkers) -> None:
        super().__init__()
        self._cluster = cluster

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return self._cluster.count

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        return super().submit(partial(self._cluster.call, func), callback)


@contextmanager
def connect(address: str) -> Iterator[DaskWorkers]:
    """Connect to a scheduler and yield its workers. Inside the block, joblib uses them too."""
    try:
        client = _TimedClient(
            address, timeout=cluster_monitor.TIMEOUT, direct_to_workers=True, set_as_default=False
        )
    except (OSError, ValueError) as error:
        reason = str(error) or "the connection timed out."
        raise OptionError(f"No Dask scheduler answers at {address}: {reason}") from error
    monitor = ClusterMonitor(client, address, heartbeat.get())
    try:
        cluster = DaskWorkers(client, monitor, monitor.wait_for_threads())
        with joblib.parallel_config(backend=_JoblibBackend(cluster)):
            yield cluster
    except (FutureCancelledError, ClosedClientError, CommClosedError) as error:
        raise monitor.scheduler_lost() from error
    except KilledWorker as error:
        raise ClusterError(
            "Several Dask workers died on the same task, which usually means that they ran out "
            "of memory. Give them more, or lower `memory` to make the tasks smaller."
        ) from error
    finally:
        _close(client)


def _close(client: Client) -> None:
    """Close the client without logging its cancelled attempts to reconnect.

    Their tracebacks would bury our own error message.
    """

    def is_not_cancellation(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))

    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_not_cancellation)
    try:
        with suppress(TimeoutError):  # An unresponsive scheduler does not answer this either.
            client.close(timeout=_CLOSE_TIMEOUT)
    finally:
        logger.removeFilter(is_not_cancellation)
