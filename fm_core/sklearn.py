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
    _check_sample_weight,
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

import fm_core
from fm_core.data.table import SPARSE_LABEL, Chunk, Column
from fm_core.encoding.parsing.cells import text_of
from fm_core.encoding.parsing.column_names import clean_name, pair_up
from fm_core.encoding.target import label_text
from fm_core.errors import DataError
from fm_core.io import parts
from fm_core.io.columns import column_of_array
from fm_core.options import DEFAULT_NAME
from fm_core.storage.registry import Registry

Columns = list[str | int] | None  # by name or by position
_COLUMN_OPTIONS = ("drop", "categorical", "numeric", "multi", "open")


class _FMEstimator(BaseEstimator):
    def __init__(
        self, *, model: str = "auto", solver: str = "auto", rank: int | None = None,
        epochs: int | None = None, learning_rate: float | None = None, l2: float | None = None,
        l1: float | None = None, validation: float | None = None, numeric_encoding: str = "spline",
        min_count: int | None = None, clip: bool | None = None, drop: Columns = None,
        categorical: Columns = None, numeric: Columns = None, multi: Columns = None,
        open: Columns = None, threads: int | None = None, random_state: Any = 0,
    ) -> None:  # fmt: skip
        self.model = model
        self.solver = solver
        self.rank = rank
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.l2 = l2
        self.l1 = l1
        self.validation = validation
        self.numeric_encoding = numeric_encoding
        self.min_count = min_count
        self.clip = clip
        self.drop = drop
        self.categorical = categorical
        self.numeric = numeric
        self.multi = multi
        self.open = open
        self.threads = threads
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.string = True
        return tags

    def publish(
        self,
        name: str = DEFAULT_NAME,
        home: str | Path | None = None,
        promote: bool = True,
    ) -> int:
        """Store the fitted model for the service whose FM_HOME is `home`; return its version."""
        check_is_fitted(self, "model_")
        return Registry(home).publish(self.model_, name, promote)

    def _fit(self, X: Any, y: Any, targets: Column, sample_weight: Any, **given: Any) -> Self:
        self.sparse_input_ = issparse(X)
        chunk = self._chunk(X, reset=True)
        check_consistent_length(range(chunk.n_rows), targets.codes)
        options = {name: _plain(value) for name, value in self.get_params().items()} | given
        for option in _COLUMN_OPTIONS:
            options[option] = None if options[option] is None else self._named(options[option])
        seed = options.pop("random_state")
        options["seed"] = (
            seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31))
        )

        columns, y_name = dict(chunk.columns), getattr(y, "name", None)
        target = SPARSE_LABEL if self.sparse_input_ else _unused(str(y_name or "target"), columns)
        columns[target] = targets
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, targets.codes, ensure_non_negative=True)
            options["weight"] = _unused("sample_weight", columns)
            columns[options["weight"]] = column_of_array(weights)
        options = {name: value for name, value in options.items() if value is not None}
        self.model_ = fm_core.train(replace(chunk, columns=columns), target=target, **options)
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
            if isinstance(X, list | tuple):  # NumPy would cast every column to one type
                X = np.array(X, dtype=object)
            X = validate_data(
                self, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite="allow-nan"
            )
            cells = (X.toarray() if issparse(X) else X).T
            named = zip(self._names(), map(column_of_array, cells), strict=True)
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
    """A Factorization Machine for two classes. Parameters are the training options.

    X is a pandas or Polars frame with raw categories, an array, or a SciPy sparse matrix.
    After `fit`, `model_` is the Predictor, and `classes_[1]` is its positive label.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        labels = _targets(y, dtype=None)
        check_classification_targets(labels)
        if type_of_target(labels) != "binary":
            raise DataError("Only binary classification is supported. Use OneVsRestClassifier.")
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise DataError("y holds one class, and a classifier needs two.")
        texts = [text_of(label) for label in self.classes_]
        # In a file, an empty or NA label is missing and "a" is "A". Here they are classes.
        if len({label_text(text).casefold() for text in texts} - {""}) < 2:
            texts = ["0", "1"]
        codes = (labels == self.classes_[1]).astype(np.uint32)
        targets = Column(pl.Series(texts), codes)
        return self._fit(X, y, targets, sample_weight, task="binary", positive=texts[1])

    def predict_proba(self, X: Any) -> np.ndarray:
        chances = self._predict(X)
        return np.column_stack([1 - chances, chances])

    def predict(self, X: Any) -> np.ndarray:
        is_positive = self._predict(X) > 0.5
        return self.classes_[is_positive.astype(np.intp)]


class FMRegressor(RegressorMixin, _FMEstimator):
    """A Factorization Machine for a numeric target. Parameters are the training options.

    X is a pandas or Polars frame with raw categories, an array, or a SciPy sparse matrix.
    After `fit`, `model_` is the Predictor.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        targets = column_of_array(_targets(y, dtype=np.float64))
        return self._fit(X, y, targets, sample_weight, task="regression")

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X)


def _targets(y: Any, dtype: Any) -> np.ndarray:
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


def _plain(value: Any) -> Any:
    """Grids hand over NumPy scalars."""
    return value.item() if isinstance(value, np.generic) else value


def _unused(name: str, columns: dict[str, Column]) -> str:
    name = clean_name(name)
    while any(pair_up([name], [other]) for other in columns):
        name += "_"
    return name
