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

from pydantic_core import to_json

from app.errors import APIError
from app.service import Service
from app.serving import costs
from app.serving.model_cache import LoadedModel
from app.serving.parsing import parse_request
from app.serving.schemas import PredictRequest
from fm_core.errors import DataError

_match_up_to_rows = re.compile(rb"[^{\[]{0,20}\{[^{\[]{0,300}[{\[]").match
"""Matches up to the rows' opening bracket. The rows are the only list or object in a body."""
_CLOSING_BRACKETS = {ord("{"): b"}", ord("["): b"]"}
_MAX_BYTES_AFTER_ROWS = 300
_MAX_SCORING_SECONDS = 0.01
"""Longer work is declined, because this code runs on the event loop."""


@lru_cache(256)
def _parse_envelope(envelope: bytes) -> PredictRequest | None:
    """Parse a body whose rows were cut out. Callers repeat their envelopes, so this is cached."""
    try:
        request = parse_request(PredictRequest, envelope)
    except APIError:
        return None
    return request if request.interval is None and request.rows in ([], [{}]) else None


class FastPredictor:
    def __init__(self, service: Service) -> None:
        self._models, self._metrics = service.models, service.metrics
        self._max_rows = service.settings.max_rows

    def answer(self, bodies: Sequence[bytes]) -> list[bytes | None]:
        """Return the response body for each request body, or None where it is declined.

        The rows of all bodies that have the same envelope are scored in one call.
        """
        answers: list[bytes | None] = [None] * len(bodies)
        groups: dict[bytes, dict[int, bytes]] = defaultdict(dict)
        for index, body in enumerate(bodies):
            if (before := _match_up_to_rows(body)) and 0 not in body:
                start = before.end()
                end = body.rfind(_CLOSING_BRACKETS[body[start - 1]], start, body.rfind(b"}"))
                if end > 0 and len(body) - end < _MAX_BYTES_AFTER_ROWS:
                    groups[before[0] + body[end:]][index] = body[start - 1 : end + 1]
        for envelope, texts in groups.items():
            request = _parse_envelope(envelope)
            if request and (loaded := self._models.get_cached(request.model, request.version)):
                scored = self._score(loaded, list(texts.values()), request.instances is None)
                for index, answer in zip(texts, scored, strict=False):
                    answers[index] = answer
        return answers

    def _score(self, loaded: LoadedModel, texts: list[bytes], single: bool) -> list[bytes | None]:
        """Answer each JSON text of rows. An empty list declines them all.

        `single` says that each text is one row, sent as `features`, and not a list of rows. The
        encoder gives a negative row count for a text that it declines.
        """
        if loaded.json_encoder is None:
            return []
        try:
            rows, row_counts = loaded.json_encoder.encode(texts)
        except DataError:
            return []
        seconds = costs.scoring_seconds(loaded.predictor, len(rows.indices))
        if not 0 < max(row_counts) <= self._max_rows or seconds > _MAX_SCORING_SECONDS:
            return []
        predictions = loaded.predictor.predict_encoded(rows).tolist()
        if not math.isfinite(sum(predictions)):
            return []
        self._metrics.record_predictions(loaded.name, predictions)
        template = b'{"prediction":%b' if single else b'{"predictions":%b'
        template += b',"model":"%b","version":%d}' % (loaded.name.encode(), loaded.version)
        answers: list[bytes | None] = []
        start = 0
        for n_rows in row_counts:
            if n_rows < 0:
                answers.append(None)
            else:
                value = predictions[start] if single else predictions[start : start + n_rows]
                answers.append(template % to_json(value))
                start += n_rows
        return answers
