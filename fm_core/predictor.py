"""A trained model: its encoder, its parameters and its loss."""

import io
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import fm_core
from fm_core.data.csr import CSRBatch
from fm_core.encoding.encoder import Encoder
from fm_core.errors import ArtifactError, DataError, DataWarning, OptionError
from fm_core.explain import Explainer
from fm_core.explain.coefficients import Coefficients
from fm_core.explain.intervals import Intervals
from fm_core.losses import Loss
from fm_core.metrics import Metrics
from fm_core.models.parameters import NOISE, PREDICTION, Parameters
from fm_core.retrieval.catalogue import Catalogue
from fm_core.retrieval.ranker import Ranker, Row
from fm_core.storage import artifact, schema

ModelFile = str | PathLike[str] | BinaryIO


@dataclass(frozen=True, repr=False, eq=False)
class Predictor:
    """A trained model, as `fm_core.train`, `update` and `load` return it.

    It never changes, so threads can share it. Wherever a method takes `rows`, they may be one dict,
    a list of dicts, a pandas or Polars frame, a SciPy sparse matrix, or the path of a file. The
    keyword `encoding` names a text file's encoding, where it cannot be told. An unseen value is
    scored by its field's fallback, and a `DataWarning` gives the counts.

    Attributes:
        report: What training chose, its validation metrics, and its notes on the data.

    Example:
        >>> model = fm_core.train("orders.csv", target="bought")
        >>> model.predict({"colour": "black", "cut": "slim"})
    """

    encoder: Encoder
    parameters: Parameters
    loss: Loss
    report: dict[str, Any] = field(default_factory=dict)
    catalogue: Catalogue | None = None

    def __repr__(self) -> str:
        kind, target = self.parameters.spec.name, self.encoder.target.column
        return f"<{kind} model of {target!r} from {len(self.encoder.fields)} fields>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model file's bytes, so it opens in later releases as the file does."""
        self.save(file := io.BytesIO())
        return fm_core.load, (io.BytesIO(file.getvalue()),)

    def predict(self, rows: Any, *, encoding: str | None = None) -> np.ndarray:
        """Predict each row.

        Returns:
            An array (rows). It holds the probability of the positive label in a binary task, and
            the target's value in a regression.

        Example:
            >>> model.predict([{"colour": "black", "cut": "slim"}, {"colour": "red", "cut": None}])
        """
        return self._each(rows, encoding, self.predict_encoded)

    def interval(self, rows: Any, level: float = 0.9, *, encoding: str | None = None) -> np.ndarray:
        """Give an interval for each row. Only a Gibbs model can.

        Args:
            level: The chance that the interval holds the true value, between 0 and 1.

        Returns:
            An array (rows, 2) of low and high ends. They bound the outcome in a regression, and
            the probability in a binary task.

        Example:
            >>> low, high = model.interval({"user": 7, "film": 42}, level=0.8)[0]
        """
        return self._each(rows, encoding, lambda encoded: self.interval_encoded(encoded, level))

    def explain(self, rows: Any, pairs: int = 5, *, encoding: str | None = None) -> list[Row]:
        """Split each row's score among its fields, by exact Shapley values.

        Args:
            pairs: How many of the strongest pairs of fields to list.

        Returns:
            For each row, a dict of its `prediction`, `score`, `baseline`, `contributions` by field
            and `pairs`. The baseline and the contributions add up to the score.

        Example:
            >>> model.explain({"colour": "black", "cut": "slim"})[0]["contributions"]["cut"]
        """
        found = self._each(rows, encoding, lambda part: np.array(self.explain_encoded(part, pairs)))
        return list(found)

    def rank(
        self,
        context: Row,
        candidates: list[Row] | None = None,
        top: int = 10,
        exclude: Iterable[Any] = (),
    ) -> list[Row]:
        """Find the items with the highest predictions for one context.

        Args:
            context: The fields that all the items share, such as the user's.
            candidates: The other fields of each item. Without them, the stored catalogue is ranked.
            top: How many items to return.
            exclude: The ids of catalogue items to leave out.

        Returns:
            The best first, a dict of each item's `index` and `prediction`. One from the catalogue
            also has its id, as `item`.

        Example:
            >>> model.rank({"user": 7}, [{"film": 42}, {"film": 63}], top=1)
        """
        keys = self.encoder.key_matcher
        if candidates is not None:
            candidates = list(map(dict, keys.renamed(candidates)))
            if not self.encoder.sparse:
                keys.require_a_field(candidates)
        fields = self.ranker.split_fields(dict(keys.renamed([context])[0]), candidates)
        shared = self._encoded([fields.context], fields.context_fields)
        if candidates is None:
            return self.rank_encoded(shared, None, top, exclude)
        items = [fields.item_defaults | candidate for candidate in candidates]
        return self.rank_encoded(shared, self._encoded(items, fields.item_fields), top, exclude)

    def evaluate(self, rows: Any, *, encoding: str | None = None) -> Metrics:
        """Measure the model on rows that hold the target, by their weights if it has any.

        Returns:
            `log_loss`, `auc` and `calibration` for a binary task. `rmse`, `mae` and `r2` for a
            regression. A metric that these rows leave undefined is None.

        Example:
            >>> model.evaluate("next-month.csv")["log_loss"]
        """
        from fm_core.io import chunks, with_read_options

        target, unknown, parts, skipped = self.encoder.target, Counter[str](), [], 0
        if target.task == "ranking":
            raise OptionError("A ranking model has no target. Its report holds recall and NDCG.")
        for chunk in chunks(with_read_options(rows, encoding)):
            keep, targets, weights = target.encode(chunk)
            encoded, counts = self.encoder.encode(chunk)
            unknown.update(counts)
            skipped += chunk.n_rows - len(targets)
            parts.append((self.predict_encoded(encoded)[keep], targets, weights))
        if not any(len(part[0]) for part in parts):
            raise DataError(f"No row has a value for {target.column!r}.")
        _warn_of(unknown, stacklevel=3)
        if skipped:
            message = f"Rows with an empty target or weight zero were not measured ({skipped:,})."
            warnings.warn(message, DataWarning, stacklevel=2)
        predictions, targets, weights = map(np.concatenate, zip(*parts, strict=True))
        return self.loss.evaluate(predictions, target.outcomes(targets), weights)

    @property
    def bias(self) -> float:
        """The constant term of the score."""
        return self._coefficients.bias

    def weights(self, field: str) -> dict[str, float]:
        """The linear weight of each value of the named field, in the units of the score.

        Example:
            >>> model.weights("colour")["black"]
        """
        return self._coefficients.weights(field)

    def factors(self, field: str) -> dict[str, np.ndarray]:
        """The factors of each value of the named field. Several draws lie end to end.

        Example:
            >>> model.factors("colour")["black"] @ model.factors("cut")["slim"]
        """
        return self._coefficients.factors(field)

    def pair_weights(self, first: str, second: str) -> dict[tuple[str, str], float]:
        """A poly2 model's weight for each pair of values of two fields that training saw.

        Example:
            >>> model.pair_weights("colour", "cut")["black", "slim"]
        """
        return self._coefficients.pair_weights(first, second)

    def field_weights(self) -> np.ndarray:
        """An FwFM's weight for each two fields, in the order of the report's `fields`."""
        return self._coefficients.field_weights()

    def features(self, row: Row) -> dict[str, dict[str, float]]:
        """One dict's x by field, under the keys that `weights` and `factors` use.

        Example:
            >>> model.features({"colour": "black", "cut": "slim"})["colour"]
            {'black': 1.0}
        """
        return self._coefficients.features(self._encoded([row]))

    def save(self, path: ModelFile) -> None:
        """Write the model to a path, whole or not at all, or to an open and empty binary file.

        Example:
            >>> model.save("shop.fm")
        """
        artifact.write(_path_or_file(path), *schema.to_stored(self))

    @classmethod
    def load(cls, path: ModelFile) -> "Predictor":
        """See `fm_core.load`."""
        manifest, arrays = artifact.read(source := _path_or_file(path))
        try:
            return cls(*schema.from_stored(manifest, arrays))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            name = source.name if isinstance(source, Path) else "The stored model"
            if isinstance(error, OptionError):  # The file names a class that is not imported.
                raise ArtifactError(f"{name} cannot be opened. {error}") from error
            raise ArtifactError(f"{name} is damaged: {error}.") from error

    # The service encodes and checks rows itself, and then calls the methods below.

    @property
    def has_intervals(self) -> bool:
        return NOISE in self.parameters.state

    def predict_encoded(self, rows: CSRBatch) -> np.ndarray:
        return self.encoder.target.decode(self.parameters.score(rows, self.loss)[PREDICTION])

    def interval_encoded(self, rows: CSRBatch, level: float) -> np.ndarray:
        return self._intervals.ends(rows, level)

    def explain_encoded(self, rows: CSRBatch, pairs: int = 5) -> list[Row]:
        return self.explainer.explain(rows, self.predict_encoded(rows), pairs)

    def rank_encoded(
        self, context: CSRBatch, candidates: CSRBatch | None, top: int, exclude: Iterable[Any] = ()
    ) -> list[Row]:
        indices, predictions = self.ranker.best(context, candidates, top, exclude)
        found = zip(indices.tolist(), self.encoder.target.decode(predictions).tolist(), strict=True)
        results = [{"index": index, "prediction": prediction} for index, prediction in found]
        if candidates is None and self.catalogue:
            for result in results:
                result["item"] = self.catalogue.ids[result["index"]]
        return results

    def warm(self) -> None:
        """Load the kernels that a request needs, and prove that the model gives a number."""
        rows, _ = self.encoder.encode_rows([self.encoder.example()])
        if not np.isfinite(self.predict_encoded(rows)).all():
            raise ArtifactError("The model does not predict a number.")
        if self.catalogue:
            self.rank_encoded(self._encoded([{}], only=[]), None, top=1)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.encoder, self.parameters, self.report.get("inner_means"))

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(self.encoder, self.parameters, self.catalogue, self.loss)

    @cached_property
    def _intervals(self) -> Intervals:
        return Intervals(self.encoder, self.parameters, self.loss)

    @cached_property
    def _coefficients(self) -> Coefficients:
        return Coefficients(self.encoder, self.parameters)

    def _encoded(self, rows: list[Row], only: list[str] | None = None) -> CSRBatch:
        encoded, unknown = self.encoder.encode_rows(rows, only)
        if unknown:
            _warn_of(Counter(cell.field for cell in unknown), stacklevel=5)
        return encoded

    def _each(
        self, source: Any, encoding: str | None, compute: Callable[[CSRBatch], np.ndarray]
    ) -> np.ndarray:
        """Call `compute` on all the rows of any source, and join its results."""
        if isinstance(source, dict):
            return compute(self._encoded([source]))
        if isinstance(source, list) and (not source or isinstance(source[0], dict)):
            return compute(self._encoded(source))
        from fm_core.io import chunks, with_read_options

        unknown, results = Counter[str](), [compute(self._encoded([]))]
        for chunk in chunks(with_read_options(source, encoding)):
            rows, counts = self.encoder.encode(chunk)
            unknown.update(counts)
            results.append(compute(rows))
        _warn_of(unknown, stacklevel=4)
        return np.concatenate(results)


def _path_or_file(file: ModelFile) -> Path | BinaryIO:
    return Path(file) if isinstance(file, str | PathLike) else file


def _warn_of(unknown: Counter[str], stacklevel: int) -> None:
    if counts := ", ".join(f"{name}: {count}" for name, count in unknown.items() if count):
        message = f"Unseen or absent values were scored by their field's fallback ({counts})."
        warnings.warn(message, DataWarning, stacklevel=stacklevel)
