"""A trained model: encoder, parameters and link. It never changes, so threads can share it."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fm_core import link as links
from fm_core.data.csr import CSRBatch
from fm_core.encoding.encoder import Encoder
from fm_core.errors import ArtifactError, DataError, DataWarning, OptionError
from fm_core.explain import Explainer
from fm_core.explain.coefficients import Coefficients
from fm_core.explain.intervals import Intervals
from fm_core.metrics import Metrics, measure
from fm_core.models.parameters import IDENTITY, LOGISTIC, PROBIT, Parameters
from fm_core.retrieval.catalogue import Catalogue
from fm_core.retrieval.ranker import Ranker
from fm_core.storage import artifact, stored_parameters

Row = dict[str, Any]


@dataclass(frozen=True, repr=False, eq=False)
class Predictor:
    encoder: Encoder
    parameters: Parameters
    link: int
    report: dict[str, Any] = field(default_factory=dict)
    catalogue: Catalogue | None = None

    def __repr__(self) -> str:
        kind, target = self.parameters.shape.kind, self.encoder.target.column
        return f"<{kind} model of {target!r} from {len(self.encoder.fields)} fields>"

    def __reduce__(self) -> tuple[Any, ...]:
        # For scikit-learn users' joblib.dump: caches and scratch space stay behind.
        return Predictor, (self.encoder, self.parameters, self.link, self.report, self.catalogue)

    @property
    def has_intervals(self) -> bool:
        return links.NOISE in self.parameters.state

    def predict(self, rows: Any, *, encoding: str | None = None) -> np.ndarray:
        """One prediction for each row of a file, a frame, a list of dicts, or one dict.

        `encoding` names a text file's encoding, where it cannot be told.
        """
        return self._each(rows, encoding, self.predict_encoded)

    def predict_encoded(self, rows: CSRBatch) -> np.ndarray:
        return links.predictions(self.encoder.target, self.parameters, self.link, rows)

    def interval(self, rows: Any, level: float = 0.9, *, encoding: str | None = None) -> np.ndarray:
        """Low and high ends: of the outcome in regression, of the probability otherwise."""
        return self._each(rows, encoding, lambda encoded: self.interval_encoded(encoded, level))

    def interval_encoded(self, rows: CSRBatch, level: float) -> np.ndarray:
        return self._intervals.ends(rows, level)

    def explain(self, rows: Any, pairs: int = 5, *, encoding: str | None = None) -> list[Row]:
        """Each row's Shapley contributions by field, and its strongest pairs of fields."""
        return list(
            self._each(rows, encoding, lambda part: np.array(self.explain_encoded(part, pairs)))
        )

    def explain_encoded(self, rows: CSRBatch, pairs: int = 5) -> list[Row]:
        target, names = self.encoder.target, [field.name for field in self.encoder.fields]
        centre, scale = (target.centre, target.scale) if target.task == "regression" else (0, 1)
        baseline, contributions, pair_terms = self.explainer.shapley(rows)
        baseline = float(baseline * scale + centre)
        firsts, seconds = np.triu_indices(len(names), 1)
        return [
            {
                "prediction": prediction,
                "score": baseline + float(shares.sum()),
                "baseline": baseline,
                "contributions": dict(zip(names, shares.tolist(), strict=True)),
                "pairs": [
                    {
                        "fields": [names[firsts[at]], names[seconds[at]]],
                        "contribution": terms.item(at),
                    }
                    for at in np.argsort(-np.abs(terms), kind="stable")[:pairs]
                    if terms[at]
                ],
            }
            for prediction, shares, terms in zip(
                self.predict_encoded(rows).tolist(),
                contributions * scale,
                pair_terms[:, firsts, seconds] * scale,
                strict=True,
            )
        ]

    def rank(
        self, context: Row, candidates: list[Row] | None = None, top: int = 10,
        exclude: Iterable[Any] = (),
    ) -> list[Row]:  # fmt: skip
        """The best candidates for one context; with no candidates, the best of the catalogue."""
        keys = self.encoder.keys
        context = dict(keys.renamed([context])[0])
        if candidates is not None:
            candidates = list(map(dict, keys.renamed(candidates)))
            if not self.encoder.sparse:
                keys.require_a_field(candidates)
            varying = {name for candidate in candidates for name in candidate}
        else:
            varying = set(self.catalogue.fields if self.catalogue else ())
            if clash := varying & context.keys():
                raise OptionError(f"The catalogue gives {min(clash)!r}. Omit it from the context.")
        names = [field.name for field in self.encoder.fields]
        rest = {name: cell for name, cell in context.items() if name not in varying}
        shared = self._encoded([rest], [name for name in names if name not in varying])
        if candidates is None:
            return self.rank_encoded(shared, None, top, exclude)
        # A field that only some candidates give comes from the context for the others.
        if defaults := {name: context[name] for name in varying & context.keys()}:
            candidates = [defaults | candidate for candidate in candidates]
        own = self._encoded(candidates, [name for name in names if name in varying])
        return self.rank_encoded(shared, own, top, exclude)

    def rank_encoded(
        self, context: CSRBatch, candidates: CSRBatch | None, top: int, exclude: Iterable[Any] = ()
    ) -> list[Row]:
        indices, linked = self.ranker.best(context, candidates, top, exclude)
        predictions = links.in_target_units(self.encoder.target, linked)
        results = [
            {"index": index, "prediction": prediction}
            for index, prediction in zip(indices.tolist(), predictions.tolist(), strict=True)
        ]
        if candidates is None and self.catalogue:
            for result in results:
                result["item"] = self.catalogue.ids[result["index"]]
        return results

    def evaluate(self, rows: Any, *, encoding: str | None = None) -> Metrics:
        """Weighted metrics on rows that hold the target."""
        from fm_core.io import chunks, read_with

        target, unknown, parts = self.encoder.target, Counter[str](), []
        skipped = 0
        if target.task == "ranking":
            raise OptionError("A ranking model has no target. Its report holds recall and NDCG.")
        for chunk in chunks(read_with(rows, encoding)):
            keep, targets, weights = target.encode(chunk)
            encoded, counts = self.encoder.encode(chunk)
            unknown.update(counts)
            skipped += chunk.n_rows - len(targets)
            parts.append((self.predict_encoded(encoded)[keep], targets, weights))
        if not any(len(part[0]) for part in parts):
            raise DataError(f"No row has a value for {target.column!r}.")
        _warn_of(unknown)
        if skipped:
            message = f"Rows with an empty target or weight zero were not measured ({skipped:,})."
            warnings.warn(message, DataWarning, stacklevel=2)
        predictions, targets, weights = map(np.concatenate, zip(*parts, strict=True))
        return measure(target.binary, predictions, links.outcomes(target, targets), weights)

    @property
    def bias(self) -> float:
        """The constant term of the score."""
        return self._coefficients.bias

    def weights(self, field: str) -> dict[str, float]:
        """A field's linear weights by value, on the scale of the score."""
        return self._coefficients.weights(field)

    def factors(self, field: str) -> dict[str, np.ndarray]:
        """A field's factors by value. A Gibbs model gives those of all its draws, end to end."""
        return self._coefficients.factors(field)

    def pair_weights(self, first: str, second: str) -> dict[tuple[str, str], float]:
        """A poly2 model's weight for each pair of values of two fields that training saw."""
        return self._coefficients.pair_weights(first, second)

    def field_weights(self) -> np.ndarray:
        """An FwFM's weight for each two fields, in the order of the report's `fields`."""
        return self._coefficients.field_weights()

    def features(self, row: Row) -> dict[str, dict[str, float]]:
        """One row's x by field, under the names that `weights` and `factors` use."""
        return self._coefficients.features(self._encoded([row]))

    def warm(self) -> None:
        """Load the kernels that a request needs, and prove that the model gives a number."""
        rows, _ = self.encoder.encode_rows([self.encoder.example()])
        if not np.isfinite(self.predict_encoded(rows)).all():
            raise ArtifactError("The model does not predict a number.")
        if self.catalogue:
            self.rank_encoded(self._encoded([{}], only=[]), None, top=1)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, whole or not at all."""
        parts = {
            "encoder": self.encoder.to_stored(),
            "parameters": stored_parameters.to_stored(self.parameters),
        }
        if self.catalogue:
            parts["catalogue"] = self.catalogue.to_stored()
        manifest = {"link": self.link, "report": self.report}
        arrays: artifact.Arrays = {}
        for name, (description, tables) in parts.items():
            manifest[name] = description
            arrays |= artifact.prefixed(name, tables)
        artifact.write(Path(path), manifest, arrays)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Predictor":
        manifest, arrays = artifact.read(Path(path))

        def part(name: str) -> tuple[artifact.Manifest, artifact.Arrays]:
            return manifest[name], artifact.section(name, arrays)

        try:
            encoder = Encoder.from_stored(*part("encoder"))
            parameters = stored_parameters.from_stored(*part("parameters"), encoder.features)
            catalogue = (
                Catalogue.from_stored(*part("catalogue")) if "catalogue" in manifest else None
            )
            if manifest["link"] not in (IDENTITY, LOGISTIC, PROBIT):
                raise ValueError("its link is unknown")
            if catalogue and catalogue.rows.indices.max(initial=0) >= encoder.features:
                raise ValueError("its catalogue does not fit its fields")
            return cls(encoder, parameters, manifest["link"], dict(manifest["report"]), catalogue)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ArtifactError(f"{Path(path).name} is damaged: {error}.") from error

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.encoder, self.parameters, self.report.get("inner_means"))

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(self.encoder, self.parameters, self.catalogue, self.link)

    @cached_property
    def _intervals(self) -> Intervals:
        return Intervals(self.encoder, self.parameters)

    @cached_property
    def _coefficients(self) -> Coefficients:
        return Coefficients(self.encoder, self.parameters)

    def _encoded(self, rows: list[Row], only: list[str] | None = None) -> CSRBatch:
        encoded, unknown = self.encoder.encode_rows(rows, only)
        if unknown:
            _warn_of(Counter(cell.field for cell in unknown))
        return encoded

    def _each(
        self, source: Any, encoding: str | None, compute: Callable[[CSRBatch], np.ndarray]
    ) -> np.ndarray:
        """`compute` over all the rows of any source."""
        if isinstance(source, dict):
            return compute(self._encoded([source]))
        if isinstance(source, list) and (not source or isinstance(source[0], dict)):
            return compute(self._encoded(source))
        return np.concatenate(list(self._by_chunk(source, encoding, compute)))

    def _by_chunk(
        self, source: Any, encoding: str | None, compute: Callable[[CSRBatch], np.ndarray]
    ) -> Iterator[np.ndarray]:
        from fm_core.io import chunks, read_with

        unknown = Counter[str]()
        yield compute(self._encoded([]))
        for chunk in chunks(read_with(source, encoding)):
            rows, counts = self.encoder.encode(chunk)
            unknown.update(counts)
            yield compute(rows)
        _warn_of(unknown)


def _warn_of(unknown: Counter[str]) -> None:
    if counts := ", ".join(f"{name}: {count}" for name, count in unknown.items() if count):
        message = f"Unseen or absent values were scored by their field's fallback ({counts})."
        warnings.warn(message, DataWarning, stacklevel=5)
