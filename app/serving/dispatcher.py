"""Run each scoring request where its cost says: on the event loop, or in one of three threads.

Short work therefore never waits behind long work. A request moves on to a slower queue as soon as
it proves to be longer than its present one takes.
"""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from app.api.schemas import PredictRequest, ScoringRequest
from app.errors import APIError
from app.fastpath.predictor import FastPredictor
from app.monitoring.metrics import Metrics
from app.serving.admission import overloaded
from app.serving.admission.loop_queue import LoopQueue
from app.serving.admission.thread_queue import ThreadQueue
from app.serving.admission.work import Steps, Work
from app.serving.model_cache import ModelCache
from app.serving.parsing import SMALL_BODY, parse_request
from app.serving.scorer import Scorer
from app.settings import Settings

Result = TypeVar("Result")
Request = TypeVar("Request", bound=ScoringRequest)

# The most seconds of work that each place takes.
_LOOP_CEILING = 0.002
# Each thread's name, ceiling and share of the longest wait. A request that turns out to be longer
# may be refused after its wait for the first thread, so that wait is short.
_THREADS = (
    ("short-requests", 0.005, 0.4),
    ("medium-requests", 0.1, 1.0),
    ("long-requests", math.inf, 1.0),
)
# A first guess at a request's cost, until some of its rows have been timed.
_SECONDS_PER_REQUEST, _SECONDS_PER_BYTE = 3e-4, 3e-8
_LOADING_THREADS = 8


def timed_out(settings: Settings) -> APIError:
    message = f"The request took over {settings.request_timeout:g} s (FM_REQUEST_TIMEOUT)."
    refusal = APIError(503, "timeout", message)
    refusal.headers = overloaded().headers
    return refusal


class Dispatcher:
    def __init__(self, settings: Settings, models: ModelCache, metrics: Metrics) -> None:
        self._settings, self._models, self._metrics = settings, models, metrics
        self.fast_predictor = FastPredictor(models, metrics, settings.max_rows)
        self._loop_queues = WeakKeyDictionary[asyncio.AbstractEventLoop, LoopQueue]()
        self._thread_queues = [
            ThreadQueue(name, ceiling, share * settings.max_wait_seconds)
            for name, ceiling, share in _THREADS
        ]
        self._loading = ThreadPoolExecutor(_LOADING_THREADS, "loading")
        # One thread, because a large body takes many times its size while it is parsed.
        self._admin_bodies = ThreadPoolExecutor(1, "admin-bodies")

    def close(self) -> None:
        for queue in self._thread_queues:
            queue.close()
        self._loading.shutdown()
        self._admin_bodies.shutdown()

    @property
    def loop_queue(self) -> LoopQueue:
        loop = asyncio.get_running_loop()  # a TestClient may start a loop for each request
        if (queue := self._loop_queues.get(loop)) is None:
            queue = self._loop_queues[loop] = LoopQueue(self._settings.max_wait_seconds)
        return queue

    async def off_loop(self, size: int, work: Callable[..., Result], *arguments: Any) -> Result:
        """Do an admin route's work for a body of that size. Scoring load does not hold it up."""
        if size <= SMALL_BODY:
            return await asyncio.to_thread(work, *arguments)
        return await asyncio.wrap_future(self._admin_bodies.submit(work, *arguments))

    async def predict(self, body: bytes, receive: Receive) -> bytes:
        """`receive` has given the whole body. It is watched for the caller's leaving."""
        work = _work_for(body, self._predict_steps(body))
        if len(body) <= SMALL_BODY:
            await self._advance_on_loop(work, len(body))
        return work.result if work.done else await self._finish(work, receive)

    async def run(self, body: bytes, steps: Steps[Result], receive: Receive) -> Result:
        """For routes whose first step may be slow, such as building a model's explainer."""
        return await self._finish(_work_for(body, steps), receive)

    def steps(
        self, schema: type[Request], score: Callable[[Scorer, Request], Steps[bytes]], body: bytes
    ) -> Steps[bytes]:
        request = parse_request(schema, body)
        scorer = yield from self.scorer(request)
        return (yield from score(scorer, request))

    def scorer(self, request: ScoringRequest) -> Steps[Scorer]:
        choice = request.model, request.version
        loaded = self._models.get_cached(*choice) or (yield partial(self._models.get, *choice))
        return Scorer(loaded, request, self._settings, self._metrics)

    def _predict_steps(self, body: bytes) -> Steps[bytes]:
        if len(body) <= SMALL_BODY and (answer := self.fast_predictor.answer([body])[0]):
            return answer
        return (yield from self.steps(PredictRequest, Scorer.predict, body))

    async def _advance_on_loop(self, work: Work[Any], size: int) -> None:
        advanced = asyncio.get_running_loop().create_future()

        def advance() -> None:
            if advanced.cancelled():
                return
            try:
                work.advance(_LOOP_CEILING)
                advanced.set_result(None)
            except Exception as error:
                advanced.set_exception(error)

        if not self.loop_queue.submit(size, advance):
            raise overloaded()
        try:
            await advanced
        finally:
            advanced = None  # type: ignore[assignment]  # an error's traceback would form a cycle

    async def _finish(self, work: Work[Result], receive: Receive) -> Result:
        caller_left = asyncio.ensure_future(receive())
        try:
            async with asyncio.timeout(self._settings.request_timeout):
                while not work.done:
                    await _unless(caller_left, self._submit(work))
            return work.result
        except TimeoutError:
            raise timed_out(self._settings) from None
        finally:
            work.abandoned = True
            caller_left.cancel()

    def _submit(self, work: Work[Any]) -> asyncio.Future[None]:
        if work.blocked_on:
            return asyncio.wrap_future(self._loading.submit(work.unblock))
        queue = next(queue for queue in self._thread_queues if work.seconds_left <= queue.ceiling)
        return asyncio.wrap_future(queue.submit(work))


def _work_for(body: bytes, steps: Steps[Result]) -> Work[Result]:
    return Work(steps, _SECONDS_PER_REQUEST + _SECONDS_PER_BYTE * len(body))


async def _unless(caller_left: asyncio.Future[Any], step: asyncio.Future[None]) -> None:
    step.add_done_callback(asyncio.Future.exception)  # nobody else reads an abandoned step's error
    await asyncio.wait([step, caller_left], return_when=asyncio.FIRST_COMPLETED)
    if not step.done():
        raise ClientDisconnect
    try:
        step.result()
    finally:
        del step  # an error's traceback would form a cycle, which keeps a large body alive
