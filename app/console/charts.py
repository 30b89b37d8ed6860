"""A version's report as Plotly figures, which static/charts.js draws."""

from html import escape
from typing import Any, NamedTuple

MOST_FIELDS = 40  # more would not be legible
_LABEL_LENGTH = 18
_BLUE, _GREY = "#2458d3", "#8a93a3"
_DOTS = {"mode": "lines+markers", "line": {"color": _BLUE}, "marker": {"size": 5}}
_GUIDE = {"mode": "lines", "line": {"color": _GREY, "dash": "dot", "width": 1}, "hoverinfo": "skip"}


class Chart(NamedTuple):
    title: str
    caption: str
    data: list[dict[str, Any]]
    layout: dict[str, Any]


def of_report(report: dict[str, Any], task: str) -> list[Chart]:
    """The charts that this report has data for. An imported model has none."""
    charts = []
    if len(report.get("curve") or ()) > 1:
        charts.append(_learning(report))
    if points := report.get("calibration"):
        charts.append(_calibration(points) if task == "binary" else _residuals(points))
    if importance := report.get("importance"):
        charts.append(_importance(importance))
    interactions = report.get("interactions")
    if interactions and any(map(any, interactions["table"])):
        charts.append(_interactions(interactions["fields"], interactions["table"]))
    return charts


def _learning(report: dict[str, Any]) -> Chart:
    steps, losses = ([point[key] for point in report["curve"]] for key in ("step", "loss"))
    unit = "sweep" if report["chosen"].get("solver") in ("gibbs", "als") else "epoch"
    layout = _axes(unit, "loss")
    if len(steps) < 8:
        layout["xaxis"]["tickvals"] = steps
    return Chart(
        "Learning curve",
        "The held-out loss as training went on. Lower is better.",
        [{"x": steps, "y": losses, "hoverinfo": "x+y", **_DOTS}],
        layout,
    )


def _calibration(points: list[list[float]]) -> Chart:
    predicted, observed = zip(*points, strict=True)
    ends = [min(*predicted, *observed), max(*predicted, *observed)]
    return Chart(
        "Calibration",
        "Held-out rows by prediction. The dotted line is ideal.",
        [{"x": ends, "y": ends, **_GUIDE}, {"x": predicted, "y": observed, **_DOTS}],
        _axes("predicted probability", "observed rate"),
    )


def _residuals(points: list[list[float]]) -> Chart:
    predicted = [x for x, _ in points]
    return Chart(
        "Residuals",
        "Held-out rows by prediction. Above zero, it is too low.",
        [
            {"x": [min(predicted), max(predicted)], "y": [0, 0], **_GUIDE},
            {"x": predicted, "y": [y - x for x, y in points], **_DOTS},
        ],
        _axes("mean prediction", "mean residual"),
    )


def _importance(importance: dict[str, float]) -> Chart:
    names = sorted(importance, key=importance.__getitem__, reverse=True)[:MOST_FIELDS]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [importance[name] for name in names],
        "marker": {"color": _BLUE},
        "hovertext": [f"{_literal(name)}: {importance[name]:.3g}" for name in names],
        "hoverinfo": "text",
    }
    caption = f"How far each field moves the score, on average.{_cut(len(importance))}"
    layout = {"yaxis": _field_axis(names) | {"autorange": "reversed"}, "height": _height(names)}
    return Chart("Field importance", caption, [bars], layout)


def _interactions(fields: list[str], table: list[list[float]]) -> Chart:
    order = sorted(range(len(fields)), key=lambda at: -sum(table[at]))[:MOST_FIELDS]
    names = [fields[at] for at in order]
    cells = {
        "type": "heatmap",
        "z": [[None if row == column else table[row][column] for column in order] for row in order],
        "zmin": 0,
        "zmax": max(map(max, table)),
        "hovertext": [
            [f"{_literal(fields[a])} and {_literal(fields[b])}: {table[a][b]:.3g}" for b in order]
            for a in order
        ],
        "hoverinfo": "text",
        "hoverongaps": False,
        "colorscale": [[0, "#eef3fd"], [0.5, "#6f97ec"], [1, "#14307a"]],
        "colorbar": {"thickness": 8, "outlinewidth": 0, "orientation": "h", "nticks": 4},
        "xgap": 1,
        "ygap": 1,
    }
    caption = f"How far each pair moves the score beyond its two fields.{_cut(len(fields))}"
    layout = {
        "xaxis": _field_axis(names) | {"tickangle": -90 if len(names) > 4 else "auto"},
        "yaxis": _field_axis(names) | {"autorange": "reversed"},
        "height": _height(names),
    }
    return Chart("Field interactions", caption, [cells], layout)


def _axes(x: str, y: str) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}, "height": 280}


def _field_axis(names: list[str]) -> dict[str, Any]:
    """Labels by position, so that Plotly neither merges names nor reads them as dates."""
    labels = [n if len(n) <= _LABEL_LENGTH else f"{n[: _LABEL_LENGTH - 1]}…" for n in names]
    return {
        "tickvals": list(range(len(names))),
        "ticktext": list(map(_literal, labels)),
        "tickfont": {"size": 11 if len(names) < 20 else 9},
        "ticks": "",
        "showgrid": False,
    }


def _literal(text: str) -> str:
    """Plotly reads tags and links in its labels."""
    return escape(text, quote=False)


def _height(names: list[str]) -> int:
    return max(260, 110 + 12 * len(names))


def _cut(count: int) -> str:
    return f" The top {MOST_FIELDS} of {count:,} fields." if count > MOST_FIELDS else ""
