"""Parse numbers as people write them: decimal commas, thousands marks, currencies, per cent.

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
_MAX_LENGTH = 400
"""Any float can be written in this many characters."""
_HEAD_CELLS = 200
_GAPS = " '\u2019\u00a0\u202f"
_CURRENCY = r"[$€£¥₹]?\s*"
_FORMATTED = re.compile(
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
_AFFIX = r"[^0-9A-Za-z.,]*"
"""This matches signs and symbols. The patterns built on it must run in both Python and Polars."""
_AMBIGUOUS = rf"^{_AFFIX}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}{_AFFIX}$"
_SHOWS_MARK = {
    mark: rf"^{_AFFIX}([0-9{other}{_GAPS}]*[{mark}][0-9]+"
    rf"|[0-9]+([{other}][0-9]{{3}}){{2,}}){_AFFIX}$"
    for mark, other in _OTHER_MARK.items()
}


@dataclass(frozen=True)
class DecimalEvidence:
    """What a whole table shows about its decimal mark.

    Attributes:
        hint: The mark that the file's delimiter suggests.
        columns: Returns the table's text columns. It is called only for an ambiguous number.
    """

    hint: str | None
    columns: Callable[[], Iterable["pl.Series"]]

    @cached_property
    def marks_shown(self) -> set[str]:
        heads = (column.head(_HEAD_CELLS) for column in self.columns())
        return {mark for head in heads for mark in _marks_shown(head)}


class Notation(NamedTuple):
    """How a column's numbers and dates were written in training. None means unknown.

    Attributes:
        decimal: The decimal mark.
        hint: The mark that the file's delimiter suggested. `decimal` settles an ambiguous number
            in a later file chiefly when that file gives the same hint.
        day_first: Whether 01/02/2024 is 1 February.
    """

    decimal: str | None = None
    hint: str | None = None
    day_first: bool | None = None


def _ambiguity_message(text: str) -> str:
    return (
        f"the mark in {quoted(text)} could be a decimal or a thousands mark. Write numbers "
        "without thousands marks, or set the option decimal to '.' or ',' when training."
    )


def parse_number(text: str, mark: str | None) -> float:
    """Return the finite number in text, or NaN. `mark` is the decimal mark, if it is known."""
    text = text.strip()
    if text[:1] == "(" and text[-1:] == ")":  # Accountants write negative amounts like this.
        text = f"-{text[1:-1]}"
    parts = _FORMATTED.fullmatch(" ".join(text.split())) if len(text) <= _MAX_LENGTH else None
    if not parts or (parts["sign"] and parts["late_sign"]):
        return math.nan
    if mark is None and "," in text and re.match(_AMBIGUOUS, text):
        raise UnreadableError(_ambiguity_message(text))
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
    """Return the decimal marks that the unambiguous cells use."""
    clear = cells.filter(~cells.str.contains(_AMBIGUOUS))
    return {mark for mark, pattern in _SHOWS_MARK.items() if clear.str.contains(pattern).any()}


def infer_mark(
    name: str, cells: "pl.Series", known: Notation, evidence: DecimalEvidence
) -> str | None:
    """Return a column's decimal mark, or None if nothing shows it and no cell needs it.

    The column's own cells count first, then how it was written in training, then the rest of the
    table. Raises DataError if a cell stays ambiguous.
    """
    present = [mark for mark in ".," if cells.str.contains(mark, literal=True).any()]
    if not present:
        return None
    if len(present) == 1:  # This is the usual case, and the first cells settle it.
        for text in cells.head(_HEAD_CELLS).to_list():
            if re.match(_SHOWS_MARK[present[0]], text) and not re.match(_AMBIGUOUS, text):
                return present[0]
    shown = _marks_shown(cells)
    if len(shown) == 1:
        return shown.pop()
    if known.decimal and known.hint == evidence.hint:
        return known.decimal
    ambiguous = cells.filter(cells.str.contains(_AMBIGUOUS))
    if ambiguous.is_empty():
        return None
    with_comma = ambiguous.str.contains(",", literal=True)
    if not shown:
        if evidence.hint == ".":
            return "."
        if len(evidence.marks_shown) == 1:
            return min(evidence.marks_shown)
        if evidence.hint is None and (known.decimal or not with_comma.any()):
            return known.decimal or "."
        if evidence.hint == "," and with_comma.all():
            return ","
    raise DataError(f"In column {quoted(name)}, {_ambiguity_message(ambiguous[0])}")


def parse_numbers(cells: "pl.Series", mark: str | None) -> np.ndarray:
    """Apply `parse_number` to each cell. Polars parses the plain ones, which is faster."""
    import polars as pl

    plain = cells.str.strip_chars().str.replace(",", ".", literal=True)
    numbers = plain.cast(pl.Float64, strict=False).to_numpy(writable=True)
    mark = mark or "."
    again = ~np.isfinite(numbers) | cells.str.contains(_OTHER_MARK[mark], literal=True).to_numpy()
    if again.any():
        numbers[again] = [parse_number(text, mark) for text in cells.filter(again).to_list()]
    return numbers
