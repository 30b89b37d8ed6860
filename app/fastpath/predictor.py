"""Answer plain /predict bodies together, without building their rows in Python.

This only ever says yes. A body that it cannot vouch for goes through its version's Pydantic schema,
which would have accepted every body that is answered here.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from pydantic_core import to_json

from app.api.schemas import PredictRequest
from app.errors import APIError
from app.monitoring.metrics import Metrics
from app.serving import costs
from app.serving.model_cache import LoadedModel, ModelCache
from app.serving.parsing import parse_request
from fm_core.errors import DataError

# What stands before the rows, which are the only list or object inside the body's own.
_before_rows = re.compile(rb"[^{\[]{0,20}\{[^{\[]{0,300}[{\[]").match
_CLOSING = {ord("{"): b"}", ord("["): b"]"}
_LONGEST_ENDING = 300
_MOST_SECONDS = 0.01  # this runs on the event loop


@lru_cache(256)
def _plain_request(envelope: bytes) -> PredictRequest | None:
    """The meaning of a body whose rows were cut out. Callers repeat theirs, so it is cached."""
    try:
        request = parse_request(PredictRequest, envelope)
    except APIError:
        return None
    return request if request.interval is None and request.rows in ([], [{}]) else None


class FastPredictor:
    def __init__(self, models: ModelCache, metrics: Metrics, max_rows: int) -> None:
        self._models, self._metrics, self._max_rows = models, metrics, max_rows

    def answer(self, bodies: Sequence[bytes]) -> list[bytes | None]:
        """Each body's response, or None."""
        answers: list[bytes | None] = [None] * len(bodies)
        groups: dict[bytes, dict[int, bytes]] = defaultdict(dict)
        for index, body in enumerate(bodies):
            if (before := _before_rows(body)) and 0 not in body:
                start = before.end()
                end = body.rfind(_CLOSING[body[start - 1]], start, body.rfind(b"}"))
                if end > 0 and len(body) - end < _LONGEST_ENDING:
                    groups[before[0] + body[end:]][index] = body[start - 1 : end + 1]
        for envelope, texts in groups.items():
            request = _plain_request(envelope)
            if request and (loaded := self._models.get_cached(request.model, request.version)):
                found = self._answer_group(loaded, list(texts.values()), request.instances is None)
                for index, answer in zip(texts, found, strict=False):
                    answers[index] = answer
        return answers

    def _answer_group(
        self, loaded: LoadedModel, texts: list[bytes], one: bool
    ) -> list[bytes | None]:
        if loaded.plain_rows is None:
            return []
        try:
            rows, row_counts = loaded.plain_rows.encode(texts)
        except DataError:
            return []
        if not 0 < max(row_counts) <= self._max_rows:
            return []
        if costs.scoring_seconds(loaded.predictor, len(rows.indices)) > _MOST_SECONDS:
            return []
        predictions = loaded.predictor.predict_encoded(rows).tolist()
        if not math.isfinite(sum(predictions)):
            return []
        self._metrics.predicted(loaded.name, predictions)
        form = b'{"prediction":%b' if one else b'{"predictions":%b'
        form += b',"model":"%b","version":%d}' % (loaded.name.encode(), loaded.version)
        answers: list[bytes | None] = []
        at = 0
        for n_rows in row_counts:
            if n_rows < 0:
                answers.append(None)
            else:
                answers.append(
                    form % to_json(predictions[at] if one else predictions[at : at + n_rows])
                )
                at += n_rows
        return answers
