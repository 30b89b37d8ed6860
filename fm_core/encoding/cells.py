"""What one cell means as a category, whichever file or request it came in."""

import re
import unicodedata
from datetime import date, time
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fm_core.errors import DataError, quoted

LIST_MARK = "|"
NUL_STAND_IN = "\ufffd"  # texts are stored NUL-ended, so they cannot hold one
LONGEST_NORMALISED = 256  # characters: a long run of accents takes quadratic time
MISSING_SPELLINGS = frozenset((
    "", "NA", "na", "N/A", "n/a", "N/a", "n.a.", "N.A.", "NaN", "nan", "NAN", "-nan", "NaT",
    "null", "NULL", "Null", "(null)", "None", "<NA>", "\\N", "?", ".", "-", "--",
    "\u2013", "\u2014", "#N/A", "#NA", "#NULL!", "#DIV/0!", "#VALUE!", "#NUM!",
))  # fmt: skip
RESPELLED = {
    **dict.fromkeys(MISSING_SPELLINGS, ""),
    **dict.fromkeys(("True", "TRUE"), "true"),
    **dict.fromkeys(("False", "FALSE"), "false"),
    "-0.0": "0",
}
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+|,00?)")
_BLANK_WORDS = {"none", "missing", *(spelling.casefold() for spelling in MISSING_SPELLINGS)}


class Unknown(NamedTuple):
    """A value outside its field's vocabulary, or a required key that a row lacks."""

    row: int
    field: str
    value: Any
    absent: bool = False


class UnreadableError(DataError):
    """Raised by a rule that sees only the cell; its caller knows the row and the field."""

    def at(self, row: int, field: str) -> "CellError":
        return CellError(row, field, str(self))


class CellError(DataError):
    """One cell cannot be read as its field's type."""

    def __init__(self, row: int, field: str, problem: str) -> None:
        super().__init__(row, field, problem)
        self.row, self.field, self.problem = row, field, problem

    def __str__(self) -> str:
        return f"Field {quoted(self.field)}: {self.problem}"


def canonical(text: str, keeps_na: bool = False) -> str:
    """The one spelling of a category. A missing value is ""."""
    text = text.strip()
    if not text.isascii() and len(text) <= LONGEST_NORMALISED:
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    if text in RESPELLED:
        return text if keeps_na and text == "NA" else RESPELLED[text]
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def is_blank(text: str) -> bool:
    """Whether text where a number or a date belongs says that there is none."""
    return text.strip().casefold() in _BLANK_WORDS


def number_text(number: float) -> str:
    if number != number:
        return ""
    return repr(number + 0.0).removesuffix(".0")  # adding zero clears the sign of -0


def text_of(cell: Any) -> str:
    """A Python value as a file would hold it."""
    if isinstance(cell, str):
        try:
            cell.encode()
        except UnicodeError:
            raise UnreadableError("the text is not valid Unicode.") from None
        return cell.replace("\0", NUL_STAND_IN)
    if cell is None:
        return ""
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, int | Integral):
        if int(cell).bit_length() > 4096:
            raise UnreadableError("the number is too large.")
        return str(cell)
    if isinstance(cell, float | Real | Decimal):
        return number_text(float(cell))
    if isinstance(cell, date | time):
        return cell.isoformat()
    raise UnreadableError(f"one value is expected, not a {type(cell).__name__}.")


def entries_of(cell: Any) -> list[str]:
    """The values in a cell of a multi field."""
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return LIST_MARK.join(map(text_of, cell)).split(LIST_MARK)
    return text_of(cell).split(LIST_MARK)
