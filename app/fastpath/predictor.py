"""Score plain /predict bodies straight from their bytes, without building rows in Python.

A body is split into its rows and its envelope, which is everything else. The rows go to the
engine's JSON encoder. This module never reports an error: it declines any body that is not plainly
valid, and the version's Pydantic schema then judges it.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from time import thread_time

import numpy as np
from pydantic_core import to_json

from app.errors import APIError
from app.service import Service
from app.serving import costs
from app.serving.model_cache import LoadedModel
from app.serving.parsing import parse_request
from app.serving.schemas import PredictRequest
from fm_core.encoding.rows.json_texts import EncodedTexts
from fm_core.errors import DataError

Envelope = tuple[bytes, bytes]
"""A body up to its rows' opening bracket, and from their closing bracket on."""

_match_up_to_rows = re.compile(rb"[^{\[]{0,20}\{[^{\[]{0,300}[{\[]").match
"""Matches up to the rows' opening bracket. The rows are the only list or object in a body."""
_CLOSING_BRACKETS = {ord("{"): b"}", ord("["): b"]"}
_MAX_BYTES_AFTER_ROWS = 300
_MAX_SECONDS, _MAX_SCORED_PAIRS = 0.01, 1_000_000
"""Longer work is declined, because this code runs on the event loop."""


def _envelope_of(body: bytes) -> Envelope | None:
    if not (before := _match_up_to_rows(body)):
        return None
    start = before.end()
    end = body.rfind(_CLOSING_BRACKETS[body[start - 1]], start, body.rfind(b"}"))
    return (before[0], body[end:]) if end > 0 and len(body) - end < _MAX_BYTES_AFTER_ROWS else None


def _cut_rows(envelope: Envelope, bodies: Sequence[bytes]) -> list[bytes]:
    """Return the rows, with their brackets, of each body that has this envelope."""
    before, after = envelope
    rows = slice(len(before) - 1, 1 - len(after))
    return [body[rows] for body in bodies if body.startswith(before) and body.endswith(after)]


@lru_cache(256)
def _parse_envelope(before: bytes, after: bytes) -> PredictRequest | None:
    """Parse a body whose rows were cut out. Callers repeat their envelopes, so this is cached."""
    if b"{" in after or b"[" in after:  # A repeated key could put other rows in their place.
        return None
    try:
        request = parse_request(PredictRequest, before + after)
    except APIError:
        return None
    return request if request.interval is None and request.rows in ([], [{}]) else None


class FastPredictor:
    def __init__(self, service: Service) -> None:
        self._models, self._metrics = service.models, service.metrics
        self._max_rows = service.settings.max_rows

    def answer(self, bodies: Sequence[bytes]) -> Sequence[bytes | None]:
        """Return the response body for each request body, or None where it is declined.

        The rows of all bodies that have the same envelope are scored in one call.
        """
        if envelope := _envelope_of(bodies[0]):
            texts = _cut_rows(envelope, bodies)
            if len(texts) == len(bodies):
                return self._answer_group(envelope, texts)
        groups: dict[Envelope, list[int]] = defaultdict(list)
        for index, body in enumerate(bodies):
            if envelope := _envelope_of(body):
                groups[envelope].append(index)
        answers: list[bytes | None] = [None] * len(bodies)
        for envelope, indices in groups.items():
            scored = self._answer_group(envelope, _cut_rows(envelope, [bodies[i] for i in indices]))
            for index, answer in zip(indices, scored, strict=True):
                answers[index] = answer
        return answers

    def _answer_group(self, envelope: Envelope, texts: list[bytes]) -> Sequence[bytes | None]:
        """Score the texts together. If one spoils that, try each alone while there is time."""
        request = _parse_envelope(*envelope)
        if not request or not (loaded := self._models.get_cached(request.model, request.version)):
            return [None] * len(texts)
        if scored := self._score(loaded, request, texts):
            return scored
        answers: list[bytes | None] = []
        deadline = thread_time() + _MAX_SECONDS
        for text in texts:
            has_time = len(texts) > 1 and thread_time() < deadline
            answers += (has_time and self._score(loaded, request, [text])) or [None]
        return answers

    def _score(
        self, loaded: LoadedModel, request: PredictRequest, texts: list[bytes]
    ) -> Sequence[bytes | None]:
        """Answer each JSON text of rows. An empty list declines them all."""
        if loaded.json_encoder is None:
            return []
        try:
            encoded = loaded.json_encoder.read(texts, request.unknown == "fallback")
        except DataError:
            return []
        predictor, rows = loaded.predictor, encoded.rows
        if max(encoded.unseen_counts) < 0:
            return [None] * len(texts)
        if (
            max(encoded.row_counts) > self._max_rows
            or costs.scoring_seconds(predictor, len(rows.indices)) > _MAX_SECONDS
            or costs.scored_pairs(predictor, rows) > _MAX_SCORED_PAIRS
        ):
            return []
        predictions = (scores := predictor.predict_encoded(rows)).tolist()
        if not math.isfinite(sum(predictions)):
            return []
        self._record(loaded, encoded, scores)
        return _write_answers(loaded, encoded, predictions, request.instances is None)

    def _record(self, loaded: LoadedModel, encoded: EncodedTexts, predictions: np.ndarray) -> None:
        """Count the texts that are answered. The ordinary route will count the declined ones."""
        if min(encoded.unseen_counts) < 0:
            is_answered = np.greater_equal(encoded.unseen_counts, 0)
            predictions = predictions[is_answered.repeat(encoded.row_counts)]
        self._metrics.record_predictions(loaded.name, predictions)
        if encoded.unseen_by_field:
            self._metrics.record_fallbacks(loaded.name, encoded.unseen_by_field)


def _write_answers(
    loaded: LoadedModel, encoded: EncodedTexts, predictions: list[float], single: bool
) -> list[bytes | None]:
    """Write each text's answer. `single` says that it is one row, and not a list of rows."""
    if single and len(predictions) == len(encoded.row_counts):
        values = to_json(predictions)[1:-1].split(b",")
    else:
        spans = pairwise(accumulate(encoded.row_counts, initial=0))
        values = [to_json(predictions[start:end])[1:-1] for start, end in spans]
    template = b'{"prediction":%b' if single else b'{"predictions":[%b]'
    template += b',"model":"%b","version":%d' % (loaded.name.encode(), loaded.version)
    plain, with_unseen = template + b"}", template + b',"unknown":[%b],"unknown_count":%d}'
    return [
        plain % value if not count else with_unseen % (value, unseen, count) if count > 0 else None
        for value, unseen, count in zip(values, encoded.unseen, encoded.unseen_counts, strict=True)
    ]
