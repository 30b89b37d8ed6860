"""Intervals for counts and amounts, whose noise grows with the prediction and is far from normal.

Held-out rows are binned by their prediction. Each bin keeps the quantiles of outcome over
prediction, as in Mondrian conformal regression.
"""

from typing import NamedTuple

import numpy as np

from fm_core import defaults

_LEVELS = np.linspace(0, 1, 201)
STORED_NAMES = _CENTRES, _RATIOS = "outcome_centres", "outcome_ratios"


class OutcomeQuantiles(NamedTuple):
    """The spread of outcomes at each level of prediction.

    Attributes:
        centres: (1 + bins). The floor under predictions, and then each bin's median prediction.
        ratios: (bins, levels). Quantiles of outcome over prediction.
    """

    centres: np.ndarray
    ratios: np.ndarray

    @classmethod
    def fit(cls, predictions: np.ndarray, outcomes: np.ndarray) -> "OutcomeQuantiles":
        floor = defaults.INTERVAL_FLOOR_SHARE * max(
            float(np.median(predictions)), float(outcomes.mean()) / 10, 1e-30
        )
        levels = np.maximum(predictions, floor)
        n_bins = int(
            np.clip(len(levels) // defaults.ROWS_PER_INTERVAL_BIN, 1, defaults.MAX_INTERVAL_BINS)
        )
        halves = np.array_split(np.argsort(levels), min(n_bins + 1, len(levels)))
        bins = [
            np.concatenate(halves[at : at + 2]) for at in range(n_bins)
        ]  # They overlap by half.
        ratios = [
            np.quantile(outcomes[rows].clip(0) / levels[rows], _LEVELS, method="weibull")
            for rows in bins
        ]
        return cls(np.array([floor, *(np.median(levels[rows]) for rows in bins)]), np.array(ratios))

    @classmethod
    def of(cls, state: dict[str, np.ndarray]) -> "OutcomeQuantiles | None":
        return cls(state[_CENTRES], state[_RATIOS]) if _CENTRES in state else None

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(STORED_NAMES, self, strict=True))

    def ends(self, predictions: np.ndarray, level: float) -> np.ndarray:
        """Low and high ends (rows, 2), interpolated between the bins."""
        levels, ends = np.maximum(predictions, self.centres[0]), []
        for tail in ((1 - level) / 2, (1 + level) / 2):
            by_bin = [np.interp(tail, _LEVELS, ratios) for ratios in self.ratios]
            ends.append(levels * np.interp(np.log(levels), np.log(self.centres[1:]), by_bin))
        return np.transpose(ends)
