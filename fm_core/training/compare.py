"""Compare a new model with the champion, the version that serves now, for `promote=if_better`."""

from typing import Any

import numpy as np

from fm_core.encoding.encoder import Encoder
from fm_core.predictor import Predictor
from fm_core.training.report import Evaluator
from fm_core.training.split import TrainingData


def is_comparable(champion: Predictor, encoder: Encoder) -> bool:
    """Whether both predict the same thing."""

    def subject(of: Encoder) -> str:
        target = of.target
        return f"{target.column} {target.task} {target.positive} {of.sparse}".casefold()

    return subject(champion.encoder) == subject(encoder)


def verdict(predictions: np.ndarray | None, data: TrainingData, comparable: bool) -> dict[str, Any]:
    """Which model is better, on the validation rows that the champion was not trained on either."""
    undecided = {"rows": 0, "ours": None, "theirs": None, "better": False}
    fair = ~np.isnan(data.champion_predictions)
    if not comparable:
        reason = "The serving version predicts something else, so the two cannot be compared."
        return undecided | {"reason": reason}
    if data.validation is None or predictions is None or not fair.any():
        return undecided | {"reason": "No held-out row is new to the serving version."}
    evaluator, name = Evaluator(data, data.validation), data.space.loss.error_name
    both = evaluator.decode(predictions), data.champion_predictions
    ours, theirs = (evaluator.metrics(decoded, fair)[name] or 0.0 for decoded in both)
    reason = (
        f"Its {name} is {ours:.4g} against the serving version's {theirs:.4g}, "
        f"on {fair.sum():,} rows that neither was trained on."
    )
    figures = {"rows": int(fair.sum()), "ours": ours, "theirs": theirs}
    return figures | {"better": ours < theirs, "reason": reason}
