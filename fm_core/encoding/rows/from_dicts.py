"""Encode rows that are Python dicts. This is the path that serves requests.

In the usual case every categorical cell is a string in its vocabulary. Those are joined into one
text and looked up by a single kernel call, with no Python code run for any one cell. Any other
cell is converted and looked up again by the same rules that read files.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, stack_rows
from fm_core.encoding.assembler import NO_BAGS, NO_IDS
from fm_core.encoding.fields.text import TextField
from fm_core.encoding.parsing.cells import UnreadableError, UnseenCell
from fm_core.encoding.parsing.scalars import MAX_EXACT_INTEGER
from fm_core.encoding.rows.key_matcher import KeyMatcher, Row
from fm_core.encoding.rows.layout import RowLayout
from fm_core.encoding.string_array import ENDING, look_up
from fm_core.jit.hashing import ABSENT

_NO_NUMBERS = np.empty(0)
_EMPTY_BAG = [""]
"""The empty text is the missing value."""
_join = "\0".join


def _getter(names: list[str]) -> Callable[[Row], tuple[Any, ...]]:
    """Return an `itemgetter` that gives a tuple even for one name."""
    return itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)


def _find(
    table: np.ndarray, text: str, count: int, namespaces: np.ndarray
) -> tuple[np.ndarray, int]:
    """Look up `count` texts that are joined by NUL, and that take the namespaces in turn.

    Returns their features and the number of misses, which is -1 if a text held a NUL itself.
    """
    found, data = np.empty(count, np.uint32), np.frombuffer((text + ENDING).encode(), np.uint8)
    return found, look_up(table, data, namespaces, np.empty(count, np.uint64), found)


def _retry_canonical(
    table: np.ndarray,
    found: np.ndarray,
    texts: Sequence[str],
    fields: list[Any],
    namespaces: np.ndarray,
) -> list[int]:
    """Look the misses up again in canonical form, and return the places of the unseen ones."""
    missed = np.flatnonzero(found == ABSENT)
    turns = missed % len(fields)
    pairs = zip(missed.tolist(), turns.tolist(), strict=True)
    respelled = [fields[turn].canonical(texts[at]) for at, turn in pairs]
    again, _ = _find(table, _join(respelled), len(missed), namespaces[turns])
    found[missed] = again
    return missed[again == ABSENT].tolist()


def find_values(
    table: np.ndarray, texts: Sequence[str], fields: list[Any], namespaces: np.ndarray
) -> np.ndarray:
    """Return each text's feature, or ABSENT. The texts take the fields and namespaces in turn."""
    found, misses = _find(table, _join(texts), len(texts), namespaces)
    if misses:
        _retry_canonical(table, found, texts, fields, namespaces)
    return found


def _read_texts(rows: Sequence[Row], field: TextField) -> list[str]:
    texts = []
    for row, cells in enumerate(rows):
        try:
            texts.append(field.read_cell(cells.get(field.name)))
        except UnreadableError as problem:
            raise problem.at(row, field.name) from None
    return texts


