"""The date and time field type."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fm_core import defaults
from fm_core.data.csr import CSRBatch
from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.basis import LinearSpline, choose_basis
from fm_core.encoding.fields.numeric import is_id_name
from fm_core.encoding.fields.splines import SplineField
from fm_core.encoding.parsing import calendar, dates
from fm_core.encoding.parsing.columns import (
    ParsedColumn,
    parse_date_column,
    parse_number_column,
)
from fm_core.encoding.parsing.dates import DAY
from fm_core.encoding.parsing.numbers import DecimalEvidence, Notation, parse_number
from fm_core.encoding.parsing.scalars import MAX_EXACT_INTEGER, number_text
from fm_core.encoding.parsing.time_units import TimeUnit, infer_unit, to_seconds
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.value_counts import NumberCounts
from fm_core.options import Options

if TYPE_CHECKING:
    import polars as pl


class MomentCounts(NamedTuple):
    """A column's moments in seconds since 1970, with the unit of any that were numbers."""

    seconds: NumberCounts
    unit: TimeUnit | None


@dataclass(frozen=True, eq=False)
class DatetimeField(SplineField):
    """One moment in each cell. It gets a spline over time, and its month, weekday, hour and day.

    The value is in seconds since 1970. A column of dates may be listed in the option `numeric`.

    A day after the last one of training is encoded as that last moment, with its own weekday and
    hour, and a forecast feature for how many days ahead it is. No training row has such a feature.
    `fm_core.solvers.forecast` computes its weights from those of the past.

    Attributes:
        unit: How a cell that is a number counts time. None means that numbers are refused.
        is_daily: Whether the spline over time reads whole days. Over a few days, it would otherwise
            take up the daily pattern, which belongs to the hours.
    """

    kind, option = "datetime", "numeric"
    priority = -2
    derived = calendar.PARTS
    nouns = "a date or time", "dates"
    stored_keys = f"{SplineField.stored_keys} unit daily"

    unit: TimeUnit | None = None
    is_daily: bool = False

    @classmethod
    def infer(cls, column: ColumnProfile) -> bool:
        if column.looks_like_dates:
            return column.parses_with(parse_date_column)
        return not column.declared and _unit_of(column) is not None

    def parse(self, text: str) -> float:
        if self.unit and not math.isnan(number := parse_number(text, self.notation.decimal or ".")):
            return float(to_seconds(np.array([number]), self.unit)[0])
        return dates.parse_date(text, self.notation.day_first)

    def read_cell(self, cell: Any) -> Any:
        """Requests mostly hold ISO 8601, which needs none of the other rules."""
        seconds = dates.parse_plain_iso(cell) if type(cell) is str else None
        return super().read_cell(cell) if seconds is None else seconds

    def parse_column(
        self, name: str, cells: "pl.Series", known: Notation, evidence: DecimalEvidence, /
    ) -> ParsedColumn:
        """A field that was trained on numbers also reads dates that are written out."""
        if not self.unit:
            return parse_date_column(name, cells, known, evidence)
        numbers, others, notation = parse_number_column(name, cells, known, evidence)
        seconds = to_seconds(numbers, self.unit)
        again = np.r_[list(others), np.flatnonzero(np.isnan(seconds) > np.isnan(numbers))]
        again = again.astype(np.intp)
        seconds[again], unparsed, _ = parse_date_column(name, cells.gather(again), known, evidence)
        return ParsedColumn(seconds, {int(again[at]): unparsed[at] for at in unparsed}, notation)

    def to_cell(self, value: float) -> str | float:
        if not isinstance(self.unit, float):
            return dates.date_text(value)
        steps = float(f"{value / self.unit:.15g}")
        return int(steps) if steps.is_integer() and abs(steps) < MAX_EXACT_INTEGER else steps

    def point_text(self, word: str, point: float) -> str:
        if word in ("near", "day"):
            return str(self.to_cell(point * DAY if word == "day" else point))
        return number_text(point)

    @property
    def forecast_features(self) -> np.ndarray:
        """The features of the first, second and later days after training."""
        return self.splines[-1].knot_features if self.splines else np.empty(0, np.uint32)

    @cached_property
    def end(self) -> float:
        """The last moment of training, or infinity if the field makes no forecasts."""
        return self.span[2] if self.span and len(self.forecast_features) else math.inf

    def expand(self, values: Any) -> np.ndarray:
        moments, horizon = np.asarray(values, np.float64), len(self.forecast_features)
        return calendar.parts(moments, self.end, horizon, self.is_daily)

    def encode_until(self, seconds: np.ndarray, end: float) -> CSRBatch:
        """Encode moments as this field would if its training rows had ended at `end`."""
        return replace(self, span=(end, end, end)).encode_values(seconds)

    def decode_values(self, rows: CSRBatch) -> np.ndarray:
        """A daily field tells moments to the hour. Rounding clears the error of float32 shares."""
        seconds = super().decode_values(rows)
        if not self.is_daily:
            return np.round(seconds)
        hours = np.nan_to_num(self.splines[1 + calendar.PARTS.index("hour")].decode(rows))
        return np.round(seconds / DAY) * DAY + np.round(hours) * 3600

    def count(self, column: ColumnProfile) -> MomentCounts:  # type: ignore[override]
        if self.splines and self.unit:
            return MomentCounts(column.numbers(self.parse_column), self.unit)
        if self.splines or column.looks_like_dates or not (unit := _unit_of(column)):
            return MomentCounts(column.numbers(parse_date_column), None)
        numbers = column.numbers(parse_number_column)
        seconds = NumberCounts.of(to_seconds(numbers.values, unit), *numbers[1:3])
        return MomentCounts(NumberCounts(*seconds[:3], *numbers[3:]), unit)

    def fit(  # type: ignore[override]
        self, counts: MomentCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> Self:
        seconds, field = _without_outliers(counts.seconds), replace(self, unit=counts.unit)
        if not self.splines and len(seconds.values) and options.numeric_encoding == "spline":
            is_dated = bool(counts.unit) or not dates.are_times_of_day(seconds.values)
            is_brief = 0 < np.ptp(seconds.values) < DAY / 2
            field = replace(field, is_daily=is_dated and not is_brief)
        return SplineField.fit(field, seconds, allocator, options, limit)

    def fit_splines(
        self, counts: NumberCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> tuple[LinearSpline, ...]:
        """An update adds one knot at its latest moment, if that lies past the last knot.

        Each month, weekday and hour that occurs is a knot, unless only one of them ever does.
        """
        moments, *seen, days, _ = calendar.parts(counts.values, is_daily=self.is_daily)
        basis = choose_basis(NumberCounts.of(moments, counts.weight_sums, counts.counts), options)
        time = self.first_spline(basis, allocator)
        if len(time.knots):
            later = basis.knots[basis.knots > time.knots[-1]]
            time = time.with_knots(later[-1:], allocator, "knot")
        *cycles, day, ahead = self.splines[1:] or [LinearSpline()] * len(self.derived)
        for at, role in enumerate(self.derived[: len(cycles)]):
            if len(np.union1d(cycles[at].knots, seen[at])) > 1:
                cycles[at] = cycles[at].with_knots(seen[at], allocator, role)
        if len(time.knots) > 1 and (self.unit or not dates.are_times_of_day(time.knots)):
            days = np.unique(days)
            is_first = not self.splines and len(days) > len(time.knots)
            if len(day.knots) or (is_first and _deserve_features(days, counts, limit)):
                day = day.with_knots(days, allocator, "day")
            horizon = _horizon(np.ptp(time.knots), counts, allocator)
            ahead = ahead.with_knots(np.arange(1.0, horizon + 1), allocator, "forecast")
        return time, *cycles, day, ahead


def _unit_of(column: ColumnProfile) -> TimeUnit | None:
    """The unit of a column whose numbers are moments."""
    if not column.looks_like_numbers or "lists" in column.counts:
        return None
    if not column.is_time and (
        column.has_category_dtype or column.is_open or is_id_name(column.name)
    ):
        return None
    numbers = column.numbers(parse_number_column)
    return infer_unit(column.name, numbers, column.is_time) if numbers.unparsed_are_few() else None


def _without_outliers(counts: NumberCounts) -> NumberCounts:
    """Move a few far moments, such as 1970 or 9999, to the ends of the others.

    They would stretch the training range, and the days just after the log would get no forecast.
    """
    if not len(values := counts.values):
        return counts
    shares, tail = np.cumsum(counts.counts) / counts.counts.sum(), defaults.OUTLYING_DATE_SHARE
    low, high = values[np.searchsorted(shares, [tail, 1 - tail])]
    reach = max((high - low) / 4, 2 * DAY)
    near = values[(values >= low - reach) & (values <= high + reach)]
    if len(near) == len(values):
        return counts
    moved = NumberCounts.of(values.clip(near[0], near[-1]), counts.weight_sums, counts.counts)
    return NumberCounts(*moved[:3], *counts[3:])


def _deserve_features(days: np.ndarray, counts: NumberCounts, limit: int) -> bool:
    """A day's own feature takes up its shock, which would otherwise bend the other weights."""
    are_busy = counts.counts.sum() >= defaults.ROWS_PER_DAY_FEATURE * len(days)
    return are_busy and 1 < len(days) <= min(limit, defaults.MAX_DAY_FEATURES)


def _horizon(span: float, counts: NumberCounts, allocator: FeatureAllocator) -> int:
    """The days to forecast, in whole weeks. They reach as far ahead as the rows reach back."""
    rows = counts.counts.sum() * allocator.weight / max(counts.weight_sums.sum(), 1e-300)
    days = min(span / DAY, rows / defaults.ROWS_PER_DAY_FEATURE)
    return 7 * int(np.clip(math.ceil(days / 7), 1, calendar.MAX_FORECAST_WEEKS))
