"""Whether a model fails to beat the simplest prediction that needs no model."""

import math
from typing import Any

_TIE = 1e-6  # A smaller relative gap is only rounding.

_COMPARISONS = {
    "log_loss": ("log loss", "constant", "predicting a constant"),
    "rmse": ("RMSE", "constant", "predicting a constant"),
    "ndcg_at_10": ("NDCG at 10", "popularity", "recommending the most popular items"),
}
"""For each metric: its name in prose, its baseline's key in a report, and that in prose."""


def metric_in_prose(metric: str) -> str:
    return _COMPARISONS[metric][0] if metric in _COMPARISONS else metric


def baseline_warning(report: dict[str, Any]) -> str | None:
    """What to tell the user first, if the report's model does not win on its validation rows."""
    metrics, baselines = report.get("metrics") or {}, report.get("baselines") or {}
    for metric, (metric_name, baseline, baseline_name) in _COMPARISONS.items():
        ours, theirs = metrics.get(metric), baselines.get(baseline, {}).get(metric)
        if ours is None or theirs is None:
            continue
        if math.isclose(ours, theirs, rel_tol=_TIE):
            verdict, figures = "no better", f"{ours:.4g} for both"
        elif ours < theirs if baseline == "popularity" else ours > theirs:
            digits = next(n for n in range(4, 18) if f"{ours:.{n}g}" != f"{theirs:.{n}g}")
            verdict, figures = "worse", f"{ours:.{digits}g} against {theirs:.{digits}g}"
        else:
            continue
        return (
            f"This model is {verdict} than {baseline_name} on its validation rows: {metric_name} "
            f"{figures}. It may need more rows, more informative columns or other options."
        )
    return None
