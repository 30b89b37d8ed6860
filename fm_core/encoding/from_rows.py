"""Encoding rows that are Python dicts: the path that serves requests.

Clean cells take a short way, on which Python never looks at one alone. Anything else takes a
longer one, through the same rules that read files.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.encoding.assembly import NO_IDS, NO_LISTS, RowAssembler
from fm_core.encoding.fields import Field
from fm_core.encoding.matching import KeyMatcher, Row
from fm_core.encoding.parsing.cells import (
    Unknown,
    UnreadableError,
    canonical,
    entries_of,
    is_blank,
    text_of,
)
from fm_core.encoding.parsing.dates import read_date, with_calendar
from fm_core.encoding.parsing.numbers import read_number
from fm_core.encoding.parsing.scalars import EXACT_IN_FLOAT
from fm_core.encoding.string_array import ENDING, look_up
from fm_core.errors import quoted
from fm_core.jit.hashing import ABSENT

_NO_NUMBERS = np.empty(0)
_join = "\0".join


def _getter(names: list[str]) -> Callable[[Row], tuple[Any, ...]]:
    return itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)


def _text_in(field: Field, cell: Any) -> str:
    if isinstance(cell, dict) and not field.holds_objects:
        raise UnreadableError("one value is expected, not a dict.")
    return text_of(cell)


def number_in(field: Field, cell: Any) -> float:
    """A cell of a numeric or datetime field. A missing one is NaN."""
    if type(cell) in (int, float) and field.kind == "numeric" and abs(cell) <= EXACT_IN_FLOAT:
        return cell
    text = _text_in(field, cell)
    if field.kind == "datetime":
        number = read_date(text, field.notation.day_first)
    else:
        number = read_number(text, field.notation.decimal if isinstance(cell, str | bytes) else ".")
    if number == number or is_blank(text):
        return number
    if (meant := field.number_for(canonical(text))) is None:
        expected = "a date or time" if field.kind == "datetime" else "a finite number"
        raise UnreadableError(f"{quoted(cell)} is not {expected}.")
    return meant


class RowEncoder:
    def __init__(self, layout: RowAssembler, slots: np.ndarray, keys: KeyMatcher) -> None:
        self.layout, self._slots, self._keys = layout, slots, keys
        self._singles = list(layout.singles.values())
        self._single_names = [field.name for field in self._singles]
        self._spaces = np.array(list(layout.singles), np.uint32)
        self._all_cells = _getter(layout.names)
        self._other_cells = _getter([f.name for f in (*layout.measures, *layout.lists.values())])
        self._single_cells = _getter(self._single_names)
        self._lists = [(np.array([at], np.uint32), field) for at, field in layout.lists.items()]

    def encode(self, rows: Sequence[Row]) -> tuple[CSRBatch, list[Unknown]]:
        layout = self.layout
        unknown: list[Unknown] = []
        try:
            text = _join(map(_join, map(self._single_cells, rows))) if self._singles else None
        except (LookupError, TypeError):
            text = None
        if layout.names and (text is None or not layout.only_singles):
            rows = self._matched(rows, self._all_cells if text is None else self._other_cells)
        singles = self._encode_singles(rows, text, unknown) if self._singles and rows else NO_IDS
        numbers = self._read_numbers(rows, unknown) if layout.measures else _NO_NUMBERS
        lists = self._encode_lists(rows, unknown) if self._lists else NO_LISTS
        if unknown:
            unknown.sort(key=itemgetter(0))
        return layout.assemble(len(rows), singles, numbers, lists), unknown

    def _matched(self, rows: Sequence[Row], wanted: Callable[[Row], Any]) -> Sequence[Row]:
        """The rows under the fields' own names. Keys are looked at only if a field is absent."""
        try:
            for cells in rows:
                wanted(cells)
        except (LookupError, TypeError):
            rows = self._keys.renamed(rows)
            self._keys.require_a_field(rows)
        return rows

    def _find(self, text: str, count: int, spaces: np.ndarray) -> tuple[np.ndarray, int]:
        """The features of `count` NUL-joined texts, whose fields take turns."""
        found, data = np.empty(count, np.uint32), np.frombuffer((text + ENDING).encode(), np.uint8)
        return found, look_up(self._slots, data, spaces, np.empty(count, np.uint64), found)

    def _respell(
        self, found: np.ndarray, texts: list[str], fields: list[Field], spaces: np.ndarray
    ) -> list[int]:
        """Look the misses up again in canonical form; return the places of those still unseen."""
        missed = np.flatnonzero(found == ABSENT)
        turns = missed % len(fields)
        pairs = zip(missed.tolist(), turns.tolist(), strict=True)
        respelled = [
            fields[turn].aliases.resolve(canonical(texts[at], fields[turn].keeps_na))
            for at, turn in pairs
        ]
        again, _ = self._find(_join(respelled), len(missed), spaces[turns])
        found[missed] = again
        return missed[again == ABSENT].tolist()

    def _encode_singles(
        self, rows: Sequence[Row], text: str | None, unknown: list[Unknown]
    ) -> np.ndarray:
        """`text` is all the cells joined by NUL, if each one is a string."""
        fields, count = self._singles, len(rows) * len(self._singles)
        try:
            found, absent = (NO_IDS, -1) if text is None else self._find(text, count, self._spaces)
        except UnicodeError:
            absent = -1
        if not absent:
            return found
        lacking: list[tuple[int, int]] = []
        if text is not None and absent > 0:
            texts = text.split("\0")
        else:
            texts, lacking = self._single_texts(rows)
            found, absent = self._find(_join(texts), count, self._spaces)
        for at in self._respell(found, texts, fields, self._spaces) if absent else ():
            row, field = at // len(fields), fields[at % len(fields)]
            found[at] = field.fallback
            unknown.append(Unknown(row, field.name, rows[row][field.name]))
        for row, turn in lacking:
            found[row * len(fields) + turn] = fields[turn].when_absent
            unknown.append(Unknown(row, fields[turn].name, None, absent=True))
        return found

    def _single_texts(self, rows: Sequence[Row]) -> tuple[list[str], list[tuple[int, int]]]:
        """Every categorical cell as text, and the places of absent required keys."""
        texts, lacking = [], []
        for row, cells in enumerate(rows):
            for turn, cell in enumerate(map(cells.get, self._single_names)):
                if type(cell) is str and cell.isascii() and "\0" not in cell:
                    texts.append(cell)
                elif type(cell) is int and abs(cell) < EXACT_IN_FLOAT:
                    texts.append(str(cell))
                elif cell is None:
                    texts.append("")
                    field = self._singles[turn]
                    if field.required and field.name not in cells:
                        lacking.append((row, turn))
                else:
                    try:
                        texts.append(_text_in(self._singles[turn], cell))
                    except UnreadableError as problem:
                        raise problem.at(row, self._single_names[turn]) from None
        return texts, lacking

    def _read_numbers(self, rows: Sequence[Row], unknown: list[Unknown]) -> np.ndarray:
        numbers: list[float] = []
        for field in self.layout.measures:
            name, is_date = field.name, field.kind == "datetime"
            for row, cells in enumerate(rows):
                cell = cells.get(name)
                if cell is None:
                    cell = math.nan
                    if field.required and name not in cells:
                        unknown.append(Unknown(row, name, None, absent=True))
                elif is_date or type(cell) is not float or not abs(cell) < math.inf:
                    try:
                        cell = number_in(field, cell)
                    except UnreadableError as problem:
                        raise problem.at(row, name) from None
                numbers.append(cell)
            if is_date and rows:
                numbers += with_calendar(np.array(numbers[-len(rows) :]))[1:].ravel().tolist()
        return np.array(numbers, np.float64)

    def _encode_lists(self, rows: Sequence[Row], unknown: list[Unknown]) -> CSRBatch:
        lengths, parts = [0], []
        for space, field in self._lists:
            texts: list[str] = []
            owners: list[int] = []
            lacking = []
            for row, cells in enumerate(rows):
                if field.required and field.name not in cells:
                    lacking.append(len(texts))
                    unknown.append(Unknown(row, field.name, None, absent=True))
                try:
                    entries = entries_of(cells.get(field.name))
                except UnreadableError as problem:
                    raise problem.at(row, field.name) from None
                texts += entries
                owners += [row] * len(entries)
                lengths.append(len(entries))
            found, absent = self._find(_join(texts), len(texts), space)
            for at in self._respell(found, texts, [field], space) if absent > 0 else ():
                found[at] = field.fallback
                unknown.append(Unknown(owners[at], field.name, texts[at]))
            for at in lacking:
                found[at] = field.when_absent
            parts.append(found)
        ids = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return CSRBatch(np.array(list(accumulate(lengths)), np.int64), ids)
