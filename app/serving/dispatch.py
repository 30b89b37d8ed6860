"""Decide where each scoring request runs: on the event loop, or in a thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pydantic_core import to_json

from app.bodies import SMALL_BODY, parse_request
from app.monitoring.metrics import Metrics
from app.schemas import PredictRequest, Scoring
from app.serving.models import Models
from app.serving.scoring import BLOCK, Answer, Scorer
from app.serving.shortcut import Shortcut
from app.settings import Settings

Result = TypeVar("Result")
Request = TypeVar("Request", bound=Scoring)


class Dispatcher:
    def __init__(self, settings: Settings, models: Models, metrics: Metrics) -> None:
        self.settings, self.models, self.metrics = settings, models, metrics
        self.shortcut = Shortcut(models, metrics, settings.max_rows)
        # Few threads, because each large body takes many times its size while it is parsed.
        self._large = ThreadPoolExecutor(2, "large-requests")

    def close(self) -> None:
        self._large.shutdown()

    async def off_loop(self, size: int, work: Callable[..., Result], *arguments: Any) -> Result:
        """Do the work for a body of that size in a thread. Small ones never wait behind large."""
        executor = self._large if size > SMALL_BODY else None
        return await asyncio.get_running_loop().run_in_executor(executor, work, *arguments)

    def answer(
        self, schema: type[Request], score: Callable[[Scorer, Request], Answer], body: bytes
    ) -> bytes:
        request = parse_request(schema, body)
        served = self.models.get(request.model, request.version)
        return to_json(score(Scorer(served, request, self.settings, self.metrics), request))

    def _predict_at_once(self, body: bytes) -> bytes | None:
        """The answer, unless it would keep the event loop waiting."""
        if len(body) > SMALL_BODY:
            return None
        if answer := self.shortcut.answer([body])[0]:
            return answer
        request = parse_request(PredictRequest, body)
        served = self.models.at_hand(request.model, request.version)
        if served is None or (request.instances and len(request.instances) > BLOCK):
            return None
        return to_json(Scorer(served, request, self.settings, self.metrics).predict(request))

    async def predict(self, body: bytes) -> bytes:
        return self._predict_at_once(body) or await self.off_loop(
            len(body), self.answer, PredictRequest, Scorer.predict, body
        )
