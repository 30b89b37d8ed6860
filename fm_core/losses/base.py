"""The interface of a loss, with the defaults that suit a numeric target."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fm_core import metrics
from fm_core.data.dataset import Dataset
from fm_core.errors import OptionError, did_you_mean, quoted
from fm_core.jit.compiler import compiled_methods
from fm_core.solver_names import ONLINE_SOLVERS, Solver


class WorkingRows(NamedTuple):
    """A weighted least-squares problem that stands in for a loss near the present scores."""

    targets: np.ndarray
    residuals: np.ndarray
    precisions: np.ndarray


@compiled_methods
class _CompiledLoss(NamedTuple):
    """The methods that kernels call. Numba compiles a kernel once for each class of named tuple."""

    dispersion: float = 1.0
    """As in a generalised linear model, what divides the log likelihood during training."""

    def inverse_link(self, score: float) -> float:
        """The prediction for a score. It must rise with the score."""
        return score

    def value_and_gradient(self, score: float, target: float) -> tuple[float, float]:
        """One row's loss, and its derivative by the score. A perfect score has the loss 0."""
        raise NotImplementedError


class Loss(_CompiledLoss):
    """A loss with its link, first score and metrics.

    A new loss is a subclass with a `name` and `value_and_gradient`. One with a link also defines
    `inverse_link` and `initial_score`. The first two are compiled by Numba, and are also called on
    arrays, so write them with NumPy's functions. Defining the class registers it:

        class LogCosh(Loss):
            name = "log_cosh"

            def value_and_gradient(self, score, target):
                return np.log(np.cosh(score - target)), np.tanh(score - target)

        model = fm_core.train(rows, target="price", loss="log_cosh")
    """

    by_name: ClassVar[dict[str, "Loss"]] = {}

    name: ClassVar[str]
    task: ClassVar[str] = "regression"
    solvers: ClassVar[tuple[Solver, ...]] = (*ONLINE_SOLVERS, "gd")
    """Those that need only a gradient. Gibbs sampling and ALS also need working rows."""
    standardizes_target: ClassVar[bool] = True
    """Whether training sees a numeric target with mean 0 and variance 1. A log link cannot."""
    refits_bias: ClassVar[bool] = False
    """Whether the bias is refitted, so that the mean prediction equals the mean target."""
    prediction_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    error_name: ClassVar[str] = "rmse"
    other_metrics: ClassVar[dict[str, Callable[..., float | None]]] = {
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2,
    }

    def __init_subclass__(cls) -> None:
        """Register the loss. A user's class also gets a unique `__name__`.

        Numba picks a named tuple's compiled code by that name alone, so a class that is defined
        again, as in a notebook, would otherwise run its old code.
        """
        if not cls.__module__.startswith("fm_core."):
            cls.__name__ += f"_{id(cls):x}"
        Loss.by_name[cls.name] = cls()

    @staticmethod
    def named(name: str) -> "Loss":
        if name not in Loss.by_name:
            advice = did_you_mean(name, Loss.by_name) or " If it is your own, import its class."
            raise OptionError(f"There is no loss {quoted(name)}.{advice}")
        return Loss.by_name[name]

    @property
    def is_never_negative(self) -> bool:
        """Whether it predicts counts or amounts, through a log link."""
        return self.prediction_range == (0, math.inf)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """`inverse_link` of an array."""
        return self.inverse_link(scores)  # type: ignore[arg-type, return-value]

    def values_and_gradients(
        self, scores: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`value_and_gradient` of arrays."""
        return self.value_and_gradient(scores, targets)  # type: ignore[arg-type, return-value]

    def initial_score(self, mean_target: float) -> float:
        """The score that predicts the mean target. The bias starts there."""
        return mean_target

    def scaled_to(self, targets: np.ndarray, weights: np.ndarray) -> Self:
        """The loss with a dispersion that suits these targets, if they are not standardised."""
        return self

    def information(self, mean_target: float) -> float:
        """How much one row tells, beside a typical row. The first guess of l2 is in proportion."""
        return 1.0

    def strata(self, targets: np.ndarray) -> list[np.ndarray]:
        """The groups of rows that each give their share to validation."""
        return [np.arange(len(targets))]

    def row_errors(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each row's part of `error`, for paired tests."""
        return (predictions - targets) ** 2

    def divergences(self, predictions: np.ndarray, means: np.ndarray) -> np.ndarray:
        """What each row's expected error gains over the best, if its outcome has this mean.

        That gain is linear in the outcome, so the outcomes 0 and 1 give it for any mean.
        """
        at_0, at_1 = (
            self.row_errors(predictions, outcomes) - self.row_errors(means, outcomes)
            for outcomes in (np.zeros(len(means)), np.ones(len(means)))
        )
        return at_0 + means * (at_1 - at_0)

    def moved(self, predictions: np.ndarray, means: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Move predictions whose level is `means` to about the level `wanted`."""
        return predictions + (wanted - means)

    def error(self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        """The metric `error_name`, by which models are compared. Lower is better."""
        return float(np.sqrt(np.average(self.row_errors(predictions, targets), weights=weights)))

    def evaluate(
        self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> metrics.Metrics:
        """The error first, and then the metrics that are easier to read."""
        targets, shares = targets.astype(np.float64), weights / weights.sum(dtype=np.float64)
        others = {name: f(predictions, targets, shares) for name, f in self.other_metrics.items()}
        return {self.error_name: self.error(predictions, targets, weights), **others}

    def irls_rows(self, data: Dataset, scores: np.ndarray) -> WorkingRows | None:
        """For ALS: a step of iteratively reweighted least squares. A squared loss needs none."""
        return None

    def augmented_rows(
        self, data: Dataset, scores: np.ndarray, rng: np.random.Generator
    ) -> WorkingRows | None:
        """For Gibbs sampling: latent variables that make each row Gaussian, if it is not."""
        return None
