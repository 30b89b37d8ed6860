"""Start work ahead of its consumer, with a bound on the results that wait in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def read_ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield the items in order, each only after `count` more have been taken from `items`.

    If taking an item submits a task, that many tasks run while the consumer waits for the first.
    """
    pending: deque[Item] = deque()
    for item in items:
        pending.append(item)
        if len(pending) > count:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Like `map`, but on a thread pool. At most one result for each thread waits to be consumed.

    `Executor.map` would submit every item at once. A single item starts no pool.
    """
    items = iter(items)
    first_two = list(islice(items, 2))
    if threads == 1 or len(first_two) < 2:
        yield from map(function, chain(first_two, items))
        return
    with ThreadPoolExecutor(threads) as pool:
        futures = (pool.submit(function, item) for item in chain(first_two, items))
        yield from map(Future.result, read_ahead(futures, threads))
