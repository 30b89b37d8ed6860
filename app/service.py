"""The parts of one worker, joined together."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pydantic_core import to_json

from app.access import Access, admin_key
from app.bodies import SMALL_BODY, parse_request
from app.jobs.folders import JobFolders
from app.jobs.queue import JobQueue
from app.jobs.runner import Runner
from app.jobs.store import JobStore
from app.monitoring.logs import Chore, log_requests
from app.monitoring.metrics import Metrics
from app.schemas import PredictRequest, Scoring
from app.serving.models import Models, Served
from app.serving.scoring import BLOCK, Answer, Scorer
from app.serving.shortcut import Shortcut
from app.settings import Settings
from fm_core.storage.registry import Registry

Result = TypeVar("Result")
Request = TypeVar("Request", bound=Scoring)

TICK = 0.2  # seconds between the background chores
_TALLY_BATCH = 250  # requests; counting and logging many more at once would delay the next ones


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.access = Access(settings)
        admin_key(settings)  # so that it exists from the first start
        self.registry = Registry(settings.home)
        self.models = Models(self.registry, settings)
        self.metrics = Metrics(settings.home)
        self.shortcut = Shortcut(self.models, self.metrics, settings.max_rows)
        self.folders, self.jobs = JobFolders(settings.home), JobStore(settings)
        shared = settings, self.jobs, self.folders, self.registry
        self._runner = Runner(*shared, self.models, self.metrics)
        self.queue = JobQueue(*shared, self._runner)
        # Few threads, because each large body takes many times its size while it is parsed.
        self._large = ThreadPoolExecutor(2, "large-requests")
        self._closing = threading.Event()
        self._tally_wait = TICK
        self._threads = [
            self._repeat(self.models.follow),
            self._repeat(self.flush),
            self._repeat(self._tally, lambda: self._tally_wait),
        ]

    def close(self) -> None:
        self._closing.set()
        self._runner.stop()
        for thread in self._threads:
            thread.join()
        self._large.shutdown()
        Chore(self.flush).attempt()

    def flush(self) -> None:
        self._tally()
        self.metrics.save()

    def _tally(self) -> None:
        requests = self.metrics.tally()
        if self.settings.access_log:
            log_requests(requests)
        wait = self._tally_wait * _TALLY_BATCH / max(len(requests), 1)
        self._tally_wait = min(wait, 2 * self._tally_wait, TICK)

    def _repeat(
        self, work: Callable[[], None], seconds: Callable[[], float] = lambda: TICK
    ) -> threading.Thread:
        def loop() -> None:
            chore = Chore(work)
            while not self._closing.wait(seconds()):
                chore.attempt()

        thread = threading.Thread(target=loop, name=work.__name__, daemon=True)
        thread.start()
        return thread

    async def off_loop(self, size: int, work: Callable[..., Result], *arguments: Any) -> Result:
        """Do the work for a body of that size in a thread. Small ones never wait behind large."""
        executor = self._large if size > SMALL_BODY else None
        return await asyncio.get_running_loop().run_in_executor(executor, work, *arguments)

    def served(self, name: str | None, version: int | None) -> Served:
        return self.models.at_hand(name, version) or self.models.get(name, version)

    def answer(
        self, schema: type[Request], score: Callable[[Scorer, Request], Answer], body: bytes
    ) -> bytes:
        request = parse_request(schema, body)
        served = self.served(request.model, request.version)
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
