"""What a fit hands back."""

from dataclasses import dataclass, field
from typing import Any

from fm_core.metrics import Metrics
from fm_core.models.parameters import Parameters


@dataclass(frozen=True)
class Outcome:
    parameters: Parameters
    chosen: dict[str, Any]  # the settings that were used
    metrics: Metrics | None = None  # on held-out rows, before the model learned from them
    baselines: dict[str, Metrics] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)  # held-out loss by step
