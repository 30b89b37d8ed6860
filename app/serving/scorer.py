"""Predict, explain and rank for one request, applying the API's rules for unseen values."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import to_json

from app.errors import APIError, ErrorDetail
from app.monitoring.metrics import Metrics
from app.serving import costs
from app.serving.admission.work import FIRST_BLOCK_ROWS, Steps, in_blocks
from app.serving.model_cache import LoadedModel
from app.serving.row_schema import describe_location
from app.serving.schemas import ExplainRequest, PredictRequest, RankRequest, ScoringRequest
from app.settings import Settings
from fm_core.data.csr import CSRBatch, stack_rows
from fm_core.encoding.parsing.cells import CellError

JSONObject = dict[str, Any]

_MAX_BLOCK_ROWS = 256
_MAX_EXPLAINED_PAIRS = 4_000_000
"""The most pairs of fields that /explain holds in memory at once."""
_MAX_SCORED_PAIRS = 16_000_000
"""The most pairs of features in one block, for a model that scores each pair."""
_LEAVE_THE_LOOP = 0.003
"""Yielding this many seconds moves the work from the event loop to a thread."""


class Scorer:
    """Answers one request with one version.

    `predict`, `explain` and `rank` are `Steps` generators that return the response's JSON. They
    validate, encode and score a block of rows at a time, and can be stopped between blocks.
    """

    def __init__(
        self, loaded: LoadedModel, request: ScoringRequest, settings: Settings, metrics: Metrics
    ) -> None:
        self.loaded, self._settings, self._metrics = loaded, settings, metrics
        self._fallback = request.unknown == "fallback"
        self._unknown: list[JSONObject] = []
        self._fallback_counts = Counter[str]()
        self._errors: list[ErrorDetail] = []

    def predict(self, request: PredictRequest) -> Steps[bytes]:
        """Answer /predict."""
        rows, level = request.rows, request.interval
        get_rows = partial(_pop_block, rows)
        predictions, intervals = yield from self.predict_rows(len(rows), get_rows, level)
        single, answer = request.instances is None, JSONObject()
        answer |= {"prediction": predictions[0]} if single else {"predictions": predictions}
        if level is not None:
            answer |= {"interval": intervals[0]} if single else {"intervals": intervals}
        return to_json(self.with_metadata(answer))

    def predict_rows(
        self, n_rows: int, get_rows: Callable[[slice], list[Any]], level: float | None = None
    ) -> Steps[tuple[list[float], list[list[float]]]]:
        """Return each row's prediction, and its interval if there is a `level`.

        Intervals never run on the event loop, as the first one is slow.
        """
        predictor = self.loaded.predictor
        if level is not None or costs.has_slow_rows(predictor):
            yield _LEAVE_THE_LOOP
        predictions: list[float] = []
        intervals: list[list[float]] = []

        def score(block: slice) -> None:
            rows = self._encode_block(get_rows(block), block.start, None)
            predictions.extend(predictor.predict_encoded(rows).tolist())
            if level is not None:
                intervals.extend(predictor.interval_encoded(rows, level).tolist())

        yield from self._in_blocks(n_rows, score)
        _require_finite([low + high for low, high in intervals])
        self._record(predictions)
        return predictions, intervals

    def explain(self, request: ExplainRequest) -> Steps[bytes]:
        """Answer /explain. Each block becomes JSON at once, which is far smaller than dicts."""
        predictor, names, rows = self.loaded.predictor, self.loaded.schema.names, request.rows
        self._check_row_count(len(rows))
        self._check_response_size(len(rows), costs.explanation_bytes(names, request.pairs))
        predictions: list[float] = []
        pieces: list[bytes] = []
        yield from self._leave_the_loop_if_slow("explain")
        yield costs.explaining_seconds(predictor, min(len(rows), FIRST_BLOCK_ROWS))

        def explain(block: slice) -> None:
            encoded = self._encode_block(_pop_block(rows, block), block.start, None)
            with np.errstate(all="ignore"):
                explained = predictor.explain_encoded(encoded, request.pairs) if rows else []
            _require_finite([row["score"] for row in explained], block.start)
            predictions.extend(row["prediction"] for row in explained)
            pieces.append(b"," * bool(pieces) + to_json(explained)[1:-1])

        max_block_rows = max(1, min(_MAX_BLOCK_ROWS, _MAX_EXPLAINED_PAIRS // len(names) ** 2))
        yield from self._in_blocks(len(rows), explain, max_block_rows)
        self._record(predictions)
        if rows:
            self.loaded.warm_routes.add("explain")
        metadata = b"," + to_json(self.with_metadata({}))[1:]
        if request.instances is None:
            return pieces[0][:-1] + metadata
        return b"".join([b'{"explanations":[', *pieces, b"]", metadata])

    def rank(self, request: RankRequest) -> Steps[bytes]:
        """Answer /rank. The context is encoded once, apart from the fields that vary."""
        predictor, candidates, own = self.loaded.predictor, request.candidates, None
        self._check_row_count(len(candidates or ()))
        route = "rank the catalogue" if candidates is None else "rank"
        yield from self._leave_the_loop_if_slow(route)
        fields = predictor.ranker.split_fields(request.context, candidates)
        shared = self._encode_block([fields.context], None, fields.context_fields)
        self._raise_errors(math.inf)
        if candidates is not None:
            defaults, only = fields.item_defaults, fields.item_fields
            own = yield from self._encode_candidates(candidates, defaults, only)
        top = min(request.top, self._settings.max_rows)
        yield costs.ranking_seconds(predictor, own, top)
        results = predictor.rank_encoded(shared, own, top, request.exclude)
        self._record([result["prediction"] for result in results])
        self.loaded.warm_routes.add(route)
        return to_json(self.with_metadata({"results": results}))

    def _leave_the_loop_if_slow(self, route: str) -> Steps[None]:
        """A route's first request to a version may build tables and load kernels."""
        if route not in self.loaded.warm_routes or costs.has_slow_rows(self.loaded.predictor):
            yield _LEAVE_THE_LOOP

    def _encode_candidates(
        self, rows: list[Any], defaults: JSONObject, only: list[str]
    ) -> Steps[CSRBatch]:
        """Encode the fields `only` of each candidate, taking absent ones from `defaults`.

        The total size is limited, because a long list in `defaults` is repeated for every row.
        """
        parts: list[CSRBatch] = []
        entries = 0

        def encode(block: slice) -> None:
            nonlocal entries
            taken = _pop_block(rows, block)
            if defaults:
                taken = [defaults | row if isinstance(row, dict) else row for row in taken]
            parts.append(self._encode_block(taken, block.start, only))
            entries += len(parts[-1].indices)
            if entries > self._settings.max_body_bytes:
                message = "The candidates repeat too much of the context. Send fewer at a time."
                raise APIError(413, "too_large", message)

        yield from self._in_blocks(len(rows), encode)
        return stack_rows(parts)

    def _in_blocks(
        self, n_rows: int, handle: Callable[[slice], None], max_block_rows: int = _MAX_BLOCK_ROWS
    ) -> Steps[None]:
        self._check_row_count(n_rows)

        def handle_and_check(block: slice) -> None:
            handle(block)
            self._raise_errors(math.inf if block.stop == n_rows else block.stop)

        time_limit = self._settings.request_timeout
        yield from in_blocks(n_rows, handle_and_check, max_block_rows, time_limit)

    def _raise_errors(self, rows_seen: float) -> None:
        """Raise the collected errors, once a fixed span of rows after the first has been seen.

        Block sizes depend on timing. The fixed span gives the same request the same error.
        """
        if not self._errors:
            return
        end = (self._errors[0].row or 0) + _MAX_BLOCK_ROWS
        if rows_seen >= end or len(self._errors) >= self._settings.max_errors:
            listed = [detail for detail in self._errors if (detail.row or 0) < end]
            raise self._record_rejected(APIError.from_details(listed))

    def _check_row_count(self, n_rows: int) -> None:
        if n_rows > (limit := self._settings.max_rows):
            raise APIError(413, "too_many_rows", f"Send at most {limit} rows (FM_MAX_ROWS).")

    def _check_response_size(self, rows: int, row_bytes: int) -> None:
        if rows * row_bytes > (limit := self._settings.max_response_bytes):
            size = limit.human_readable()
            message = (
                f"The answer would be larger than {size} (FM_MAX_RESPONSE_BYTES). "
                f"Send at most {limit // row_bytes:,} rows at a time, or ask for fewer pairs."
            )
            raise APIError(413, "too_large", message)

    def _encode_block(self, rows: list[Any], first: int | None, only: list[str] | None) -> CSRBatch:
        """Validate and encode rows. `first` is the first one's number, or None for a context."""
        try:
            valid = self.loaded.schema.validate(rows, first)
            encoded, unknown = self.loaded.predictor.encoder.encode_rows(valid, only)
            if unknown:
                self._handle_unknown(unknown, first)
        except CellError as error:
            row = None if first is None else first + error.row
            message = f"{describe_location(row, error.field)}: {error.problem}"
            detail = ErrorDetail(code="invalid_value", message=message, row=row, field=error.field)
            raise self._record_rejected(APIError.from_details([detail])) from None
        except APIError as error:
            raise self._record_rejected(error) from None
        if costs.scored_pairs(self.loaded.predictor, encoded) > _MAX_SCORED_PAIRS:
            message = "This model scores each pair of a row's values. Send shorter lists."
            raise APIError(413, "too_large", message)
        return encoded

    def _handle_unknown(self, unknown: list[Any], first: int | None) -> None:
        """Collect unseen values and absent fields, as errors or as cells scored by a fallback."""
        schema = self.loaded.schema

        def number(cell: Any) -> int | None:
            return None if first is None else first + cell.row

        refused = [] if self._fallback else [c for c in unknown if not schema.is_open(c.field)]
        refused.sort(key=lambda cell: cell.row)
        for cell in refused[: self._settings.max_errors - len(self._errors)]:
            detail = schema.unknown_detail(number(cell), cell.field, cell.value, cell.absent)
            self._errors.append(detail)
        self._fallback_counts.update(schema.metric_label(cell.field) for cell in unknown)
        for cell in unknown[: self._settings.max_listed_unknown - len(self._unknown)]:
            self._unknown.append({"row": number(cell), "field": cell.field, "value": cell.value})

    def _record_rejected(self, error: APIError) -> APIError:
        fields = [self.loaded.schema.metric_label(detail.field) for detail in error.details]
        self._metrics.record_rejected(self.loaded.name, fields)
        return error

    def _record(self, predictions: list[float]) -> None:
        _require_finite(predictions)
        self._metrics.record_predictions(self.loaded.name, predictions)
        if self._fallback_counts:
            self._metrics.record_fallbacks(self.loaded.name, self._fallback_counts)

    def with_metadata(self, answer: JSONObject) -> JSONObject:
        """Add the model, the version and any cells that a fallback scored."""
        answer["model"], answer["version"] = self.loaded.name, self.loaded.version
        if self._unknown:
            answer |= {"unknown": self._unknown, "unknown_count": self._fallback_counts.total()}
        return answer


def _pop_block(rows: list[Any], block: slice) -> list[Any]:
    """Take a block's rows out of the request. Freeing all rows at the end would hold the GIL."""
    taken = rows[block]
    rows[block] = [None] * len(taken)
    return taken


def _require_finite(numbers: list[float], first_row: int = 0) -> None:
    if not math.isfinite(sum(numbers)):
        bad = (index for index, number in enumerate(numbers) if not math.isfinite(number))
        row = first_row + next(bad, 0)
        message = f"{describe_location(row)} holds numbers too large to score."
        raise APIError.from_details([ErrorDetail(code="invalid_value", message=message, row=row)])
