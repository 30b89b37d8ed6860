"""Detect a CSV file's delimiter and header from its first rows."""

from typing import NamedTuple

from fm_core.errors import DataError
from fm_core.io.columns import check_width
from fm_core.io.layout import header
from fm_core.io.readers.csv.quoting import first_rows
from fm_core.io.text.blocks import TextBlock, nth_line_end

_DELIMITERS = ("\t", ";", ",", "|", "::")
"""The candidates. Of two that fit equally well, the earlier one is the likelier."""


class CSVFormat(NamedTuple):
    """How to read the rows of one file."""

    delimiter: str
    names: dict[int, str]
    """The name of each column by its position. The other positions hold no data."""
    body_offset: int
    """The byte of the text at which the first row of data starts."""
    notes: tuple[str, ...]
    """What header detection skipped or assumed."""


def _score_delimiter(rows: list[list[str]], delimiter: str) -> tuple[int, ...]:
    """Score how much the rows look like a table when split by this delimiter.

    Scores compare as tuples. In order of importance: the rows have several cells, the names hold no
    other delimiter, few rows differ in width, and the header is near the top.
    """
    rows = [row for row in rows if any(row)]
    width = header.modal_width(rows)
    if width < 2:
        return False, delimiter == ","
    at = header.find_header_row(rows)
    if delimiter in ("|", "::") and len(rows[0]) == 1:  # They join the values of one cell.
        return False, False
    clean = len(rows[at]) > 1 and not any(mark in name for name in rows[at] for mark in "\t;")
    uneven = sum(len(row) != width for row in rows)
    return True, clean, -uneven, -at, delimiter == "::" and width > 2


def _is_split_by_spaces(rows: list[list[str]]) -> bool:
    """Whether these are rows of numbers, and not one column of names or addresses."""
    rows = [row for row in rows if any(row)]
    width = header.modal_width(rows)
    body = [row for row in rows if len(row) == width][1:]
    if width < 2 or not body or len(body) + 1 < 0.9 * len(rows):
        return False
    numeric = [all(map(header.NUMBER.fullmatch, cells)) for cells in zip(*body, strict=True)]
    return all(numeric) or (width > 2 and any(numeric[1:]))


def sniff(head: TextBlock) -> CSVFormat:
    """Detect the format of a file from its first block."""
    text, file_name = head.text(), head.file.path.name
    samples = {
        mark: first_rows(text, mark, header.SAMPLE_ROWS)
        for mark in _DELIMITERS
        if mark == "," or mark.encode() in text
    }
    delimiter = max(samples, key=lambda mark: _score_delimiter(samples[mark][0], mark))
    rows, lines = samples[delimiter]
    if header.modal_width(rows) == 1:
        spaced = first_rows(text, " ", header.SAMPLE_ROWS)
        if _is_split_by_spaces(spaced[0]):
            delimiter, (rows, lines) = " ", spaced
    if not any(map(any, rows)):
        raise DataError(f"{file_name} has no column names in its first {len(rows)} lines.")
    check_width(header.modal_width(rows))
    found = header.detect_header(rows, file_name)
    body_offset = nth_line_end(head.read(), sum(lines[: found.body]))
    return CSVFormat(delimiter, found.names, body_offset, found.notes)
