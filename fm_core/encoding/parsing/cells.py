"""Read one cell as a category or a list of categories, and report cells that cannot be read."""

import re
import unicodedata
from typing import Any, NamedTuple

from fm_core.encoding.parsing import scalars
from fm_core.errors import DataError, quoted

BOOLEANS = {"false": 0.0, "true": 1.0}
"""Each boolean's canonical spelling, with its number."""
LIST_SEPARATOR = "|"
NUL_REPLACEMENT = "\ufffd"
"""Stored texts end in NUL, so a NUL inside a cell becomes this character."""
MAX_NORMALISED_LENGTH = 256
"""Longer text skips Unicode normalisation, which takes quadratic time on a run of accents."""
MISSING_SPELLINGS = frozenset(
    {"NA", "na", "N/A", "n/a", "N/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NAN", "-nan", "NaT"}
    | {"null", "NULL", "Null", "(null)", "None", "\\N", "", "?", ".", "-", "--", "\u2013", "\u2014"}
    | {"#N/A", "#NA", "#NULL!", "#DIV/0!", "#VALUE!", "#NUM!"}
)
CANONICAL_SPELLINGS = {
    **dict.fromkeys(MISSING_SPELLINGS, ""),
    **dict.fromkeys(("True", "TRUE"), "true"),
    **dict.fromkeys(("False", "FALSE"), "false"),
    "-0.0": "0",
}
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+|,00?)")
_BLANK_WORDS = {"none", "missing", *(spelling.casefold() for spelling in MISSING_SPELLINGS)}


class UnseenCell(NamedTuple):
    """A value outside its field's vocabulary, or a required key that a row lacks."""

    row: int
    field: str
    value: Any
    absent: bool = False


class UnreadableError(DataError):
    """A cell cannot be read. The caller adds its row and field with `at`."""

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
    """Return the one spelling that stands for all the ways to write a category.

    Outer spaces go, Unicode is normalised to NFC, "7.0" becomes "7" and "TRUE" becomes "true". A
    missing value becomes the empty text. With `keeps_na`, "NA" is a value rather than missing.
    """
    text = text.strip()
    if not text.isascii() and len(text) <= MAX_NORMALISED_LENGTH:
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    if text in CANONICAL_SPELLINGS:
        return text if keeps_na and text == "NA" else CANONICAL_SPELLINGS[text]
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def is_blank(text: str) -> bool:
    """Tell whether text means "missing" in a column of numbers or dates."""
    return text.strip().casefold() in _BLANK_WORDS


def to_text(cell: Any) -> str:
    """Convert a single Python value to the text that a file would hold. A dict becomes JSON."""
    if isinstance(cell, scalars.LIST_TYPES):
        raise UnreadableError(f"one value is expected, not a {type(cell).__name__}.")
    return _text(cell)


def to_plain_text(cell: Any) -> str:
    """Convert a value as `to_text` does, but refuse a dict too."""
    if isinstance(cell, dict):
        raise UnreadableError("one value is expected, not a dict.")
    return to_text(cell)


def to_text_list(cell: Any) -> list[str]:
    """Return the values in a list, or in text that joins them with "|"."""
    return LIST_SEPARATOR.join(map(_text, scalars.as_list(cell))).split(LIST_SEPARATOR)


def _text(cell: Any) -> str:
    try:
        value = scalars.to_scalar(cell)
        if not isinstance(value, str):
            return "" if value is None else scalars.number_text(value)
        value.encode()
    except UnicodeError:
        raise UnreadableError("the text is not valid Unicode.") from None
    except scalars.ScalarError as problem:
        raise UnreadableError(str(problem)) from None
    return value.replace("\0", NUL_REPLACEMENT)
