"""The interface of a trainer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fm_core.models import ModelSpec
from fm_core.models.parameters import Parameters
from fm_core.solver_names import Solver
from fm_core.solvers.feature_space import Hyperparameters
from fm_core.training.context import TrainingContext
from fm_core.training.crosses import observed_crosses
from fm_core.training.postprocess import with_odds_scaled
from fm_core.training.split import TrainingData


@dataclass(frozen=True)
class FitResult:
    """What every trainer returns.

    Attributes:
        parameters: They have learned from all the rows, the validation rows included.
        chosen: The hyperparameters that were used.
        findings: The report's metrics, baselines and curve.
        predictions: Of the validation rows, from before they were learned. A ranking gives the
            discounted gain of each row's item, or NaN.
    """

    parameters: Parameters
    chosen: dict[str, Any]
    findings: dict[str, Any]
    predictions: np.ndarray | None = None


class Trainer(ABC):
    """Chooses the hyperparameters that the options leave open, validates, and fits one model.

    A new trainer is a subclass with the three abstract methods, and a line in `auto`.
    """

    memory_advice: ClassVar[str] = "Use solver adagrad, which streams its rows"
    """What to suggest when the fit would not keep to the memory budget."""

    def __init__(
        self, context: TrainingContext, data: TrainingData, model: type[ModelSpec], solver: Solver
    ) -> None:
        self.context, self.options = context, context.options
        self.model, self.solver = model, solver
        self.data, self.space, self.validation = data, data.space, data.validation
        self.base: Parameters | None = None
        if context.base:
            self.base = with_odds_scaled(context.base.parameters, 1 / self.options.negative_rate)

    @abstractmethod
    def default_hyperparameters(self) -> Hyperparameters:
        """Those that the options give, with a first guess for the others."""

    @abstractmethod
    def memory_needed(self, hyper: Hyperparameters) -> float:
        """The bytes that a fit needs, beside the shards that wait."""

    @abstractmethod
    def fit(self, hyper: Hyperparameters) -> FitResult:
        """Fit the model, starting any search from `hyper`."""

    def train(self) -> FitResult:
        """Check that the fit keeps to the memory budget, and then run it."""
        if self.model.crosses_features:
            self.space = replace(self.space, crosses=observed_crosses(self.context, self.data))
        hyper = self.default_hyperparameters()
        sizes = f"{self.space.n_features:,} features, {hyper.spec.n_fields} fields"
        what = f"{self.model.name} with {sizes}, rank {hyper.rank} and {self.data.n_rows:,} rows"
        self.context.budget.require(self.memory_needed(hyper), f"Model {what}", self.memory_advice)
        return self.fit(hyper)

    def spec(self, default_rank: int) -> ModelSpec:
        """The model at the user's rank, or else at this one. A model without factors has rank 0."""
        rank = (self.options.rank or default_rank) if self.model.has_factors else 0
        return self.model(rank, self.data.encoder.n_fields)
