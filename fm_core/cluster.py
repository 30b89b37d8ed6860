"""Workers on a Dask cluster. Scheduling, transport and retries are Dask's."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import getitem
from typing import Any

import joblib
from distributed import Client, Future

from fm_core.errors import OptionError
from fm_core.workers import Calls, Handle, itself

_PATIENCE = 30  # seconds to wait for the scheduler, and for its first worker


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.count = sum(client.nthreads().values())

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
            return join(wanted.result(), rest)

        for call in calls:
            running.append(split(self._client.submit(function, *call, pure=False)))
            if len(running) > 2 * self.count:
                yield finish()
        while running:
            yield finish()


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """The cluster's workers. Meanwhile joblib runs its calls there too."""
    try:
        client = Client(address, timeout=_PATIENCE, direct_to_workers=True)
    except (OSError, ValueError) as error:
        raise OptionError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError as error:
            raise OptionError(f"The Dask scheduler at {address} has no workers.") from error
        with joblib.parallel_config(backend="dask", client=client):
            yield Cluster(client)
