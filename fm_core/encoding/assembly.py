"""Putting rows together from categories, numbers and lists, for files and requests alike."""

from collections.abc import Sequence

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.encoding.fields import LARGEST_NUMBER, NO_FEATURE, NO_SPLINE, Field, LinearSpline
from fm_core.encoding.parsing.cells import CellError
from fm_core.encoding.string_array import read_only
from fm_core.jit.compiler import inline, kernel

LARGEST_X = 1e9  # products of two stay far inside float32
_ENTRIES_PER_NUMBER = 4  # two hats, an exact value and the trend
_FLOAT32_SLACK = 1e-3  # of a field's scale; a larger gap is a real one, even if float32 hides it
_START, _KNOTS_END, _END, _TREND, _MISSING = range(5)

NO_IDS = np.empty(0, np.uint32)
NO_LISTS = CSRBatch(np.zeros(1, np.int64), NO_IDS)


@inline
def _first_above(points: np.ndarray, low: int, high: int, number: float) -> int:
    while low < high:
        middle = (low + high) >> 1
        above = points[middle] > number
        low, high = low if above else middle + 1, middle if above else high
    return low


@inline
def _snap(
    points: np.ndarray, low: int, above: int, high: int, number: float, scale: float
) -> float:
    """The nearest frequent value if it is the same float32 as the number, or else the number.

    Either of the two may have been through a float32 and come back with other last digits.
    """
    if low == high:
        return number
    lower, upper = points[max(above - 1, low)], points[min(above, high - 1)]
    nearest = lower if number - lower <= upper - number else upper
    slack = min(_FLOAT32_SLACK * scale, 0.5)  # whole numbers may be ids, and never merge
    is_same = (np.float32(nearest) == np.float32(number)) & (abs(nearest - number) <= slack)
    return nearest if is_same else number


@inline
def _put(ids: np.ndarray, values: np.ndarray, at: int, feature: int, x: float) -> int:
    if feature == NO_FEATURE or np.float32(x) == 0:
        return at
    ids[at], values[at] = feature, x
    return at + 1


@inline
def _put_list(
    ids: np.ndarray, values: np.ndarray, at: int, entries: np.ndarray, missing: int
) -> int:
    """Write each distinct feature once, in order, with x = 1/n. Shell-sorts `entries`."""
    gap = len(entries)
    while gap > 1:
        gap = gap * 5 // 11 if gap > 2 else 1
        for last in range(gap, len(entries)):
            moved, place = entries[last], last
            while place >= gap and entries[place - gap] > moved:
                entries[place] = entries[place - gap]
                place -= gap
            entries[place] = moved
    end = at
    for index in range(len(entries)):
        if entries[index] != missing and (end == at or entries[index] != ids[end - 1]):
            ids[end] = entries[index]
            end += 1
    for index in range(at, end):
        values[index] = 1 / (end - at)
    return end if end > at else _put(ids, values, at, missing, 1.0)


