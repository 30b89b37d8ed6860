"""scikit-learn estimators over the one training path. They need the `sklearn` extra."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

import fm_core
from fm_core.data.table import SPARSE_LABEL, Chunk, Column
from fm_core.encoding.parsing.cells import to_text
from fm_core.encoding.parsing.column_names import clean_name, match_names
from fm_core.encoding.target import canonical_label
from fm_core.errors import DataError
from fm_core.io import parts
from fm_core.io.columns import column_from_array
from fm_core.old_dumps import migrated
from fm_core.options import DEFAULT_NAME, TYPE_OPTIONS
from fm_core.storage.registry import Registry

Columns = list[str | int] | None
"""Columns by name or by position."""
_COLUMN_OPTIONS = ("drop", *TYPE_OPTIONS, "open")


class _FMEstimator(BaseEstimator):
    """What the classifier and the regressor share."""

    def __init__(
        self,
        *,
        model: str = "auto",
        solver: str = "auto",
        rank: int | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        l2: float | None = None,
        l1: float | None = None,
        validation: float | None = None,
        split: str = "auto",
        time: str | int | None = None,
        group: str | int | None = None,
        numeric_encoding: str = "spline",
        min_count: int | None = None,
        clip: bool | None = None,
        compact: bool = True,
        drop: Columns = None,
        categorical: Columns = None,
        numeric: Columns = None,
        multi: Columns = None,
        text: Columns = None,
        vector: Columns = None,
        open: Columns = None,
        threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.solver = solver
        self.rank = rank
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.l2 = l2
        self.l1 = l1
        self.validation = validation
        self.split = split
        self.time = time
        self.group = group
        self.numeric_encoding = numeric_encoding
        self.min_count = min_count
        self.clip = clip
        self.compact = compact
        self.drop = drop
        self.categorical = categorical
        self.numeric = numeric
        self.multi = multi
        self.text = text
        self.vector = vector
        self.open = open
        self.threads = threads
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.string = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(vars(type(self)()) | state)  # An older dump lacks later parameters.
        if "model_" in state:
            self.model_ = migrated(state["model_"])

    def publish(
        self,
        name: str = DEFAULT_NAME,
        home: str | Path | None = None,
        promote: bool = True,
    ) -> int:
        """Store the fitted model as a new version, for the service to serve.

        Args:
            name: The model's name in the service.
            home: The service's folder. By default it is FM_HOME.
            promote: Whether the version starts to serve at once.

        Returns:
            The version's number.
        """
        check_is_fitted(self, "model_")
        return Registry(home).publish(self.model_, name, promote)

    def _fit(self, X: Any, y: Any, targets: Column, sample_weight: Any, **given: Any) -> Self:
        self.sparse_input_ = issparse(X)
        chunk = self._chunk(X, reset=True)
        check_consistent_length(range(chunk.n_rows), targets.codes)
        options = {name: _plain(value) for name, value in self.get_params().items()} | given
        for option in _COLUMN_OPTIONS:
            options[option] = None if options[option] is None else self._named(options[option])
        for option in ("time", "group"):
            options[option] = None if options[option] is None else self._named([options[option]])[0]
        seed = options.pop("random_state")
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31))

        columns, y_name = dict(chunk.columns), getattr(y, "name", None)
        target = SPARSE_LABEL if self.sparse_input_ else _unused(str(y_name or "target"), columns)
        columns[target] = targets
        if sample_weight is not None:
            if np.isscalar(sample_weight):
                sample_weight = np.full(chunk.n_rows, sample_weight)
            weights = column_or_1d(check_array(sample_weight, ensure_2d=False, dtype=np.float64))
            check_consistent_length(weights, targets.codes)
            options["weight"] = _unused("sample_weight", columns)
            columns[options["weight"]] = column_from_array(weights)
        options = {name: value for name, value in options.items() if value is not None}
        self.model_ = fm_core.train(
            replace(chunk, columns=columns), target=target, seed=seed, **options
        )
        return self

    def _predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._chunk(X, reset=False))

    def _chunk(self, X: Any, reset: bool) -> Chunk:
        """X in the form that `fit` saw, its columns matched by position as scikit-learn does."""
        is_frame = hasattr(X, "columns") and not self.sparse_input_
        if is_frame:
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif self.sparse_input_:
            X = validate_data(self, X, reset=reset, accept_sparse="csr")
            X = X if issparse(X) else csr_array(X)
        else:
            if isinstance(X, list | tuple):  # NumPy would cast every column to one type.
                X = np.array(X, dtype=object)
            X = validate_data(
                self, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite="allow-nan"
            )
            cells = (X.toarray() if issparse(X) else X).T
            named = zip(self._names(), map(column_from_array, cells), strict=True)
            return Chunk(X.shape[0], dict(named))
        chunk = next(parts(X, block_bytes=sys.maxsize))()
        columns = dict(zip(self._names(), chunk.columns.values(), strict=True)) if is_frame else {}
        return replace(chunk, columns=columns)

    def _names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return [clean_name(name) for name in self.feature_names_in_]
        return [f"x{position}" for position in range(self.n_features_in_)]

    def _named(self, columns: Any) -> Any:
        if isinstance(columns, str):
            return [columns]
        names = dict(enumerate(self._names()))
        return [names.get(column, str(column)) for column in columns]


class FMClassifier(ClassifierMixin, _FMEstimator):
    """A Factorization Machine for two classes.

    X is a pandas or Polars frame with raw categories, an array, or a SciPy sparse matrix.
    Each parameter that is None or "auto" is chosen from the data, on validation rows.

    Args:
        model: The form of the score: "linear", "poly2", "fm", "ffm" or "fwfm".
        solver: "gibbs", "als", "adagrad", "ftrl", "sgd", "gd" or "closed_form".
        rank: The number of factors for each feature.
        epochs: The number of passes, sweeps or gradient steps.
        learning_rate: The step size of gd, sgd, adagrad and ftrl.
        l2: The penalty on squared weights. Gibbs sampling learns its own.
        l1: The penalty that makes ftrl sparse.
        validation: The share of the rows that is set aside to choose with.
        split: How those are chosen: "random", "time" or "group".
        time: The column that says when a row happened. The latest rows then validate.
        group: A column whose rows stay together on one side of the split.
        numeric_encoding: "spline", or "linear" for the textbook w x.
        min_count: Values with fewer rows share their field's fallback.
        clip: Whether a regression's predictions stay in the target's range, as for ratings.
        compact: Whether to store one FM in place of the draws of Gibbs sampling.
        drop: Columns to ignore. Here and below, a column is a name or a position.
        categorical: Columns whose values are categories.
        numeric: Columns whose values are numbers.
        multi: Columns whose cells are lists, or text joined by |.
        text: Columns of free text.
        vector: Columns whose cells are lists of numbers of one length.
        open: Categorical fields for which the service accepts unseen values.
        threads: The number of threads. By default it is the number of usable cores.
        random_state: It fixes every random choice.

    Attributes:
        model_: The trained model, as `fm_core.train` returns it.
        classes_: The two labels. The second is the positive one.

    Example:
        >>> classifier = FMClassifier(rank=8).fit(orders[["user", "item"]], orders["bought"])
        >>> classifier.predict_proba(visits[["user", "item"]])[:, 1]
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X and its labels y, of two classes, with an optional weight for each row."""
        labels = _targets(y, dtype=None)
        check_classification_targets(labels)
        if type_of_target(labels) != "binary":
            raise DataError("Only binary classification is supported. Use OneVsRestClassifier.")
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise DataError("y holds one class, and a classifier needs two.")
        texts = [to_text(label) for label in self.classes_]
        # In a file, an empty or NA label is missing and "a" is "A". Here they are classes.
        if len({canonical_label(text).casefold() for text in texts} - {""}) < 2:
            texts = ["0", "1"]
        codes = (labels == self.classes_[1]).astype(np.uint32)
        targets = Column(pl.Series(texts), codes)
        return self._fit(X, y, targets, sample_weight, task="binary", positive=texts[1])

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities (rows, 2) of the two `classes_`."""
        probabilities = self._predict(X)
        return np.column_stack([1 - probabilities, probabilities])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class of each row."""
        is_positive = self._predict(X) > 0.5
        return self.classes_[is_positive.astype(np.intp)]


class FMRegressor(RegressorMixin, _FMEstimator):
    """A Factorization Machine for a numeric target.

    X is a pandas or Polars frame with raw categories, an array, or a SciPy sparse matrix.
    Each parameter that is None or "auto" is chosen from the data, on validation rows.

    Args:
        model: The form of the score: "linear", "poly2", "fm", "ffm" or "fwfm".
        solver: "gibbs", "als", "adagrad", "ftrl", "sgd", "gd" or "closed_form".
        rank: The number of factors for each feature.
        epochs: The number of passes, sweeps or gradient steps.
        learning_rate: The step size of gd, sgd, adagrad and ftrl.
        l2: The penalty on squared weights. Gibbs sampling learns its own.
        l1: The penalty that makes ftrl sparse.
        validation: The share of the rows that is set aside to choose with.
        split: How those are chosen: "random", "time" or "group".
        time: The column that says when a row happened. The latest rows then validate.
        group: A column whose rows stay together on one side of the split.
        numeric_encoding: "spline", or "linear" for the textbook w x.
        min_count: Values with fewer rows share their field's fallback.
        clip: Whether a regression's predictions stay in the target's range, as for ratings.
        compact: Whether to store one FM in place of the draws of Gibbs sampling.
        drop: Columns to ignore. Here and below, a column is a name or a position.
        categorical: Columns whose values are categories.
        numeric: Columns whose values are numbers.
        multi: Columns whose cells are lists, or text joined by |.
        open: Categorical fields for which the service accepts unseen values.
        threads: The number of threads. By default it is the number of usable cores.
        random_state: It fixes every random choice.

    Attributes:
        model_: The trained model, as `fm_core.train` returns it.

    Example:
        >>> regressor = FMRegressor(clip=True).fit(ratings[["user", "film"]], ratings["stars"])
        >>> regressor.predict(unseen[["user", "film"]])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X and its numbers y, with an optional weight for each row."""
        targets = column_from_array(_targets(y, dtype=np.float64))
        return self._fit(X, y, targets, sample_weight, task="regression")

    def predict(self, X: Any) -> np.ndarray:
        """The predicted target of each row."""
        return self._predict(X)


def _targets(y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


def _plain(value: Any) -> Any:
    """A grid search passes NumPy scalars, which the options do not take."""
    return value.item() if isinstance(value, np.generic) else value


def _unused(name: str, columns: dict[str, Column]) -> str:
    """The name, with underscores added until no column has it."""
    name = clean_name(name)
    while any(match_names([name], [other]) for other in columns):
        name += "_"
    return name
