"""Run each scoring request on the event loop or in one of three threads, according to its cost.

This is a multilevel feedback queue. A request starts in the quickest place that its size allows,
and moves to a slower queue as soon as it proves to be too long for its present one. Short requests
therefore never wait behind long ones.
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

from app.errors import overloaded
from app.monitoring.metrics import Metrics
from app.serving import costs
from app.serving.admission.loop_queue import TINY_BODY, LoopQueue
from app.serving.admission.thread_queue import ThreadQueue
from app.serving.admission.work import Result, Steps, Work
from app.serving.model_cache import ModelCache
from app.serving.parsing import SMALL_BODY, parse_request
from app.serving.schemas import PredictRequest, ScoringRequest
from app.serving.scorer import Scorer
from app.settings import Settings

RequestT = TypeVar("RequestT", bound=ScoringRequest)

_MAX_SECONDS_ON_LOOP = 0.002
_THREADS = (
    ("short-requests", 0.005, 0.4),
    ("medium-requests", 0.1, 1.0),
    ("long-requests", math.inf, 1.0),
)
"""Each thread's name, the most seconds of work that it takes, and its share of the longest wait.

The first wait is short, because a request that proves longer may still be refused after it.
"""
_LOADING_THREADS = 8


class Dispatcher:
    """Owns a worker's queues and threads, and runs requests on them.

    A method that takes ASGI's `receive` watches it, and stops the work if the caller disconnects.
    """

    try_predict: Callable[[bytes], bytes | None] | None = None
    """An optional hook that may answer a small /predict body before it is parsed."""

    def __init__(self, settings: Settings, models: ModelCache, metrics: Metrics) -> None:
        self._settings, self._models, self._metrics = settings, models, metrics
        self._loop_queues = WeakKeyDictionary[asyncio.AbstractEventLoop, LoopQueue]()
        self._thread_queues = [
            ThreadQueue(name, max_seconds, share * settings.max_wait_seconds)
            for name, max_seconds, share in _THREADS
        ]
        self._loading_threads = ThreadPoolExecutor(_LOADING_THREADS, "loading")
        self._admin_thread = ThreadPoolExecutor(1, "admin-bodies")

    def close(self) -> None:
        for queue in self._thread_queues:
            queue.close()
        self._loading_threads.shutdown()
        self._admin_thread.shutdown()

    @property
    def loop_queue(self) -> LoopQueue:
        """The running event loop's queue. A TestClient may start a new loop for each request."""
        loop = asyncio.get_running_loop()
        if (queue := self._loop_queues.get(loop)) is None:
            queue = self._loop_queues[loop] = LoopQueue(self._settings.max_wait_seconds)
        return queue

    async def parse_admin_body(self, parse: Callable[[bytes], Result], body: bytes) -> Result:
        """Call `parse` in a thread that scoring does not use, so that load cannot delay it.

        Large bodies share one thread, because each takes many times its size while it is parsed.
        """
        executor = None if len(body) <= SMALL_BODY else self._admin_thread
        return await asyncio.get_running_loop().run_in_executor(executor, parse, body)

    async def predict(self, body: bytes, receive: Receive) -> bytes:
        """Answer a /predict body. A small one starts on the event loop, and usually ends there."""
        work = Work(self._predict_steps(body), costs.request_seconds(body))
        if len(body) <= SMALL_BODY:
            await self._advance_on_loop(work, len(body))
        return work.result if work.done else await self._finish_in_threads(work, receive)

    async def run(self, steps: Steps[Result], body: bytes, receive: Receive) -> Result:
        """Run another route's steps. They cost more for each byte, so fewer start on the loop."""
        work = Work(steps, costs.request_seconds(body))
        if len(body) <= TINY_BODY:
            await self._advance_on_loop(work, len(body))
        return work.result if work.done else await self._finish_in_threads(work, receive)

    def scoring_steps(
        self, schema: type[RequestT], score: Callable[[Scorer, RequestT], Steps[bytes]], body: bytes
    ) -> Steps[bytes]:
        """Parse the body with `schema`, load the model, and call `score`, a method of `Scorer`."""
        request = parse_request(schema, body)
        scorer = yield from self.create_scorer(request)
        return (yield from score(scorer, request))

    def create_scorer(self, request: ScoringRequest) -> Steps[Scorer]:
        """Return a scorer for the requested version. Loading it is a blocking step."""
        key = request.model, request.version
        loaded = self._models.get_cached(*key) or (yield partial(self._models.load, *key))
        return Scorer(loaded, request, self._settings, self._metrics)

    def _predict_steps(self, body: bytes) -> Steps[bytes]:
        if self.try_predict and len(body) <= SMALL_BODY and (answer := self.try_predict(body)):
            return answer
        return (yield from self.scoring_steps(PredictRequest, Scorer.predict, body))

    async def _advance_on_loop(self, work: Work[Any], body_size: int) -> None:
        """Wait for a turn in the loop's queue, and take the steps that are short enough for it.

        The future is dropped at the end, because it would form a reference cycle with the
        traceback of its exception.
        """
        advanced = asyncio.get_running_loop().create_future()

        def advance() -> None:
            if advanced.cancelled():
                return
            try:
                work.advance(_MAX_SECONDS_ON_LOOP)
                advanced.set_result(None)
            except Exception as error:
                advanced.set_exception(error)

        if not self.loop_queue.submit(body_size, advance):
            raise overloaded()
        try:
            await advanced
        finally:
            advanced = None  # type: ignore[assignment]

    async def _finish_in_threads(self, work: Work[Result], receive: Receive) -> Result:
        disconnected = asyncio.ensure_future(receive())
        try:
            async with asyncio.timeout(self._settings.request_timeout):
                while not work.done:
                    await _wait_unless_disconnected(self._submit(work), disconnected)
            return work.result
        finally:
            work.cancelled = True
            disconnected.cancel()

    def _submit(self, work: Work[Any]) -> asyncio.Future[None]:
        if work.blocking_call:
            return asyncio.wrap_future(self._loading_threads.submit(work.run_blocking_call))
        queue = next(q for q in self._thread_queues if work.seconds_left <= q.max_seconds)
        return asyncio.wrap_future(queue.submit(work))


async def _wait_unless_disconnected(
    step: asyncio.Future[None], disconnected: asyncio.Future[Any]
) -> None:
    step.add_done_callback(asyncio.Future.exception)  # Nobody else reads an abandoned step's error.
    await asyncio.wait([step, disconnected], return_when=asyncio.FIRST_COMPLETED)
    if not step.done():
        raise ClientDisconnect
    try:
        step.result()
    finally:
        del step  # A reference cycle through the traceback would keep a large body alive.
