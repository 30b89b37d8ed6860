"""Predict, explain and rank for one request, under the vocabulary rules of the HTTP API."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import to_json

from app.api.schemas import ExplainRequest, PredictRequest, RankRequest, ScoringRequest
from app.errors import APIError, ErrorDetail
from app.monitoring.metrics import Metrics
from app.serving import costs
from app.serving.admission.work import Steps, in_blocks
from app.serving.model_cache import LoadedModel
from app.serving.row_schema import place
from app.settings import Settings
from fm_core.data.csr import CSRBatch, stack_rows
from fm_core.encoding.encoder import CellError
from fm_core.errors import OptionError

Answer = dict[str, Any]

_LARGEST_BLOCK = 256  # rows
_MOST_PAIR_TERMS = 4_000_000  # held at once by /explain
_MOST_PAIRS = 16_000_000  # in one block
_OFF_THE_LOOP = 0.003  # seconds; more than the event loop takes on


class Scorer:
    """Answers one request with one version, in steps between which it can be dropped."""

    def __init__(
        self, loaded: LoadedModel, request: ScoringRequest, settings: Settings, metrics: Metrics
    ) -> None:
        self._served, self._settings, self._metrics = loaded, settings, metrics
        self._fallback = request.unknown == "fallback"
        self._unknown: list[Answer] = []
        self._fell_back = Counter[str]()
        self._refused: list[ErrorDetail] = []

    @property
    def reads_entries(self) -> bool:
        return self._served.predictor.encoder.sparse

    def predict(self, request: PredictRequest) -> Steps[bytes]:
        # A model's first interval prepares its tables, which takes time too.
        if request.interval is not None or costs.has_slow_rows(self._served.predictor):
            yield _OFF_THE_LOOP
        rows, level = request.rows, request.interval
        predictions, ends = yield from self.predictions(len(rows), partial(_taken, rows), level)
        one = request.instances is None
        answer: Answer = {"prediction": predictions[0]} if one else {"predictions": predictions}
        if level is not None:
            answer |= {"interval": ends[0]} if one else {"intervals": ends}
        return to_json(self.signed(answer))

    def predictions(
        self, count: int, rows_of: Callable[[slice], list[Any]], level: float | None = None
    ) -> Steps[tuple[list[float], list[list[float]]]]:
        """Each row's prediction, and the ends of its interval if there is a `level`."""
        predictor = self._served.predictor
        predictions: list[float] = []
        ends: list[list[float]] = []

        def score(block: slice) -> None:
            rows = self._block(rows_of(block), block.start, None)
            predictions.extend(predictor.predict_encoded(rows).tolist())
            if level is not None:
                ends.extend(predictor.interval_encoded(rows, level).tolist())

        yield from self._in_blocks(count, score)
        _require_finite([low + high for low, high in ends])
        self._record(predictions)
        return predictions, ends

    def explain(self, request: ExplainRequest) -> Steps[bytes]:
        predictor, names, rows = self._served.predictor, self._served.schema.names, request.rows
        self._check_count(len(rows))
        self._check_response(len(rows), costs.explanation_bytes(names, request.pairs))
        predictions: list[float] = []
        pieces: list[bytes] = []  # as JSON, which takes a fraction of the room of dicts

        def explain(block: slice) -> None:
            encoded = self._block(_taken(rows, block), block.start, None)
            with np.errstate(all="ignore"):
                explained = predictor.explain_encoded(encoded, request.pairs) if rows else []
            _require_finite([row["score"] for row in explained], block.start)
            predictions.extend(row["prediction"] for row in explained)
            pieces.append(b"," * bool(pieces) + to_json(explained)[1:-1])

        largest = max(1, min(_LARGEST_BLOCK, _MOST_PAIR_TERMS // len(names) ** 2))
        yield from self._in_blocks(len(rows), explain, largest)
        self._record(predictions)
        signature = b"," + to_json(self.signed({}))[1:]
        if request.instances is None:
            return pieces[0][:-1] + signature
        return b"".join([b'{"explanations":[', *pieces, b"]", signature])

    def rank(self, request: RankRequest) -> Steps[bytes]:
        predictor, names = self._served.predictor, self._served.schema.names
        context, candidates = request.context, request.candidates
        if candidates is not None:
            self._check_count(len(candidates))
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
        self._raise_refused(math.inf)
        own = None
        if candidates is not None:
            # A field that only some candidates give comes from the context for the others.
            defaults = {name: context[name] for name in varying & context.keys()}
            only = [name for name in names if name in varying]
            own = yield from self._encoded(candidates, defaults, only)
        top = min(request.top, self._settings.max_rows)
        yield costs.ranking_seconds(predictor, own, top)
        results = predictor.rank_encoded(shared, own, top, request.exclude)
        self._record([result["prediction"] for result in results])
        return to_json(self.signed({"results": results}))

    def _encoded(self, rows: list[Any], defaults: Answer, only: list[str]) -> Steps[CSRBatch]:
        parts: list[CSRBatch] = []
        entries = 0

        def encode(block: slice) -> None:
            nonlocal entries
            taken = _taken(rows, block)
            if defaults:
                taken = [defaults | row if isinstance(row, dict) else row for row in taken]
            parts.append(self._block(taken, block.start, only))
            entries += len(parts[-1].indices)
            if entries > self._settings.max_body_bytes:  # only a long list in `defaults` can do it
                message = "The candidates repeat too much of the context. Send fewer at a time."
                raise APIError(413, "too_large", message)

        yield from self._in_blocks(len(rows), encode)
        return stack_rows(parts)

    def _in_blocks(
        self, count: int, handle: Callable[[slice], None], largest: int = _LARGEST_BLOCK
    ) -> Steps[None]:
        self._check_count(count)

        def handle_and_check(block: slice) -> None:
            handle(block)
            self._raise_refused(math.inf if block.stop == count else block.stop)

        yield from in_blocks(count, handle_and_check, largest, self._settings.request_timeout)

    def _raise_refused(self, rows_seen: float) -> None:
        """List the faults of a fixed span of rows, so that the blocks' sizes do not show."""
        if not self._refused:
            return
        end = (self._refused[0].row or 0) + _LARGEST_BLOCK
        if rows_seen >= end or len(self._refused) >= self._settings.max_errors:
            listed = [problem for problem in self._refused if (problem.row or 0) < end]
            raise self._counted(APIError.of(listed))

    def _check_count(self, count: int) -> None:
        if count > (most := self._settings.max_rows):
            raise APIError(413, "too_many_rows", f"Send at most {most} rows (FM_MAX_ROWS).")

    def _check_response(self, rows: int, row_bytes: int) -> None:
        if rows * row_bytes > (most := self._settings.max_response_bytes):
            message = (
                f"The answer would be larger than {most.human_readable()} (FM_MAX_RESPONSE_BYTES). "
                f"Send at most {most // row_bytes:,} rows at a time, or ask for fewer pairs."
            )
            raise APIError(413, "too_large", message)

    def _block(self, rows: list[Any], first: int | None, only: list[str] | None) -> CSRBatch:
        loaded = self._served
        try:
            valid = loaded.schema.validate(rows, first)
            encoded, unknown = loaded.predictor.encoder.encode_rows(valid, only)
            if unknown:
                self._judge(unknown, first)
        except CellError as error:
            row = None if first is None else first + error.row
            message = f"{place(row, error.field)}: {error.problem}"
            problem = ErrorDetail(code="invalid_value", message=message, row=row, field=error.field)
            raise self._counted(APIError.of([problem])) from None
        except APIError as refusal:
            raise self._counted(refusal) from None
        if costs.scores_each_pair(loaded.predictor) and costs.pairs_in(encoded) > _MOST_PAIRS:
            message = "This model scores each pair of a row's values. Send shorter lists."
            raise APIError(413, "too_large", message)
        return encoded

    def _judge(self, unknown: list[Any], first: int | None) -> None:
        """Note unseen values and absent fields as refused, or as scored by the fallback."""
        schema = self._served.schema

        def number(cell: Any) -> int | None:
            return None if first is None else first + cell.row

        refused = [] if self._fallback else [c for c in unknown if not schema.is_open(c.field)]
        refused.sort(key=lambda cell: cell.row)
        self._refused += [
            schema.unknown_problem(number(cell), cell.field, cell.value, cell.absent)
            for cell in refused[: self._settings.max_errors - len(self._refused)]
        ]
        self._fell_back.update(schema.label(cell.field) for cell in unknown)
        room = self._settings.max_listed_unknown - len(self._unknown)
        self._unknown += [
            {"row": number(cell), "field": cell.field, "value": cell.value}
            for cell in unknown[:room]
        ]

    def _counted(self, refusal: APIError) -> APIError:
        fields = [self._served.schema.label(problem.field) for problem in refusal.problems]
        self._metrics.rejected(self._served.name, fields)
        return refusal

    def _record(self, predictions: list[float]) -> None:
        _require_finite(predictions)
        self._metrics.predicted(self._served.name, predictions)
        if self._fell_back:
            self._metrics.fell_back(self._served.name, self._fell_back)  # type: ignore[arg-type]

    def signed(self, answer: Answer) -> Answer:
        answer["model"], answer["version"] = self._served.name, self._served.version
        if self._unknown:
            answer["unknown"], answer["unknown_count"] = self._unknown, self._fell_back.total()
        return answer


def _taken(rows: list[Any], block: slice) -> list[Any]:
    """Remove a block's rows from the request. Freeing them all at its end would hold the GIL."""
    taken = rows[block]
    rows[block] = [None] * len(taken)
    return taken


def _require_finite(numbers: list[float], first_row: int = 0) -> None:
    if not math.isfinite(sum(numbers)):
        bad = (at for at, number in enumerate(numbers) if not math.isfinite(number))
        row = first_row + next(bad, 0)
        message = f"{place(row)} holds numbers too large to score."
        raise APIError.of([ErrorDetail(code="invalid_value", message=message, row=row)])
