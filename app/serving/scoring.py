"""Predict, explain and rank for one request, under the vocabulary rules of the HTTP API."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from app.errors import Problem, Refusal
from app.monitoring.metrics import Metrics
from app.schemas import ExplainRequest, PredictRequest, RankRequest, Scoring
from app.serving.models import Served
from app.serving.rows import place
from app.settings import Settings
from fm_core.dataset import Rows, stack_rows
from fm_core.encoding.encoder import CellError
from fm_core.errors import OptionError

Answer = dict[str, Any]

BLOCK = 256  # rows handled in one go: other threads get their turn, and a refusal comes early
_MOST_PAIR_TERMS = 4_000_000  # held at once by /explain


class Scorer:
    """Answers one request with one version."""

    __slots__ = ("_fallback", "_metrics", "_served", "_settings", "_unknown", "_unknown_count")

    def __init__(
        self, served: Served, request: Scoring, settings: Settings, metrics: Metrics
    ) -> None:
        self._served, self._settings, self._metrics = served, settings, metrics
        self._fallback = request.unknown == "fallback"
        self._unknown: list[Answer] = []
        self._unknown_count = 0

    def predict(self, request: PredictRequest) -> Answer:
        predictor, rows = self._served.predictor, self._encoded(request.rows)
        predictions = predictor.predict_encoded(rows).tolist()
        self._record(predictions)
        one = request.instances is None
        answer = {"prediction": predictions[0]} if one else {"predictions": predictions}
        if request.interval is not None:
            ends = predictor.interval_encoded(rows, request.interval)
            _require_finite(ends.sum(axis=1).tolist())
            answer |= {"interval": ends[0].tolist()} if one else {"intervals": ends.tolist()}
        return self._signed(answer)

    def explain(self, request: ExplainRequest) -> Answer:
        predictor, explained = self._served.predictor, []
        size = max(1, min(BLOCK, _MOST_PAIR_TERMS // len(self._served.schema.names) ** 2))
        for rows in self._blocks(request.rows, None, size):
            with np.errstate(all="ignore"):
                explained += predictor.explain_encoded(rows, request.pairs)
        _require_finite([row["score"] for row in explained])
        self._record([row["prediction"] for row in explained])
        return self._signed(
            explained[0] if request.instances is None else {"explanations": explained}
        )

    def rank(self, request: RankRequest) -> Answer:
        predictor, names = self._served.predictor, self._served.schema.names
        context, candidates = request.context, request.candidates
        if candidates is not None:
            self._check_count(candidates)
            varying = {key for row in candidates if isinstance(row, dict) for key in row}
        elif predictor.catalogue is None:
            raise OptionError("Send `candidates`, or train with `item_field` to store a catalogue.")
        else:
            varying = set(predictor.catalogue.fields)
            if clash := varying & context.keys():
                raise OptionError(f"The catalogue gives {min(clash)!r}. Omit it from the context.")
        if candidates == []:
            varying = set(names) - context.keys()
        rest = {key: cell for key, cell in context.items() if key not in varying}
        shared = self._block([rest], None, [name for name in names if name not in varying])
        own = None
        if candidates is not None:
            # A field that only some candidates give comes from the context for the others.
            if defaults := {name: context[name] for name in varying & context.keys()}:
                candidates = [
                    defaults | row if isinstance(row, dict) else row for row in candidates
                ]
            own = self._encoded(candidates, [name for name in names if name in varying])
        top = min(request.top, self._settings.max_rows)
        results = predictor.rank_encoded(shared, own, top, request.exclude)
        self._record([result["prediction"] for result in results])
        return self._signed({"results": results})

    def _encoded(self, rows: list[Any], only: list[str] | None = None) -> Rows:
        if len(rows) <= min(BLOCK, self._settings.max_rows):
            return self._block(rows, 0, only)
        return stack_rows(list(self._blocks(rows, only, BLOCK)))

    def _blocks(self, rows: list[Any], only: list[str] | None, size: int) -> Iterator[Rows]:
        self._check_count(rows)
        for first in range(0, len(rows), size):
            yield self._block(rows[first : first + size], first, only)

    def _check_count(self, rows: list[Any]) -> None:
        if len(rows) > (most := self._settings.max_rows):
            raise Refusal(413, "too_many_rows", f"Send at most {most} rows (FM_MAX_ROWS).")

    def _block(self, rows: list[Any], first: int | None, only: list[str] | None) -> Rows:
        served = self._served
        try:
            valid = served.schema.validate(rows, first)
            encoded, unknown = served.predictor.encoder.encode_rows(valid, only)
            if unknown:
                self._judge(unknown, first)
        except CellError as error:
            row = None if first is None else first + error.row
            message = f"{place(row, error.field)}: {error.problem}"
            problem = Problem(code="invalid_value", message=message, row=row, field=error.field)
            raise self._counted(Refusal.of([problem])) from None
        except Refusal as refusal:
            raise self._counted(refusal) from None
        return encoded

    def _judge(self, unknown: list[Any], first: int | None) -> None:
        """Refuse unseen values and absent fields, or list them if the fallback may score them."""
        schema = self._served.schema

        def number(cell: Any) -> int | None:
            return None if first is None else first + cell.row

        refused = [] if self._fallback else [c for c in unknown if not schema.is_open(c.field)]
        if refused:
            refused.sort(key=lambda cell: cell.row)
            raise Refusal.of(
                [
                    schema.unknown_problem(number(cell), cell.field, cell.value, cell.absent)
                    for cell in refused[: self._settings.max_errors]
                ]
            )
        self._metrics.fell_back(self._served.name, [schema.label(cell.field) for cell in unknown])
        self._unknown_count += len(unknown)
        room = self._settings.max_listed_unknown - len(self._unknown)
        self._unknown += [
            {"row": number(cell), "field": cell.field, "value": cell.value}
            for cell in unknown[:room]
        ]

    def _counted(self, refusal: Refusal) -> Refusal:
        fields = [self._served.schema.label(problem.field) for problem in refusal.problems]
        self._metrics.rejected(self._served.name, fields)
        return refusal

    def _record(self, predictions: list[float]) -> None:
        _require_finite(predictions)
        self._metrics.predicted(self._served.name, predictions)

    def _signed(self, answer: Answer) -> Answer:
        answer["model"], answer["version"] = self._served.name, self._served.version
        if self._unknown:
            answer["unknown"], answer["unknown_count"] = self._unknown, self._unknown_count
        return answer


def _require_finite(numbers: list[float]) -> None:
    if not math.isfinite(sum(numbers)):
        row = next((at for at, number in enumerate(numbers) if not math.isfinite(number)), 0)
        message = f"{place(row)} holds numbers too large to score."
        raise Refusal.of([Problem(code="invalid_value", message=message, row=row)])
