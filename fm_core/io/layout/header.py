"""Header detection: find where a table starts, below any titles, and what its columns are called.

Like `csv.Sniffer.has_header`, this compares each cell of a candidate row with the cells below it,
and lets the columns vote on whether the row holds names or data.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from fm_core.io.columns import clean_names
from fm_core.io.notes import pluralize

SAMPLE_ROWS = 200
"""How many rows at the start of a table are examined."""
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?")
_DIGITS = re.compile(r"[-+]?\d+")
_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = re.compile(r"\(.+\)|\[.+\]|[$€£¥%°].{0,3}|EUR|USD|GBP|[kcm]?[gm]")
_MISSING = re.compile(r"|#?n/?a|nan|null|none|\\N|[-?.]+", re.IGNORECASE)
_VOTING_COLUMNS = 30
"""In a wide table, only this many columns at each end vote."""
_MAJORITY = 0.8
"""The share of a column's cells that must agree for the column to count as numbers."""

Cells = Sequence[str]
"""The stripped cells of one row."""


class Header(NamedTuple):
    """The result of header detection."""

    body: int
    """The index of the first row of data."""
    names: dict[int, str]
    """The name of each column by its position. The other positions hold no data."""
    notes: tuple[str, ...]
    """What was skipped or assumed, for the report."""


class Vote(Enum):
    """What a cell seems to be, judged by the cells below it."""

    NAME = auto()
    """A word above numbers."""
    MAYBE_NAME = auto()
    """A code above numbers, or a word that is not one of the few values below it."""
    MAYBE_VALUE = auto()
    """Text that recurs below, or that has the same pattern of letters and digits."""
    VALUE = auto()
    """A number like those below it."""


def modal_width(rows: Sequence[Cells]) -> int:
    """Return the commonest number of cells in a row, with wider rows counting for more."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width] * (width - 0.9), width), default=0)


def detect_header(rows: Sequence[Cells], file_name: str) -> Header:
    """Find the header in a table's first rows, of which at least one must not be empty."""
    at, notes = find_header_row(rows), []
    votes = _count_votes(rows, at)
    if _is_data(rows[at], votes):
        width = modal_width(rows)
        while at and len(rows[at - 1]) == width and not _is_title(rows[at - 1]):
            at -= 1  # The first rows of data may have empty cells.
        body, names = at, {position: _default_name(position) for position in range(width)}
        notes.append("there is no header, so the columns are named column_1, column_2 and so on.")
    else:
        body, names = at + 1, _column_names(rows[at], rows[at + 1 :])
        if votes[Vote.VALUE]:
            notes.append("took the first row as the header, although it holds numbers.")
        if _is_units(rows[body:]):
            body += 1
            notes.append("skipped a row of units below the header.")
    if titles := sum(map(any, rows[:at])):
        notes.insert(0, f"skipped {pluralize(titles, 'row')} of titles above the table.")
    return Header(body, names, tuple(f"{file_name}: {note}" for note in notes))


def find_header_row(rows: Sequence[Cells]) -> int:
    """Return the index of the row of column names, or of the first full row if there is none.

    The first row that spans all the columns is the usual answer. A row with gaps above it wins if
    that is a header with unnamed columns, and not a title. The row below it wins if the spanning
    row only repeats the names of column groups.
    """
    width = modal_width(rows)
    used = sorted({at for row in rows if len(row) == width for at in range(width) if row[at]})
    needed = used[1:] or used  # An index column has no name.

    def spans(row: Cells) -> bool:
        return len(row) > needed[-1] and all(row[at] for at in needed)

    mostly_filled = [n for n, row in enumerate(rows) if 2 * _filled(row) > len(used)]
    first = next((n for n, row in enumerate(rows) if spans(row)), None)
    if first is None:
        return (mostly_filled or [n for n, row in enumerate(rows) if any(row)])[0]

    with_gaps = [n for n in range(first) if _filled(rows[n]) > 1 and _looks_like_names(rows[n])]
    fullest = max(with_gaps, key=lambda n: _filled(rows[n]), default=None)
    if fullest is not None and 2 * _filled(rows[fullest]) >= len(used):
        votes = _count_votes(rows, first)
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
    """Count a row's non-empty cells."""
    return sum(map(bool, row))


def _is_title(row: Cells) -> bool:
    """Whether a row is at least half empty and holds no number."""
    return 2 * _filled(row) <= len(row) and not any(map(NUMBER.fullmatch, row))


def _looks_like_names(row: Cells) -> bool:
    """Whether the row's non-empty cells are all different and none is a number."""
    filled = [cell for cell in row if cell]
    return len(set(filled)) == len(filled) and not any(map(NUMBER.fullmatch, filled))


def _count_votes(rows: Sequence[Cells], at: int) -> Counter[Vote | None]:
    """Count the votes of the cells in row `at`. Repeats of that row further down are ignored."""
    below = [row for row in rows[at + 1 :] if row != rows[at]]
    filled = [pair for pair in enumerate(rows[at]) if not _MISSING.fullmatch(pair[1])]
    del filled[_VOTING_COLUMNS:-_VOTING_COLUMNS]
    return Counter(
        _vote(cell, [row[position] for row in below if position < len(row)])
        for position, cell in filled
    )


def _vote(cell: str, below: list[str]) -> Vote | None:
    """Judge one cell by the cells below it. None means that they give no evidence."""
    below = [other for other in below if not _MISSING.fullmatch(other)]
    if not below:
        return None

    def mostly(test: Callable[[str], object]) -> bool:
        return sum(map(bool, map(test, below))) >= _MAJORITY * len(below)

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
    """Whether a candidate header is really the first row of data."""
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    if votes[Vote.NAME] or (_are_numbered_columns(numbers) and len(numbers) >= min(2, len(row))):
        return False
    if votes[Vote.VALUE] or len(numbers) == _filled(row):
        return True
    return votes[Vote.MAYBE_VALUE] > max(1, 2 * votes[Vote.MAYBE_NAME], _filled(row) / 3)


def _are_numbered_columns(numbers: list[str]) -> bool:
    """Whether these are successive years, or 0, 1, 2 as pandas names the columns of an array."""
    if not numbers or not (numbers[0] == "0" or _YEAR.fullmatch(numbers[0])):
        return False
    return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]


def _default_name(position: int) -> str:
    return f"column_{position + 1}"


def _column_names(header: Cells, body: Sequence[Cells]) -> dict[int, str]:
    """Name the columns. An unnamed column is dropped if it is empty or only numbers the rows."""
    names = {}
    for position, name in enumerate(header):
        cells = [] if name else [row[position] for row in body if position < len(row) and any(row)]
        row_numbers = position == 0 and all(map(str.isdigit, cells))
        if name or (any(cells) and not row_numbers):
            names[position] = name or _default_name(position)
    clean_names(names.values())
    return names


def _is_units(body: Sequence[Cells]) -> bool:
    """Whether the first row holds units: only words above numbers, and known units or several."""
    below = next((row for row in body[1:] if any(row)), None)
    if below is None:
        return False
    pairs = [pair for pair in zip(body[0], below, strict=False) if not _MISSING.fullmatch(pair[0])]
    for cell, under in pairs:
        if _DIGITS.match(cell.lstrip("$€£¥.")) or not NUMBER.fullmatch(under):
            return False
    return len({cell for cell, _ in pairs}) > 1 or any(_UNIT.fullmatch(cell) for cell, _ in pairs)
