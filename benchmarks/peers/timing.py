"""One timer for calls to us and to the peers."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle
from statistics import median
from typing import Any


def seconds_each(call: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    """The median time of a call, over at least a second and five calls, with rotating inputs."""
    call(inputs[0])
    rotation, times, total = cycle(inputs), [], 0.0
    while len(times) < 5 or total < 1:
        argument, start = next(rotation), time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - start)
        total += times[-1]
    return median(times)
