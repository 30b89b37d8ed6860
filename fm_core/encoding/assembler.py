"""Assemble CSR rows from one-hot features, numbers and bags, for files and requests alike.

The `_put` functions write entries to `ids` and `values` from the offset `at` on, and return the
offset after them.
"""

from collections.abc import Sequence

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch
from fm_core.encoding.allocator import NO_FEATURE
from fm_core.encoding.basis import MAX_NUMBER, LinearSpline
from fm_core.encoding.parsing.cells import CellError
from fm_core.jit.compiler import inline, kernel, read_only, u64

MAX_X = 1e9
"""A larger x is refused, so that the product of two stays far inside float32."""
_ENTRIES_PER_SPLINE = 4
"""A number sets at most two knots, an exact value and the trend."""
_START, _KNOTS_END, _END, _TREND, _MISSING = range(5)
"""These are the columns of `spans`."""
NO_IDS = np.empty(0, np.uint32)
NO_BAGS = CSRBatch(np.zeros(1, np.int64), NO_IDS)


@inline
def _first_above(points: np.ndarray, low: int, high: int, number: float) -> int:
    """Find the first of the sorted `points[low:high]` above the number, by binary search.

    The number of steps does not depend on the number, so the processor can predict the loop.
    """
    count = high - low
    while count > 1:
        half = count >> 1
        low, count = low + half * (points[u64(low + half - 1)] <= number), count - half
    return low + (count > 0 and points[u64(low)] <= number)


@inline
def _snap(
    points: np.ndarray, low: int, above: int, high: int, number: float, scale: float
) -> float:
    """Return the nearest exact value if it equals the number as a float32, or else the number.

    Either of the two may have been through a float32 and come back with other last digits. Whole
    numbers never merge, since they may be ids. The exact values are `points[low:high]`, and `above`
    is the first of them above the number.
    """
    if low == high:
        return number
    lower, upper = points[max(above - 1, low)], points[min(above, high - 1)]
    nearest = lower if number - lower <= upper - number else upper
    tolerance = min(defaults.FLOAT32_MATCH_TOLERANCE * scale, 0.5)
    is_same = (np.float32(nearest) == np.float32(number)) & (abs(nearest - number) <= tolerance)
    return nearest if is_same else number


@inline
def _put(ids: np.ndarray, values: np.ndarray, at: int, feature: int, x: float) -> int:
    """An entry that is not wanted is written too, and then overwritten. That saves a branch."""
    ids[u64(at)], values[u64(at)] = feature, x
    return at + ((feature != NO_FEATURE) & (np.float32(x) != 0))


@inline
def _put_bag(ids: np.ndarray, values: np.ndarray, at: int, bag: np.ndarray, missing: int) -> int:
    """Write each of n distinct features once, in order, with x = 1 / n. An empty bag is missing.

    This sorts `bag` in place, by Shell sort because a kernel cannot allocate.
    """
    gap = len(bag)
    while gap > 1:
        gap = gap * 5 // 11 if gap > 2 else 1
        for last in range(gap, len(bag)):
            moved, place = bag[last], last
            while place >= gap and bag[place - gap] > moved:
                bag[place] = bag[place - gap]
                place -= gap
            bag[place] = moved
    end = at
    for index in range(len(bag)):
        if bag[index] != missing and (end == at or bag[index] != ids[end - 1]):
            ids[end] = bag[index]
            end += 1
    for index in range(at, end):
        values[index] = 1 / (end - at)
    return end if end > at else _put(ids, values, at, missing, 1.0)


@inline
def _weigh_terms(ids: np.ndarray, values: np.ndarray, scales: np.ndarray, norm: float) -> None:
    """Give each entry its feature's scale, and then stretch them all to this L2 norm."""
    squares = 0.0
    for index in range(len(ids)):
        values[index] = scales[ids[index]]
        squares += values[index] ** 2
    factor = norm / np.sqrt(squares)
    for index in range(len(ids)):
        values[index] *= factor


