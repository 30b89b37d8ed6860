"""Expand moments into the numbers that a date field's splines read."""

import math

import numpy as np

from fm_core.encoding.parsing.dates import DAY
from fm_core.jit.compiler import inline, kernel, read_only

PARTS = ("month", "weekday", "hour", "day", "forecast")
MAX_FORECAST_WEEKS = 52
"""Days that lie further ahead than these repeat the year."""
_MAX_SECONDS = 1e15  # The days of any counter then fit an integer.


@inline
def _month(day: int) -> int:
    """The month of a day since 1970, by counting in years that start on 1 March."""
    of_era = (day + 719_468) % 146_097
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (365 * year + year // 4 - year // 100)
    return ((5 * of_year + 2) // 153 + 2) % 12 + 1


@inline
def _day(seconds: float) -> int:
    return math.floor(min(max(seconds, -_MAX_SECONDS), _MAX_SECONDS) / DAY)


@kernel
def _fill_parts(
    moments: np.ndarray, end: float, horizon: int, is_daily: bool, out: np.ndarray
) -> None:
    """Fill `out` (6, moments) as `parts` describes."""
    for at in range(len(moments)):
        seconds = moments[at]
        for part in range(len(out)):
            out[part, at] = np.nan
        if np.isnan(seconds):
            continue
        day, ahead = _day(seconds), _day(seconds) - _day(end)
        out[0, at] = min(day, _day(end)) * DAY if is_daily else min(seconds, end)
        out[1, at] = _month(min(day, _day(end)))
        out[2, at], out[3, at] = (day + 3) % 7 + 1, seconds % DAY // 3600
        if ahead <= 0:
            out[4, at] = day
        else:
            cycle = horizon if horizon == 7 * MAX_FORECAST_WEEKS else 7
            out[5, at] = ahead if ahead <= horizon else horizon - (horizon - ahead) % cycle


def parts(
    moments: np.ndarray, end: float = math.inf, horizon: int = 0, is_daily: bool = False
) -> np.ndarray:
    """Return six rows: the seconds, and then each of `PARTS`. January and Monday are 1.

    The seconds and the month stop at `end`. Up to its day, "day" counts days since 1970. After it,
    "forecast" counts the days ahead, and repeats the last week past `horizon`. The other is NaN.
    With `is_daily`, the seconds are those of the day's start.
    """
    out = np.empty((1 + len(PARTS), len(moments)))
    _fill_parts(read_only(moments), float(end), horizon, is_daily, out)
    return out
