"""The date and time field type."""

from typing import Any

import numpy as np

from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.basis import LinearSpline, choose_basis
from fm_core.encoding.fields.splines import SplineField
from fm_core.encoding.parsing import dates
from fm_core.encoding.parsing.columns import parse_date_column
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.value_counts import NumberCounts
from fm_core.options import Options


class DatetimeField(SplineField):
    """One moment in each cell. It gets a spline over time, and its month, weekday and hour.

    The value is in seconds since 1970. A column of dates may be listed in the option `numeric`.
    """

    kind, option = "datetime", "numeric"
    priority = -2
    derived = dates.CALENDAR_PARTS
    nouns = "a date or time", "dates"

    parse_column = staticmethod(parse_date_column)

    @classmethod
    def infer(cls, column: ColumnProfile) -> bool:
        return column.looks_like_dates and column.parses_with(parse_date_column)

    def parse(self, text: str) -> float:
        return dates.parse_date(text, self.notation.day_first)

    def to_cell(self, value: float) -> str:
        return dates.date_text(value)

    def expand(self, values: Any) -> np.ndarray:
        return dates.with_calendar_parts(np.asarray(values, np.float64))

    def point_text(self, word: str, point: float) -> str:
        return self.to_cell(point) if word in self.components else super().point_text(word, point)

    def fit_splines(
        self, counts: NumberCounts, allocator: FeatureAllocator, options: Options, limit: int
    ) -> tuple[LinearSpline, ...]:
        """An update adds one knot at its latest moment, if that lies past the last knot.

        Each month, weekday and hour that occurs is a knot, unless only one of them ever does.
        """
        basis = choose_basis(counts, options)
        time = self.first_spline(basis, allocator)
        if len(time.knots):
            later = basis.knots[basis.knots > time.knots[-1]]
            time = time.with_knots(later[-1:], allocator, "knot")
        splines, calendar = [time], self.expand(counts.values)[1:]
        old = self.splines[1:] or [LinearSpline()] * len(calendar)
        for role, spline, seen in zip(self.derived, old, calendar, strict=True):
            varies = len(np.union1d(spline.knots, seen)) > 1
            splines.append(spline.with_knots(seen, allocator, role) if varies else spline)
        return tuple(splines)
