"""Workers on a Dask cluster. Scheduling, transport and retries are Dask's."""

import asyncio
import logging
from collections import deque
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
from fm_core.parallel import cluster_watch
from fm_core.parallel.cluster_watch import ClusterError, ClusterWatch
from fm_core.parallel.workers import Calls, Handle, itself
from fm_core.progress import heartbeat

_CLOSE_PATIENCE = 5  # seconds


class Cluster:
    def __init__(self, client: Client, watch: ClusterWatch, count: int) -> None:
        self._client, self._watch, self.count = client, watch, count

    def call(self, function: Callable[[], Any]) -> Any:
        return self._watch.result(self._client.submit(function, pure=False))

    def fetch(self, function: Callable[..., Any], calls: Calls) -> Iterator[Any]:
        return self._ahead(function, calls, lambda result: (result, None), lambda result, _: result)

    def keep(
        self, function: Callable[..., tuple[Any, ...]], calls: Calls, kept: int
    ) -> Iterator[tuple[Any, list[Handle]]]:
        def split(results: Future) -> tuple[Future, list[Future]]:
            summary, *handles = self._client.map(getitem, [results] * (kept + 1), range(kept + 1))
            return summary, handles

        return self._ahead(function, calls, split, lambda summary, handles: (summary, handles))

    def share(self, value: Any) -> Handle:
        # Unlike scattered data, a task's result can be made again when its worker dies.
        return self._client.submit(itself, value, pure=False)

    def _ahead(
        self, function: Callable[..., Any], calls: Calls,
        split: Callable[[Future], tuple[Future, Any]], join: Callable[[Any, Any], Any],
    ) -> Iterator[Any]:  # fmt: skip
        """Submit a few calls more than can run, so that results never pile up."""
        running: deque[tuple[Future, Any]] = deque()

        def finish() -> Any:
            wanted, rest = running.popleft()
            return join(self._watch.result(wanted), rest)

        for call in calls:
            running.append(split(self._client.submit(function, *call, pure=False)))
            if len(running) > 2 * self.count:
                yield finish()
        while running:
            yield finish()


class _Client(Client):
    async def _start(self, *arguments: Any, **keywords: Any) -> Any:
        # Dask's own limit leaves out the handshake, which a suspended scheduler never answers.
        async with asyncio.timeout(cluster_watch.PATIENCE + 1):
            return await super()._start(*arguments, **keywords)


class _JoblibBackend(ThreadingBackend):
    """Each thread waits for one call on the cluster.

    joblib's own Dask backend never returns once the workers or the scheduler are gone.
    """

    supports_sharedmem = False

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster = cluster

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return self._cluster.count

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        return super().submit(partial(self._cluster.call, func), callback)


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """The cluster's workers. Meanwhile joblib runs its calls there too."""
    try:
        client = _Client(
            address, timeout=cluster_watch.PATIENCE, direct_to_workers=True, set_as_default=False
        )
    except (OSError, ValueError) as error:
        reason = str(error) or "the connection timed out."
        raise OptionError(f"No Dask scheduler answers at {address}: {reason}") from error
    watch = ClusterWatch(client, address, heartbeat.get())
    try:
        cluster = Cluster(client, watch, watch.wait_for_threads())
        with joblib.parallel_config(backend=_JoblibBackend(cluster)):
            yield cluster
    except (FutureCancelledError, ClosedClientError, CommClosedError) as error:
        raise watch.scheduler_lost() from error
    except KilledWorker as error:
        raise ClusterError(
            "Several Dask workers died on the same task, which usually means that they ran out "
            "of memory. Give them more, or lower `memory` to make the tasks smaller."
        ) from error
    finally:
        _close(client)


def _close(client: Client) -> None:
    """Closing cancels any attempt to reconnect, whose traceback would bury our own message."""

    def is_news(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))

    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_news)
    try:
        with suppress(TimeoutError):  # a silent scheduler does not answer this either
            client.close(timeout=_CLOSE_PATIENCE)
    finally:
        logger.removeFilter(is_news)
