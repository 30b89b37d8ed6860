"""Numbers that stand for moments: Unix time, spreadsheet serials, 20240131, or a plain counter."""

from typing import Literal

import numpy as np

from fm_core import defaults
from fm_core.encoding.parsing.column_names import words_of
from fm_core.encoding.parsing.dates import DAY
from fm_core.encoding.value_counts import NumberCounts

TimeUnit = Literal["unix", "serial", "yyyymmdd"] | float
"""How numbers count time. A float is the seconds that one step of a counter is taken to last."""

_SERIAL_OF_1970 = 25_569
_YEAR = 365.25 * DAY
_TIME_WORDS = frozenset(
    {"time", "timestamp", "ts", "date", "datetime", "dt", "day", "at", "on", "when", "epoch"}
    | {"unixtime", "created", "updated", "dob", "birthday", "birthdate", "fecha", "datum"}
)
_DATE_WORDS = _TIME_WORDS - {"time", "ts", "at", "on", "epoch"}
"""Serials are small numbers. Under these other words they are as likely to be durations."""


def to_seconds(numbers: np.ndarray, unit: TimeUnit) -> np.ndarray:
    """Convert to seconds since 1970. A number that is no date in this unit gives NaN."""
    if unit == "unix":
        # Seconds, milliseconds, microseconds and nanoseconds are told apart by their size.
        return numbers / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers))
    if unit == "serial":
        return np.round((numbers - _SERIAL_OF_1970) * DAY)
    if unit == "yyyymmdd":
        whole = np.nan_to_num(numbers).clip(0, 1e8).astype(np.int64)
        year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
        months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1)
        is_date = (whole == numbers) & (month >= 1) & (month <= 12) & (year >= 1000)
        return np.where(is_date & (days.astype("M8[M]") == months), days.view("i8") * DAY, np.nan)
    return numbers * unit


def infer_unit(name: str, numbers: NumberCounts, is_time: bool) -> TimeUnit | None:
    """Tell how a column of numbers counts time, or return None if it does not seem to.

    `is_time` says that the option `time` names the column.
    """
    values, words = numbers.values, set(words_of(name))
    if not len(values):
        return None

    def lies_in(unit: TimeUnit, first_year: int, last_year: int) -> bool:
        years = 1970 + to_seconds(values, unit) / _YEAR
        inside = (years >= first_year) & (years < last_year)
        return (
            numbers.counts[~inside].sum()
            <= defaults.MAX_UNPARSED_ROW_SHARE * inside @ numbers.counts
        )

    if is_time or words & _TIME_WORDS:
        if lies_in("yyyymmdd", 1900, 2100):
            return "yyyymmdd"
        if lies_in("unix", 1980, 2100):
            return "unix"
        if (is_time or words & _DATE_WORDS) and lies_in("serial", 1920, 2100):
            return "serial"
        return _counter_unit(numbers) if is_time else None
    return "unix" if lies_in("unix", *defaults.UNIX_YEARS) and _ticks(numbers) else None


def _ticks(numbers: NumberCounts) -> bool:
    """Tell moments from long codes and large amounts, in a column whose name says nothing.

    Moments cover from a day to some years, and are mostly distinct or else fall on whole minutes.
    """
    seconds = to_seconds(numbers.values, "unix")
    is_distinct = len(seconds) > numbers.counts.sum() / 4
    return DAY <= np.ptp(seconds) <= 10 * _YEAR and (is_distinct or not (seconds % 60).any())


def _counter_unit(numbers: NumberCounts) -> float:
    """Take a short counter for days and a long one for seconds. Stretch others over 100 days."""
    span = float(np.ptp(numbers.values))
    if (numbers.are_whole and span <= defaults.MAX_DAY_FEATURES) or not span:
        return float(DAY)
    if 7 <= span <= defaults.MAX_DAY_FEATURES:
        return float(DAY)
    return 1.0 if DAY <= span <= 10 * _YEAR else 100 * DAY / span
