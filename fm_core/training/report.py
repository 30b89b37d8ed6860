"""What a trained model says about itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.target import Target
from fm_core.explain import Explainer
from fm_core.link import in_target_units, outcomes
from fm_core.metrics import Metrics, calibration_curve, headline, measure
from fm_core.models.parameters import Parameters
from fm_core.solvers.feature_space import FeatureSpace
from fm_core.training.split import Dealt
from fm_core.training.trainers.base import Fitted

_MOST_EXPLAINED_FIELDS = 300  # the table of interactions grows with the square
_ROUNDING = 1e-7  # the relative error of float32 weights


@dataclass(frozen=True)
class _Judge:
    """Measures held-out predictions as users will see them: in their units, and not downsampled."""

    target: Target
    held: Dataset
    problem: FeatureSpace

    @property
    def outcomes(self) -> np.ndarray:
        return outcomes(self.target, self.held.targets)

    @property
    def weights(self) -> np.ndarray:
        return self.problem.traffic_weights(self.held)

    def served(self, linked: np.ndarray) -> np.ndarray:
        return in_target_units(self.target, linked)

    def measure(self, served: np.ndarray, rows: Any = slice(None)) -> Metrics:
        return measure(self.target.binary, served[rows], self.outcomes[rows], self.weights[rows])


def _training_mean(data: Dealt, held: Dataset) -> float:
    """The constant to compare with. Like the model, it has not seen the held-out rows."""
    rows = data.rows + len(held)  # the weights of all the rows sum to this
    weights = held.weights.astype(np.float64)
    target_sum = data.problem.mean_target * rows - weights @ held.targets
    mean = target_sum / max(rows - weights.sum(), _ROUNDING * rows)
    if not data.problem.binary:
        return mean
    # If the training rows hold one class only, a probability of 0 or 1 would be too easy to beat.
    mean = mean if _ROUNDING < mean < 1 - _ROUNDING else data.problem.mean_target
    return mean / (mean + (1 - mean) / data.problem.negative_rate)


def held_out_findings(fitted: Fitted, data: Dealt, target: Target) -> dict[str, Any]:
    if data.held is None or fitted.predictions is None:
        return {
            "held_out_rows": 0,
            "metrics": None,
            "baselines": {},
            "curve": [],
            "calibration": [],
        }
    judge = _Judge(target, data.held, data.problem)
    served = judge.served(fitted.predictions)
    others = {
        "constant": np.full(len(served), _training_mean(data, data.held)),
        "linear": fitted.linear_predictions,
    }
    return {
        "held_out_rows": len(served),
        "metrics": judge.measure(served),
        "baselines": {
            name: judge.measure(judge.served(linked))
            for name, linked in others.items()
            if linked is not None
        },
        "curve": [{"step": step, "loss": loss * target.scale} for step, loss in fitted.curve],
        "calibration": list(map(list, calibration_curve(served, judge.outcomes, judge.weights))),
    }


def verdict(better: bool, reason: str, **figures: Any) -> dict[str, Any]:
    return {"rows": 0, "ours": None, "theirs": None, **figures, "better": better, "reason": reason}


def challenge(fitted: Fitted, data: Dealt, target: Target) -> dict[str, Any]:
    """Compare with the rival on held-out rows that it was not trained on either."""
    fair = ~np.isnan(data.rival_predictions)
    if data.held is None or fitted.predictions is None or not fair.any():
        return verdict(False, "No held-out row is new to the serving version.")
    judge = _Judge(target, data.held, data.problem)
    metrics = judge.measure(judge.served(fitted.predictions), fair)
    ours, theirs = headline(metrics), headline(judge.measure(data.rival_predictions, fair))
    reason = (
        f"Its {next(iter(metrics))} is {ours:.4g} against the serving version's {theirs:.4g}, "
        f"on {fair.sum():,} rows that neither was trained on."
    )
    return verdict(ours < theirs, reason, rows=int(fair.sum()), ours=ours, theirs=theirs)


def field_findings(encoder: Encoder, parameters: Parameters, sample: Dataset) -> dict[str, Any]:
    """Field importance and interactions, as mean sizes of Shapley terms over `sample`."""
    if encoder.n_fields > _MOST_EXPLAINED_FIELDS or (encoder.sparse and encoder.n_fields == 1):
        return {}
    explainer = Explainer(encoder, parameters)
    inner_means = explainer.measure_inner_means(sample.rows, sample.weights)
    if any(inner_means):
        explainer = Explainer(encoder, parameters, inner_means)
    importance, table = explainer.summary(sample.rows, sample.weights)
    scale, names = encoder.target.scale, [field.name for field in encoder.fields]
    return {
        "inner_means": inner_means,
        "importance": dict(zip(names, (importance * scale).tolist(), strict=True)),
        "interactions": {"fields": names, "table": (table * scale).tolist()},
    }