@kernel
def _assemble(
    one_hot: np.ndarray,
    numbers: np.ndarray,
    bag_indptr: np.ndarray,
    bag_ids: np.ndarray,
    spans: np.ndarray,
    trends: np.ndarray,
    points: np.ndarray,
    features: np.ndarray,
    bag_missing: np.ndarray,
    term_scales: np.ndarray,
    indptr: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
) -> int:
    """Write CSR rows to `indptr`, `ids` and `values`, and sort each bag in `bag_ids`.

    A number v between the knots a and b gives b the share (v - a) / (b - a), and a the rest.

    Args:
        one_hot: (rows * one-hot fields) features, row by row.
        numbers: (splines * rows) numbers, spline by spline. NaN is missing.
        bag_indptr, bag_ids: The features of (bag fields * rows) cells, field by field.
        spans: (splines, 5). Where each spline's knots and exact values lie in `points`, and its
            trend and missing features.
        trends: (splines, 4). Each spline's `Trend`.
        points, features: Each spline's knots and then its exact values, with their features.
        bag_missing: Each bag field's missing feature.
        term_scales: The scale of each term's feature, and a text's norm under its missing feature.
            It is 0, or absent, for any other feature.

    Returns:
        -1, or the place in `numbers` of a number whose trend exceeds `MAX_X`.
    """
    n_rows, at = len(indptr) - 1, 0
    width = len(one_hot) // max(n_rows, 1)
    indptr[0] = 0
    for row in range(n_rows):
        for cell in range(row * width, (row + 1) * width):
            at = _put(ids, values, at, one_hot[cell], 1.0)
        for spline in range(len(spans)):
            number = numbers[spline * n_rows + row]
            if np.isnan(number):
                at = _put(ids, values, at, spans[spline, _MISSING], 1.0)
                continue
            number = min(max(number, -MAX_NUMBER), MAX_NUMBER)
            start, end = spans[spline, _START], spans[spline, _END]
            knots_end = spans[spline, _KNOTS_END]
            above = _first_above(points, start, knots_end, number)
            past = _first_above(points, knots_end, end, number)
            snapped = _snap(points, knots_end, past, end, number, trends[spline, 1])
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
            clipped = min(max(number, trends[spline, 2]), trends[spline, 3])
            x = (clipped - trends[spline, 0]) / trends[spline, 1]
            if not abs(x) <= MAX_X:
                return spline * n_rows + row
            at = _put(ids, values, at, spans[spline, _TREND], x)
        for field in range(len(bag_missing)):
            cell = field * n_rows + row
            bag = bag_ids[bag_indptr[cell] : bag_indptr[cell + 1]]
            missing = bag_missing[field]
            first, at = at, _put_bag(ids, values, at, bag, missing)
            if missing < len(term_scales) and term_scales[missing] and ids[first] != missing:
                _weigh_terms(ids[first:at], values[first:at], term_scales, term_scales[missing])
        indptr[row + 1] = at
    return -1


def _flatten(splines: Sequence[LinearSpline]) -> list[np.ndarray]:
    """Pack splines into the kernel's `spans`, `trends`, `points` and `features`."""
    spans, start = [], 0
    for spline in splines:
        end = start + len(spline.knots) + len(spline.exact)
        spans.append((start, start + len(spline.knots), end, spline.trend_feature, spline.missing))
        start = end
    some = splines or [LinearSpline()]
    return [
        np.array(spans, np.int64).reshape(-1, 5),
        np.array([spline.trend or (0, 1, 0, 0) for spline in splines], np.float64).reshape(-1, 4),
        np.concatenate([part for s in some for part in (s.knots, s.exact)]),
        np.concatenate([part for s in some for part in (s.knot_features, s.exact_features)]),
    ]


class RowAssembler:
    """Writes each row's one-hot entries, then its spline entries, and then its bags.

    Args:
        n_one_hot: The number of one-hot fields.
        splines: Each spline with its field's name, which is for messages.
        bag_missing: Each bag field's missing feature. A text is a bag of its terms.
        term_scales: For each text field, what `TextField.term_scales` returns.
    """

    def __init__(
        self,
        n_one_hot: int,
        splines: Sequence[tuple[str, LinearSpline]],
        bag_missing: list[int],
        term_scales: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    ) -> None:
        self._n_one_hot, self._names = n_one_hot, [name for name, _ in splines]
        tables = [*_flatten([spline for _, spline in splines]), np.array(bag_missing, np.int64)]
        scales = np.zeros(max((int(ids.max()) + 1 for ids, _ in term_scales), default=0), "f4")
        for ids, own in term_scales:
            scales[ids] = own
        self._tables = tuple(map(read_only, [*tables, scales]))
        self._extra_per_row = _ENTRIES_PER_SPLINE * len(splines) + len(bag_missing)
        self.only_one_hot = bool(n_one_hot) and not self._extra_per_row

    def assemble(
        self, n_rows: int, one_hot: np.ndarray, numbers: np.ndarray, bags: CSRBatch
    ) -> CSRBatch:
        """Return the rows. `_assemble` gives the arguments' shapes."""
        if self.only_one_hot:
            return CSRBatch(np.arange(0, len(one_hot) + 1, self._n_one_hot), one_hot)
        capacity = len(one_hot) + n_rows * self._extra_per_row + len(bags.indices)
        indptr = np.empty(n_rows + 1, np.int64)
        ids, values = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
        arrays = one_hot, numbers, bags.indptr, bags.indices, *self._tables, indptr, ids, values
        if (place := _assemble(*arrays)) >= 0:
            spline, row = divmod(place, n_rows)
            problem = f"{numbers[place]:g} is too far from the numbers seen in training."
            raise CellError(row, self._names[spline], problem)
        used = indptr[n_rows]
        ids.resize(used, refcheck=False)
        values.resize(used, refcheck=False)
        return CSRBatch(indptr, ids, values)