class DictRowEncoder:
    """Encodes dicts with the fields of one layout."""

    def __init__(self, layout: RowLayout, key_matcher: KeyMatcher) -> None:
        self.layout, self._table, self._key_matcher = layout, layout.hash_table, key_matcher
        self._assembler, self._one_hot = layout.assembler, list(layout.one_hot.values())
        self._one_hot_names = [field.name for field in self._one_hot]
        self._namespaces = np.array(list(layout.one_hot), np.uint32)
        self._all_cells, self._one_hot_cells = _getter(layout.names), _getter(self._one_hot_names)
        others = *layout.splines, *layout.bags.values(), *layout.texts.values()
        self._other_cells = _getter([field.name for field in others])
        self._splines = [(field, field.name, field.floats_pass_through) for field in layout.splines]
        self._bags = [(np.array([at], np.uint32), field) for at, field in layout.bags.items()]

    def encode(self, rows: Sequence[Row]) -> tuple[CSRBatch, list[UnseenCell]]:
        """Return the encoded rows, and their unseen values and absent required keys by row."""
        unknown: list[UnseenCell] = []
        try:
            text = _join(map(_join, map(self._one_hot_cells, rows))) if self._one_hot else None
        except (LookupError, TypeError):
            text = None
        if self.layout.names and (text is None or not self._assembler.only_one_hot):
            rows = self._matched(rows, self._all_cells if text is None else self._other_cells)
        one_hot = self._encode_one_hot(rows, text, unknown) if self._one_hot and rows else NO_IDS
        numbers = self._read_numbers(rows, unknown) if self._splines else _NO_NUMBERS
        bags = self._encode_bags(rows, unknown) if self._bags else NO_BAGS
        for namespace, field in self.layout.texts.items():
            terms = field.look_up(self._table, namespace, _read_texts(rows, field))
            bags = terms if bags is NO_BAGS else stack_rows([bags, terms])
        if unknown:
            unknown.sort(key=itemgetter(0))
        return self._assembler.assemble(len(rows), one_hot, numbers, bags), unknown

    def _matched(self, rows: Sequence[Row], wanted: Callable[[Row], Any]) -> Sequence[Row]:
        """Return the rows under the fields' own names. Keys are matched only if one is absent."""
        try:
            for cells in rows:
                wanted(cells)
        except (LookupError, TypeError):
            rows = self._key_matcher.renamed(rows)
            self._key_matcher.require_a_field(rows)
        return rows

    def _encode_one_hot(
        self, rows: Sequence[Row], text: str | None, unknown: list[UnseenCell]
    ) -> np.ndarray:
        """Return the one-hot fields' features row by row.

        `text` is all their cells joined by NUL, or None unless every cell is a string.
        """
        fields, namespaces, count = self._one_hot, self._namespaces, len(rows) * len(self._one_hot)
        table = self._table
        try:
            found, misses = (NO_IDS, -1) if text is None else _find(table, text, count, namespaces)
        except UnicodeError:
            misses = -1
        if not misses:
            return found
        lacking: list[tuple[int, int]] = []
        if text is not None and misses > 0:
            texts = text.split("\0")
        else:
            texts, lacking = self._one_hot_texts(rows)
            found, misses = _find(table, _join(texts), count, namespaces)
        for at in _retry_canonical(table, found, texts, fields, namespaces) if misses else ():
            row, field = at // len(fields), fields[at % len(fields)]
            found[at] = field.fallback
            unknown.append(UnseenCell(row, field.name, rows[row][field.name]))
        for row, turn in lacking:
            found[row * len(fields) + turn] = fields[turn].when_absent
            unknown.append(UnseenCell(row, fields[turn].name, None, absent=True))
        return found

    def _one_hot_texts(self, rows: Sequence[Row]) -> tuple[list[str], list[tuple[int, int]]]:
        """Return every one-hot cell as text, and the row and field of each absent required key."""
        texts, lacking = [], []
        for row, cells in enumerate(rows):
            for turn, cell in enumerate(map(cells.get, self._one_hot_names)):
                if type(cell) is str and cell.isascii() and "\0" not in cell:
                    texts.append(cell)
                elif type(cell) is int and abs(cell) < MAX_EXACT_INTEGER:
                    texts.append(str(cell))
                elif cell is None:
                    texts.append("")
                    field = self._one_hot[turn]
                    if field.required and field.name not in cells:
                        lacking.append((row, turn))
                else:
                    try:
                        texts.append(self._one_hot[turn].read_cell(cell))
                    except UnreadableError as problem:
                        raise problem.at(row, self._one_hot_names[turn]) from None
        return texts, lacking

    def _read_numbers(self, rows: Sequence[Row], unknown: list[UnseenCell]) -> np.ndarray:
        """Return every spline's number for each row, one spline after another."""
        numbers: list[Any] = []
        for field, name, as_is in self._splines:
            for row, cells in enumerate(rows):
                cell = cells.get(name)
                if cell is None:
                    cell = math.nan
                    if field.required and name not in cells:
                        unknown.append(UnseenCell(row, name, None, absent=True))
                elif not as_is or type(cell) is not float or not abs(cell) < math.inf:
                    try:
                        cell = field.read_cell(cell)
                    except UnreadableError as problem:
                        raise problem.at(row, name) from None
                numbers.append(cell)
            if not as_is and rows:
                numbers[-len(rows) :] = field.expand(numbers[-len(rows) :]).ravel().tolist()
        return np.array(numbers, np.float64)

    def _encode_bags(self, rows: Sequence[Row], unknown: list[UnseenCell]) -> CSRBatch:
        """Return the features of each bag cell, one field after another."""
        table, lengths, parts = self._table, [0], []
        for namespace, field in self._bags:
            texts: list[str] = []
            owners: list[int] = []
            lacking = []
            for row, cells in enumerate(rows):
                if field.required and field.name not in cells:
                    lacking.append(len(texts))
                    unknown.append(UnseenCell(row, field.name, None, absent=True))
                try:
                    entries = field.read_cell(cells.get(field.name)) or _EMPTY_BAG
                except UnreadableError as problem:
                    raise problem.at(row, field.name) from None
                texts += entries
                owners += [row] * len(entries)
                lengths.append(len(entries))
            found, misses = _find(table, _join(texts), len(texts), namespace)
            for at in (
                _retry_canonical(table, found, texts, [field], namespace) if misses > 0 else ()
            ):
                found[at] = field.fallback
                unknown.append(UnseenCell(owners[at], field.name, texts[at]))
            for at in lacking:
                found[at] = field.when_absent
            parts.append(found)
        ids = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return CSRBatch(np.array(list(accumulate(lengths)), np.int64), ids)
