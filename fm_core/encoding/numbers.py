"""Numbers as people write them: decimal commas, thousands marks, currency signs, per cent.

Only a number like 1,234 or 1.234 can be read in two ways. The rest of its column, the rest of its
table and the file's delimiter settle that, or else it is an error.
"""

import math
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fm_core.encoding.cells import UnreadableError
from fm_core.errors import DataError, quoted

if TYPE_CHECKING:
    import polars as pl

_OTHER_MARK = {".": ",", ",": "."}
_LONGEST = 400  # characters; any float fits
_NEIGHBOUR_CELLS = 200
_GAPS = " '\u2019\u00a0\u202f"
_CURRENCY = r"[$€£¥₹]?\s*"
_DRESSED = re.compile(
    rf"(?P<sign>[-+\u2212]?){_CURRENCY}(?P<late_sign>-?)(?P<digits>[0-9.,{_GAPS}]*[0-9.])"
    rf"(?P<power>[eE][-+]?[0-9]{{1,4}})?\s*{_CURRENCY}(?P<percent>%?)"
)
_WRITTEN_WITH = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_GAPS}][0-9]{{2,3}})*[{other}{_GAPS}][0-9]{{3}})"
        rf"(?:[{mark}]([0-9]*))?"
    )
    for mark, other in _OTHER_MARK.items()
}
# These patterns serve Python's engine and Polars'.
_DRESS = r"[^0-9A-Za-z.,]*"
_TWO_READINGS = rf"^{_DRESS}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}{_DRESS}$"
_SHOWS = {
    mark: rf"^{_DRESS}([0-9{other}{_GAPS}]*[{mark}][0-9]+"
    rf"|[0-9]+([{other}][0-9]{{3}}){{2,}}){_DRESS}$"
    for mark, other in _OTHER_MARK.items()
}


class Dialect(NamedTuple):
    """What a table says about its decimal mark."""

    hint: str | None  # from the file's delimiter
    columns: Callable[[], Iterable["pl.Series"]]  # text columns, read only if they are needed


class Notation(NamedTuple):
    """How a column was written in training. None is unknown."""

    decimal: str | None = None
    hint: str | None = None
    day_first: bool | None = None


def _two_readings(text: str) -> str:
    return (
        f"the mark in {quoted(text)} could be a decimal or a thousands mark. Write numbers "
        "without thousands marks, or set the option decimal to '.' or ',' when training."
    )


def read_number(text: str, mark: str | None) -> float:
    """The finite number that text holds, or NaN. `mark` settles a number with two readings."""
    text = text.strip()
    if text[:1] == "(" and text[-1:] == ")":  # an accountant's minus
        text = f"-{text[1:-1]}"
    parts = _DRESSED.fullmatch(" ".join(text.split())) if len(text) <= _LONGEST else None
    if not parts or (parts["sign"] and parts["late_sign"]):
        return math.nan
    if mark is None and "," in text and re.match(_TWO_READINGS, text):
        raise UnreadableError(_two_readings(text))
    for decimal in (mark or ".", _OTHER_MARK[mark or "."]):
        written = _WRITTEN_WITH[decimal].fullmatch(parts["digits"])
        if written and (written[1] or written[2]):
            power = int((parts["power"] or "e0")[1:]) - 2 * bool(parts["percent"])
            number = float(f"{re.sub('[^0-9]', '', written[1])}.{written[2] or 0}e{power}")
            negative = parts["late_sign"] or parts["sign"] not in ("", "+")
            return math.nan if math.isinf(number) else -number if negative else number
    return math.nan


def _marks_shown(cells: "pl.Series") -> set[str]:
    clear = cells.filter(~cells.str.contains(_TWO_READINGS))
    return {mark for mark, pattern in _SHOWS.items() if clear.str.contains(pattern).any()}


def decimal_mark(name: str, cells: "pl.Series", known: Notation, dialect: Dialect) -> str | None:
    """A column's decimal mark, or None if nothing tells it and no cell needs it."""
    shown = _marks_shown(cells)
    if len(shown) == 1:
        return shown.pop()
    if known.decimal and known.hint == dialect.hint:
        return known.decimal
    doubtful = cells.filter(cells.str.contains(_TWO_READINGS))
    if doubtful.is_empty():
        return None
    with_comma = doubtful.str.contains(",", literal=True)
    if not shown:
        if dialect.hint == ".":
            return "."
        nearby = set().union(*(_marks_shown(c.head(_NEIGHBOUR_CELLS)) for c in dialect.columns()))
        if len(nearby) == 1:
            return nearby.pop()
        if dialect.hint is None and (known.decimal or not with_comma.any()):
            return known.decimal or "."
        if dialect.hint == "," and with_comma.all():
            return ","
    raise DataError(f"In column {quoted(name)}, {_two_readings(doubtful[0])}")


def read_numbers(cells: "pl.Series", mark: str | None) -> np.ndarray:
    """`read_number` of each cell. Polars reads those that are plain."""
    import polars as pl

    plain = cells.str.strip_chars().str.replace(",", ".", literal=True)
    numbers = plain.cast(pl.Float64, strict=False).to_numpy(writable=True)
    again = ~np.isfinite(numbers)
    if mark:
        again |= cells.str.contains(_OTHER_MARK[mark], literal=True).to_numpy()
    numbers[again] = [read_number(text, mark or ".") for text in cells.filter(again).to_list()]
    return numbers
