"""What one cell means as a category, whichever file or request it came in."""

import re
import unicodedata
from typing import Any, NamedTuple

from fm_core.encoding.parsing.scalars import LIST_TYPES, ScalarError, as_list, number_text, scalar
from fm_core.errors import DataError, quoted

BOOLEANS = {"false": 0.0, "true": 1.0}  # in canonical spelling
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


def text_of(cell: Any) -> str:
    """A single Python value as a file would hold it."""
    if isinstance(cell, LIST_TYPES):
        raise UnreadableError(f"one value is expected, not a {type(cell).__name__}.")
    return _text(cell)


def entries_of(cell: Any) -> list[str]:
    """The values in a cell of a multi field."""
    return LIST_MARK.join(map(_text, as_list(cell))).split(LIST_MARK)


def _text(cell: Any) -> str:
    try:
        value = scalar(cell)
        if not isinstance(value, str):
            return "" if value is None else number_text(value)
        value.encode()
    except UnicodeError:
        raise UnreadableError("the text is not valid Unicode.") from None
    except ScalarError as problem:
        raise UnreadableError(str(problem)) from None
    return value.replace("\0", NUL_STAND_IN)
