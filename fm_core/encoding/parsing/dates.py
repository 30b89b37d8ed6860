"""Parse dates and times as seconds since 1970.

A time with a zone is converted to UTC. A time without one is taken as it is written.
"""

import math
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np

from fm_core.encoding.parsing.cells import UnreadableError
from fm_core.errors import quoted

DAY = 86_400

_EPOCH = datetime(1970, 1, 1)
_MAX_LENGTH = 64
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?:,?[ T]+(.+))?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?:,?[ T]+(.+))?")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d:?\d\d)?", re.I)
_ELAPSED = re.compile(r"(\d{2,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
"""This matches a time such as 25:30, which timetables use for trips that pass midnight."""
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ORDINAL = r"\d\d?(?:st|nd|rd|th|\.)?"
_IN_WORDS = re.compile(
    rf"((?:[a-z]+,? )?(?:{_ORDINAL}[- /]?{_MONTH},?[- /]?|{_MONTH}[- ]{_ORDINAL},?[- ])"
    r"(?:\d{4}|\d\d))(?:,? (.+))?",
    re.I,
)


def _seconds(moment: datetime) -> float:
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


@lru_cache(1 << 14)
def _parse_with_dateutil(text: str) -> float:
    """Parse month names, AM and PM, and zone names.

    dateutil is slow, but a column repeats its days and its minutes, so the results are cached.
    """
    from dateutil import parser

    return _seconds(parser.parse(text.upper(), default=_EPOCH))


def _parse_iso(text: str) -> float | None:
    try:
        return _seconds(datetime.fromisoformat(text))
    except ValueError:
        return None


def parse_plain_iso(text: str) -> float | None:
    """Return what `parse_date` would for ISO 8601, sooner. Any other text may give None."""
    is_plain = len(text) <= _MAX_LENGTH and text.isascii() and _ISO.match(text)
    return _parse_iso(text) if is_plain else None


def _parse_clock(text: str | None) -> float:
    """Return the seconds since midnight of a time of day, or NaN if the text is not one."""
    if text is None:
        return 0
    if not _CLOCK.fullmatch(text):
        return math.nan
    seconds = _parse_iso(f"1970-01-01T{text}")
    return _parse_with_dateutil(text) if seconds is None else seconds


def _parse_year_last(parts: re.Match[str], day_first: bool | None) -> datetime:
    """Read a date such as 01/02/2024, which may have the day or the month first."""
    first, mark, second, year = int(parts[1]), parts[2], int(parts[3]), int(parts[4])
    if len(parts[4]) == 2:
        if mark != "/" and len(parts[1] + parts[3]) < 4:
            raise ValueError("a version number, such as 1.2.10")
        year += 2000 if year < 69 else 1900
    if max(first, second) > 12 or first == second:
        day_first = first > 12
    elif day_first is None and mark != "." and first and second:  # Dots put the day first.
        raise UnreadableError(
            f"{quoted(parts[0])} could have the day or the month first. Write dates as "
            "2024-02-01, or set the option day_first when training."
        )
    return datetime(year, first, second) if day_first is False else datetime(year, second, first)


def parse_date(text: str, day_first: bool | None) -> float:
    """Return the seconds that text stands for, or NaN. `day_first` settles an ambiguous date."""
    text = " ".join(text.split())
    if len(text) > _MAX_LENGTH:
        return math.nan
    if _ISO.match(text) and (seconds := _parse_iso(text)) is not None:
        return seconds
    try:
        if parts := _YEAR_FIRST.fullmatch(text):
            day = datetime(int(parts[1]), int(parts[3]), int(parts[4]))
            return _seconds(day) + _parse_clock(parts[5])
        if parts := _YEAR_LAST.fullmatch(text):
            return _seconds(_parse_year_last(parts, day_first)) + _parse_clock(parts[5])
        if parts := _IN_WORDS.fullmatch(text):
            return _parse_with_dateutil(parts[1]) + _parse_clock(parts[2])
        if parts := _ELAPSED.fullmatch(text):
            return 3600 * int(parts[1]) + 60 * int(parts[2]) + float(parts[3] or 0)
        return _parse_clock(text)
    except UnreadableError:
        raise
    except (ValueError, OverflowError):
        return math.nan


def infer_day_first(texts: Iterable[str]) -> bool | None:
    """Tell whether the day comes first, or return None unless the unambiguous dates agree."""
    shown = set()
    for text in texts:
        parts = _YEAR_LAST.fullmatch(text.strip())
        if parts and (int(parts[1]) > 12) != (int(parts[3]) > 12):
            shown.add(int(parts[1]) > 12)
    return shown.pop() if len(shown) == 1 else None


def date_text(seconds: float) -> str:
    """Write seconds since 1970 in ISO 8601. Midnight is written as a date alone."""
    bounded = min(max(seconds, _seconds(datetime.min)), _seconds(datetime(9999, 12, 31)))
    return (_EPOCH + timedelta(seconds=bounded)).isoformat().removesuffix("T00:00:00")


def are_times_of_day(seconds: np.ndarray) -> bool:
    """Tell whether sorted moments came from cells that held a time but no date."""
    return bool(seconds[0] > -DAY and seconds[-1] < 3 * DAY)