@kernel
def _assemble(
    singles: np.ndarray,
    numbers: np.ndarray,
    list_indptr: np.ndarray,
    list_ids: np.ndarray,
    spans: np.ndarray,
    trends: np.ndarray,
    points: np.ndarray,
    features: np.ndarray,
    list_missing: np.ndarray,
    indptr: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
) -> int:
    """Fill `starts`, `ids` and `values`; return -1, or the place of a number that is too large.

    `singles` lie row by row. `numbers` and the lists lie field by field.
    """
    n_rows, at = len(indptr) - 1, 0
    width = len(singles) // max(n_rows, 1)
    indptr[0] = 0
    for row in range(n_rows):
        for single in range(row * width, (row + 1) * width):
            at = _put(ids, values, at, singles[single], 1.0)
        for curve in range(len(spans)):
            number = numbers[curve * n_rows + row]
            if np.isnan(number):
                at = _put(ids, values, at, spans[curve, _MISSING], 1.0)
                continue
            number = min(max(number, -LARGEST_NUMBER), LARGEST_NUMBER)
            start, knots_end, end = (
                spans[curve, _START],
                spans[curve, _KNOTS_END],
                spans[curve, _END],
            )
            above = _first_above(points, start, knots_end, number)
            past = _first_above(points, knots_end, end, number)
            snapped = _snap(points, knots_end, past, end, number, trends[curve, 1])
            if snapped != number:
                number = snapped
                above = _first_above(points, start, knots_end, number)
                past = _first_above(points, knots_end, end, number)
            if start < above < knots_end:
                share = (number - points[above - 1]) / (points[above] - points[above - 1])
                at = _put(ids, values, at, features[above - 1], 1 - share)
                at = _put(ids, values, at, features[above], share)
            elif start < knots_end:
                at = _put(ids, values, at, features[max(above - 1, start)], 1.0)
            if past > knots_end and points[past - 1] == number:
                at = _put(ids, values, at, features[past - 1], 1.0)
            held = min(max(number, trends[curve, 2]), trends[curve, 3])
            x = (held - trends[curve, 0]) / trends[curve, 1]
            if not abs(x) <= LARGEST_X:
                return curve * n_rows + row
            at = _put(ids, values, at, spans[curve, _TREND], x)
        for field in range(len(list_missing)):
            cell = field * n_rows + row
            entries = list_ids[list_indptr[cell] : list_indptr[cell + 1]]
            at = _put_list(ids, values, at, entries, list_missing[field])
        indptr[row + 1] = at
    return -1


def _flatten(curves: Sequence[LinearSpline]) -> list[np.ndarray]:
    spans, start = [], 0
    for curve in curves:
        end = start + len(curve.knots) + len(curve.exact)
        spans.append((start, start + len(curve.knots), end, curve.trend_feature, curve.missing))
        start = end
    some = curves or [NO_SPLINE]
    return [
        np.array(spans, np.int64).reshape(-1, 5),
        np.array([curve.trend or (0, 1, 0, 0) for curve in curves], np.float64).reshape(-1, 4),
        np.concatenate([part for c in some for part in (c.knots, c.exact)]),
        np.concatenate([part for c in some for part in (c.knot_features, c.exact_features)]),
    ]


class RowAssembler:
    """Some of a model's fields, sorted by how their cells are encoded."""

    def __init__(self, fields: dict[int, Field]) -> None:
        """`fields` are keyed by their position, which is their name space in the hash table."""
        self.names = [field.name for field in fields.values()]
        self.singles = {at: field for at, field in fields.items() if field.kind == "categorical"}
        self.lists = {at: field for at, field in fields.items() if field.kind == "multi"}
        self.measures = [field for field in fields.values() if field.curves]
        self._owners = [field.name for field in self.measures for _ in field.curves]
        missing = np.array([field.missing for field in self.lists.values()], np.int64)
        curves = [curve for field in self.measures for curve in field.curves]
        self._tables = tuple(map(read_only, [*_flatten(curves), missing]))
        self._room = _ENTRIES_PER_NUMBER * len(curves) + len(self.lists)
        self.only_singles = bool(self.singles) and not self._room

    def assemble(
        self, n_rows: int, singles: np.ndarray, numbers: np.ndarray, lists: CSRBatch
    ) -> CSRBatch:
        if self.only_singles:
            return CSRBatch(np.arange(0, len(singles) + 1, len(self.singles)), singles)
        room = len(singles) + n_rows * self._room + len(lists.indices)
        indptr = np.empty(n_rows + 1, np.int64)
        ids, values = np.empty(room, np.uint32), np.empty(room, np.float32)
        arguments = [
            singles,
            numbers,
            lists.indptr,
            lists.indices,
            *self._tables,
            indptr,
            ids,
            values,
        ]
        if (place := _assemble(*arguments)) >= 0:
            curve, row = divmod(place, n_rows)
            problem = f"{numbers[place]:g} is too far from the numbers seen in training."
            raise CellError(row, self._owners[curve], problem)
        used = indptr[n_rows]
        ids.resize(used, refcheck=False)
        values.resize(used, refcheck=False)
        return CSRBatch(indptr, ids, values)
