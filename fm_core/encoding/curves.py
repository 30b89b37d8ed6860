"""Giving features to numeric and datetime fields."""

from dataclasses import replace

import numpy as np

from fm_core.data.csr import row_of_entries, values_of
from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.assembly import NO_IDS, NO_LISTS, RowAssembler
from fm_core.encoding.basis import EXACT_COUNT, Basis, Trend, choose_basis
from fm_core.encoding.fields import LARGEST_NUMBER, NO_SPLINE, Field, LinearSpline
from fm_core.encoding.inference import Numbers, commonest
from fm_core.encoding.matching import listed
from fm_core.encoding.parsing.dates import CALENDAR, with_calendar
from fm_core.errors import quoted
from fm_core.options import Options

_STRAYS_KEPT = 20


def _insert(
    ledger: FeatureAllocator,
    at: int,
    role: str,
    points: np.ndarray,
    features: np.ndarray,
    new: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    new = np.setdiff1d(new, points)
    points = np.concatenate([points, new])
    order = np.argsort(points)
    return points[order], np.concatenate([features, ledger.add(at, role, len(new))])[order]


def _with_knots(
    ledger: FeatureAllocator, at: int, role: str, curve: LinearSpline, new: np.ndarray
) -> LinearSpline:
    knots, features = _insert(ledger, at, role, curve.knots, curve.knot_features, new)
    return curve._replace(knots=knots, knot_features=features)


def _first_curve(ledger: FeatureAllocator, at: int, basis: Basis) -> LinearSpline:
    curve = NO_SPLINE
    if basis.trend:  # first, so that a sweep gives it the slope before the knots can take that
        trend = Trend(*np.clip(basis.trend, -LARGEST_NUMBER, LARGEST_NUMBER).tolist())
        curve = curve._replace(trend=trend, trend_feature=ledger.add_one(at, "trend"))
    curve = _with_knots(ledger, at, "knot", curve, basis.knots)
    return curve._replace(missing=ledger.add_one(at, "knot"))


def _extend(
    ledger: FeatureAllocator, at: int, field: Field, numbers: Numbers, options: Options, room: int
) -> tuple[LinearSpline, ...]:
    """Old knots and the trend stay, so that the old weights keep their meaning."""
    basis = Basis()
    if len(numbers.values):
        basis = choose_basis(numbers.values, numbers.mass, numbers.counts, options)
    main = field.curves[0] if field.curves else _first_curve(ledger, at, basis)
    if field.kind == "numeric":
        new = np.setdiff1d(basis.exact, main.exact)
        if field.curves and len(main.knots) and len(basis.knots) == len(numbers.values):
            new = np.setdiff1d(basis.knots, np.union1d(main.exact, main.knots))
        by_count = np.argsort(-numbers.counts[np.searchsorted(numbers.values, new)], kind="stable")
        new = new[by_count[:room]]
        # A count's rare values matter far less than 0 or 1 do, so they get a prior of their own.
        is_rare = numbers.counts[np.searchsorted(numbers.values, new)] < EXACT_COUNT
        exact, features = main.exact, main.exact_features
        for role, values in (("exact", new[~is_rare]), ("rare", new[is_rare])):
            exact, features = _insert(ledger, at, role, exact, features, values)
        return (main._replace(exact=exact, exact_features=features),)
    if len(main.knots):  # time moves on
        main = _with_knots(ledger, at, "knot", main, basis.knots[basis.knots > main.knots[-1]][-1:])
    curves = [main]
    old_parts = field.curves[1:] or [NO_SPLINE] * len(CALENDAR)
    for role, curve, seen in zip(
        CALENDAR, old_parts, with_calendar(numbers.values)[1:], strict=True
    ):
        varies = len(np.union1d(curve.knots, seen)) > 1
        curves.append(_with_knots(ledger, at, role, curve, seen) if varies else curve)
    return tuple(curves)


def _span(field: Field, numbers: Numbers) -> tuple[float, float, float] | None:
    if not len(numbers.values):
        return field.span
    median = np.searchsorted(np.cumsum(numbers.mass), numbers.mass.sum() / 2)
    low, middle, high = numbers.values[[0, median, -1]].tolist()
    old = field.span or (low, middle, high)
    return min(low, old[0]), old[1], max(high, old[2])


def extend_curves(
    ledger: FeatureAllocator, at: int, field: Field, numbers: Numbers, options: Options, room: int
) -> Field:
    """The field with a basis for `numbers`, and features for up to `room` more exact values."""
    curves = _extend(ledger, at, field, numbers, options, room)
    strays = commonest(numbers.strays)
    if strays:
        expected = "dates" if field.kind == "datetime" else "numbers"
        ledger.notes.append(
            f"Column {quoted(field.name)} holds {expected}, so {listed(strays)} is taken as "
            f"missing ({sum(numbers.strays.values()):,.0f} of its cells). List the column in "
            "categorical if its values are categories."
        )
    had_gaps = ledger.credit_rest(curves[0].missing, numbers.mass.sum())
    field = replace(
        field,
        required=field.required and not had_gaps,
        missing=curves[0].missing,
        curves=curves,
        notation=numbers.notation,
        strays=tuple(dict.fromkeys([*field.strays, *strays]))[:_STRAYS_KEPT],
        span=_span(field, numbers),
    )
    parts = with_calendar(numbers.values) if field.kind == "datetime" else numbers.values
    rows = RowAssembler({at: field}).assemble(len(numbers.values), NO_IDS, parts.ravel(), NO_LISTS)
    first = int(rows.indices.min(initial=field.missing))
    mass = np.bincount(rows.indices - first, values_of(rows) * numbers.mass[row_of_entries(rows)])
    ledger.credit(first + np.flatnonzero(mass), mass[mass != 0])
    return field
