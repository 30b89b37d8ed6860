"""Numbers as people write them: decimal commas, thousands marks, currency signs, per cent.

Only a number like 1,234 or 1.234 can be read in two ways. The rest of its column, the rest of its
table and the file's delimiter settle that, or else it is an error.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fm_core.encoding.parsing.cells import UnreadableError
from fm_core.errors import DataError, quoted

if TYPE_CHECKING:
    import polars as pl

_OTHER_MARK = {".": ",", ",": "."}
_LONGEST = 400  # characters; any float fits
_HEAD_CELLS = 200
_GAPS = " '\u2019\u00a0\u202f"
_CURRENCY = r"[$€£¥₹]?\s*"
_DRESSED = re.compile(
    rf"(?P<sign>[-+\u2212]?){_CURRENCY}(?P<late_sign>-?)(?P<digits>[0-9.,{_GAPS}]*[0-9.,])"
    rf"(?P<power>[eE][-+]?[0-9]{{1,4}})?\s*{_CURRENCY}(?P<percent>%?)"
)
_WRITTEN_WITH = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{other}{_GAPS}])"
        rf"([0-9]{{2,3}}(?P=gap))*[0-9]{{3}})([{mark}](?P<fraction>[0-9]*))?"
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


@dataclass(frozen=True)
class Dialect:
    """What a table says about its decimal mark."""

    hint: str | None  # from the file's delimiter
    columns: Callable[[], Iterable["pl.Series"]]  # of text; read only if they are needed

    @cached_property
    def marks_shown(self) -> set[str]:
        heads = (column.head(_HEAD_CELLS) for column in self.columns())
        return {mark for head in heads for mark in _marks_shown(head)}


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
        if written and (written["whole"] or written["fraction"]):
            power = int((parts["power"] or "e0")[1:]) - 2 * bool(parts["percent"])
            whole = re.sub("[^0-9]", "", written["whole"])
            number = float(f"{whole}.{written['fraction'] or 0}e{power}")
            negative = parts["late_sign"] or parts["sign"] not in ("", "+")
            return math.nan if math.isinf(number) else -number if negative else number
    return math.nan


def _marks_shown(cells: "pl.Series") -> set[str]:
    clear = cells.filter(~cells.str.contains(_TWO_READINGS))
    return {mark for mark, pattern in _SHOWS.items() if clear.str.contains(pattern).any()}


def decimal_mark(name: str, cells: "pl.Series", known: Notation, dialect: Dialect) -> str | None:
    """A column's decimal mark, or None if nothing tells it and no cell needs it."""
    present = [mark for mark in ".," if cells.str.contains(mark, literal=True).any()]
    if not present:
        return None
    if len(present) == 1:  # the usual case, which the first cells settle
        for text in cells.head(_HEAD_CELLS).to_list():
            if re.match(_SHOWS[present[0]], text) and not re.match(_TWO_READINGS, text):
                return present[0]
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
        if len(dialect.marks_shown) == 1:
            return min(dialect.marks_shown)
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
    mark = mark or "."
    again = ~np.isfinite(numbers) | cells.str.contains(_OTHER_MARK[mark], literal=True).to_numpy()
    if again.any():
        numbers[again] = [read_number(text, mark) for text in cells.filter(again).to_list()]
    return numbers
