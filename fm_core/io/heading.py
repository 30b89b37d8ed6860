"""Find where a table starts and what its columns are called, below any titles."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from fm_core.io.columns import clean_names
from fm_core.io.notes import counted

SAMPLE_ROWS = 200
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?")
_DIGITS = re.compile(r"[-+]?\d+")
_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = re.compile(r"\(.+\)|\[.+\]|[$€£¥%°].{0,3}|EUR|USD|GBP|[kcm]?[gm]")
_NO_VALUE = re.compile(r"|#?n/?a|nan|null|none|\\N|[-?.]+", re.IGNORECASE)
_VOTERS = 30  # columns at each end of a wide table
_MOST = 0.8  # of a column's cells

Cells = Sequence[str]  # one row, stripped


class Heading(NamedTuple):
    body: int  # the first row of data
    names: dict[int, str]  # by position; the other positions hold no data
    notes: tuple[str, ...]


class Vote(Enum):
    """What a cell seems to be, judged by the cells below it."""

    NAME = auto()  # a word above numbers
    MAYBE_NAME = auto()  # a code above numbers, or a word that is not one of a few values
    MAYBE_VALUE = auto()  # text that recurs below, or has the same pattern
    VALUE = auto()  # a number like those below


def usual_width(rows: Sequence[Cells]) -> int:
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width] * (width - 0.9), width), default=0)


def find_heading(rows: Sequence[Cells], file_name: str) -> Heading:
    """The heading of a table that starts with these rows, of which some are not empty."""
    at, notes = header_row(rows), []
    votes = _votes(rows, at)
    if _is_data(rows[at], votes):
        width = usual_width(rows)
        while at and len(rows[at - 1]) == width and not _is_title(rows[at - 1]):
            at -= 1  # the first rows may have empty cells
        body, names = at, {position: _unnamed(position) for position in range(width)}
        notes.append("there is no header, so the columns are named column_1, column_2 and so on.")
    else:
        body, names = at + 1, _names(rows[at], rows[at + 1 :])
        if votes[Vote.VALUE]:
            notes.append("took the first row as the header, although it holds numbers.")
        if _is_units(rows[body:]):
            body += 1
            notes.append("skipped a row of units below the header.")
    if titles := sum(map(any, rows[:at])):
        notes.insert(0, f"skipped {counted(titles, 'row')} of titles above the table.")
    return Heading(body, names, tuple(f"{file_name}: {note}" for note in notes))


def header_row(rows: Sequence[Cells]) -> int:
    """The row of column names. A table without one gives its first full row."""
    width = usual_width(rows)
    used = sorted({at for row in rows if len(row) == width for at in range(width) if row[at]})
    needed = used[1:] or used  # an index column has no name

    def spans(row: Cells) -> bool:
        return len(row) > needed[-1] and all(row[at] for at in needed)

    mostly_filled = [n for n, row in enumerate(rows) if 2 * _filled(row) > len(used)]
    first = next((n for n, row in enumerate(rows) if spans(row)), None)
    if first is None:
        return (mostly_filled or [n for n, row in enumerate(rows) if any(row)])[0]

    # A row with gaps may be the header, with unnamed columns, or only a title or group names.
    gapped = [n for n in range(first) if _filled(rows[n]) > 1 and _looks_like_names(rows[n])]
    fullest = max(gapped, key=lambda n: _filled(rows[n]), default=None)
    if fullest is not None and 2 * _filled(rows[fullest]) >= len(used):
        votes = _votes(rows, first)
        if _looks_like_names(rows[first]):
            lead = votes[Vote.MAYBE_VALUE] - votes[Vote.MAYBE_NAME]
            fits = fullest == first - 1 and any(rows[fullest][needed[-1] :])
            if not votes[Vote.NAME] and (lead > 0 or (lead == 0 and fits)):
                return fullest
        elif fullest in mostly_filled or not votes[Vote.NAME]:
            return fullest

    below = rows[first + 1] if first + 1 < len(rows) else []
    repeats = len(set(rows[first])) < len(rows[first]) and not _looks_like_names(rows[first])
    grouped = repeats and 2 * len(set(rows[first])) <= len(rows[first]) + 1
    return first + 1 if grouped and spans(below) and _looks_like_names(below) else first


def _filled(row: Cells) -> int:
    return sum(map(bool, row))


def _is_title(row: Cells) -> bool:
    return 2 * _filled(row) <= len(row) and not any(map(NUMBER.fullmatch, row))


def _looks_like_names(row: Cells) -> bool:
    filled = [cell for cell in row if cell]
    return len(set(filled)) == len(filled) and not any(map(NUMBER.fullmatch, filled))


def _votes(rows: Sequence[Cells], at: int) -> Counter[Vote | None]:
    below = [row for row in rows[at + 1 :] if row != rows[at]]  # a header may be repeated
    filled = [pair for pair in enumerate(rows[at]) if not _NO_VALUE.fullmatch(pair[1])]
    del filled[_VOTERS:-_VOTERS]
    return Counter(
        _vote(cell, [row[position] for row in below if position < len(row)])
        for position, cell in filled
    )


def _vote(cell: str, below: list[str]) -> Vote | None:
    below = [other for other in below if not _NO_VALUE.fullmatch(other)]
    if not below:
        return None

    def mostly(test: Callable[[str], object]) -> bool:
        return sum(map(bool, map(test, below))) >= _MOST * len(below)

    if not _DIGITS.search(cell):
        if cell in below:
            return Vote.MAYBE_VALUE
        if mostly(_DIGITS.search):
            return Vote.NAME
        return Vote.MAYBE_NAME if 3 * len(set(below)) <= len(below) else None
    pattern = _DIGITS.sub("0", cell)
    is_alike = any(_DIGITS.sub("0", other) == pattern for other in below)
    if NUMBER.fullmatch(cell):
        names_a_year = _YEAR.fullmatch(cell) and not any(map(_YEAR.fullmatch, below))
        return Vote.VALUE if is_alike and not names_a_year else None
    if is_alike:
        return Vote.MAYBE_VALUE
    return Vote.MAYBE_NAME if mostly(NUMBER.fullmatch) else None


def _is_data(row: Cells, votes: Counter[Vote | None]) -> bool:
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    if votes[Vote.NAME] or (_are_numbered_columns(numbers) and len(numbers) >= min(2, len(row))):
        return False
    if votes[Vote.VALUE] or len(numbers) == _filled(row):
        return True
    return votes[Vote.MAYBE_VALUE] > max(1, 2 * votes[Vote.MAYBE_NAME], _filled(row) / 3)


def _are_numbered_columns(numbers: list[str]) -> bool:
    """Successive years, or 0, 1, 2 and so on, as pandas names the columns of an array."""
    if not numbers or not (numbers[0] == "0" or _YEAR.fullmatch(numbers[0])):
        return False
    return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]


def _unnamed(position: int) -> str:
    return f"column_{position + 1}"


def _names(header: Cells, body: Sequence[Cells]) -> dict[int, str]:
    names = {}
    for position, name in enumerate(header):
        cells = [] if name else [row[position] for row in body if position < len(row) and any(row)]
        row_numbers = position == 0 and all(map(str.isdigit, cells))
        if name or (any(cells) and not row_numbers):
            names[position] = name or _unnamed(position)
    clean_names(names.values())
    return names


def _is_units(body: Sequence[Cells]) -> bool:
    """Whether the first row has only words above numbers: usual units, or several words."""
    below = next((row for row in body[1:] if any(row)), None)
    if below is None:
        return False
    pairs = [pair for pair in zip(body[0], below, strict=False) if not _NO_VALUE.fullmatch(pair[0])]
    if any(
        _DIGITS.match(cell.lstrip("$€£¥.")) or not NUMBER.fullmatch(under) for cell, under in pairs
    ):
        return False
    return len({cell for cell, _ in pairs}) > 1 or any(_UNIT.fullmatch(cell) for cell, _ in pairs)
