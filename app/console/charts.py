"""Turn a version's report into the data for its charts, which templates/charts.html draws."""

import math
from collections.abc import Sequence
from typing import Any

MAX_FIELDS = 40
"""A chart with more fields than this would not be legible."""


class Axis:
    """A linear axis that covers the values, with about five ticks at round numbers."""

    def __init__(self, title: str, values: Sequence[float]) -> None:
        low, high = min(values), max(values)
        rough_step = max(high - low, 1e-9 * abs(high)) / 5 or 1
        power = 10 ** math.floor(math.log10(rough_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough_step)
        if all(isinstance(value, int) for value in values):
            step = max(step, 1)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        self.title, self.ticks = title, [index * step for index in range(first, last + 1)]

    def position(self, value: float) -> float:
        """Return where a value lies, from 0 at the first tick to 1 at the last."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


def report_charts(report: dict[str, Any], task: str) -> dict[str, Any]:
    """Return, by name, the charts for which the report has data. An imported model has none."""
    charts: dict[str, Any] = {}
    if len(curve := _finite([(p["step"], p["loss"]) for p in report.get("curve") or ()])) > 1:
        unit = "sweep" if report["chosen"].get("solver") in ("gibbs", "als") else "epoch"
        charts["learning"] = _line_chart(unit, "loss", curve, [])
    if bins := _finite(report.get("calibration") or ()):
        if task == "binary":
            ideal = [(end, end) for end in (min(map(min, bins)), max(map(max, bins)))]
            titles = "predicted probability", "observed rate"
            charts["calibration"] = _line_chart(*titles, bins, ideal)
        else:
            ideal = [(min(bins)[0], 0.0), (max(bins)[0], 0.0)]
            residuals = [(predicted, observed - predicted) for predicted, observed in bins]
            charts["residuals"] = _line_chart("mean prediction", "mean residual", residuals, ideal)
    if importance := report.get("importance"):
        bars = sorted(importance.items(), key=lambda bar: -bar[1])
        charts["importance"] = {"bars": bars[:MAX_FIELDS], "n_fields": len(bars)}
    interactions = report.get("interactions")
    if interactions and any(map(any, interactions["table"])):
        charts["interactions"] = _heat_map(interactions["fields"], interactions["table"])
    return charts


def _finite(points: Sequence[Any]) -> list[Any]:
    return [point for point in points if None not in point and math.isfinite(sum(point))]


def _line_chart(x_title: str, y_title: str, points: list[Any], ideal: list[Any]) -> dict[str, Any]:
    xs, ys = zip(*points, *ideal, strict=True)
    return {"x": Axis(x_title, xs), "y": Axis(y_title, ys), "points": points, "ideal": ideal}


def _heat_map(fields: list[str], table: list[list[float]]) -> dict[str, Any]:
    """Keep the fields with the strongest interactions, and put the strongest first."""
    order = sorted(range(len(fields)), key=lambda index: -sum(table[index]))[:MAX_FIELDS]
    return {
        "names": [fields[index] for index in order],
        "rows": [[table[row][column] for column in order] for row in order],
        "largest": max(map(max, table)),
        "n_fields": len(fields),
    }
