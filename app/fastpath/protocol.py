"""Answer small /predict requests in uvicorn's HTTP protocol, below ASGI.

For one row, an ASGI task costs several times more than scoring. So a whole request is held while
the event loop reads the others that have already arrived, and they are scored together. There is
no batching delay. Any request that is not answered here is passed to uvicorn byte for byte.
"""

import logging
from functools import cache, lru_cache, partial
from time import monotonic, perf_counter
from typing import Any

from app.api.middleware import NO_SNIFF_HEADER, RequestIds
from app.connections.protocol import GuardedProtocol
from app.fastpath.heads import MAX_HEAD_BYTES, match_head
from app.fastpath.middleware import FastPathMiddleware
from app.logs import describe_exception, log_event
from app.serving.admission.loop_queue import TINY_BODY
from app.serving.parsing import SMALL_BODY

PendingRequest = tuple["FastPathProtocol", bytes, bytes, bytes | None]
"""A connection, the bytes that it sent, the body within them, and the caller's request id."""

_BATCH_SECONDS, _MAX_BATCH_BYTES = 0.002, 512 << 10
"""A batch is sized to take this long. Longer ones would keep the event loop from other requests."""
_COLLECTING_SECONDS = 0.0003
_MAX_AWAITED_BYTES = 8 << 20
"""Past this total, unfinished requests go to uvicorn, where they count against a memory budget."""


class RequestBatcher:
    """Collects the requests that are waiting, from all of an event loop's connections.

    `awaited_bytes` is the full size of all the requests that have only partly arrived.
    """

    def __init__(self, fast_path: FastPathMiddleware) -> None:
        self._fast_path, self._service = fast_path, fast_path.service
        self._request_ids = RequestIds()
        self._pending: list[PendingRequest] = []
        self._batch_bytes: float = _MAX_BATCH_BYTES
        self.max_body_bytes = min(SMALL_BODY, self._service.settings.max_body_bytes)
        self.accepts_key, self.awaited_bytes = lru_cache(64)(fast_path.accepts_key), 0

    def add(self, request: PendingRequest) -> None:
        if not self._pending:
            request[0].loop.call_soon(self._collect, perf_counter(), 1)
        self._pending.append(request)

    def _collect(self, started: float, n_seen: int) -> None:
        """Under load, let the loop look at its sockets again. A larger batch costs less a row."""
        if len(self._pending) > n_seen and perf_counter() - started < _COLLECTING_SECONDS:
            self._pending[0][0].loop.call_soon(self._collect, started, len(self._pending))
        else:
            self._submit(started)

    def _submit(self, started: float) -> None:
        """Queue the tiny bodies as one batch, and the others in batches of limited size.

        If the queue is full, the requests go to uvicorn, and the app refuses them as usual.
        """
        pending, self._pending = self._pending, []
        tiny = [request for request in pending if len(request[2]) <= TINY_BODY]
        batches, size = [tiny] if tiny else [], self._batch_bytes
        for request in pending if len(tiny) < len(pending) else ():
            if len(request[2]) > TINY_BODY:
                if size >= self._batch_bytes:
                    batches.append([])
                    size = 0
                batches[-1].append(request)
                size += len(request[2])
        queue, is_open = self._service.dispatcher.loop_queue, not self._fast_path.is_customized()
        for batch in batches:
            answer = partial(self._answer, batch, started)
            if not (is_open and queue.submit(len(batch[0][2]), answer)):
                for connection, data, *_ in batch:
                    if connection.pending is data:
                        connection.pass_to_uvicorn()

    def _answer(self, batch: list[PendingRequest], started: float) -> None:
        """Answer the requests whose connections still wait, and pass declined ones to uvicorn."""
        batch = [request for request in batch if request[0].pending is request[1]]
        if not batch:
            return
        bodies, began = [request[2] for request in batch], perf_counter()
        try:
            answers = self._fast_path.predictor.answer(bodies)
        except Exception as error:
            log_event("fault", logging.ERROR, **describe_exception(error))
            answers = [None] * len(batch)
        if len(bodies[0]) > TINY_BODY:
            bytes_per_second = sum(map(len, bodies)) / (perf_counter() - began)
            self._batch_bytes = min(bytes_per_second * _BATCH_SECONDS, _MAX_BATCH_BYTES)
        server_headers = batch[0][0].server_state.default_headers
        template = (
            b"HTTP/1.1 200 OK\r\n%bcontent-length: %%d\r\ncontent-type: application/json\r\n"
            b"x-request-id: %%b\r\n%b: %b\r\n\r\n%%b"
        ) % (b"".join(b"%b: %b\r\n" % header for header in server_headers), *NO_SNIFF_HEADER)
        seconds, record = perf_counter() - started, self._service.metrics.record_request
        for (connection, _, _, given_id), answer in zip(batch, answers, strict=True):
            if answer is None:
                connection.pass_to_uvicorn()
            else:
                request_id = given_id or self._request_ids.assign(None).encode()
                connection.respond(template % (len(answer), request_id, answer))
                record(("POST", "/predict", 200, seconds, request_id.decode()))


_shared_batcher = cache(RequestBatcher)


class FastPathProtocol(GuardedProtocol):
    """One connection. While it is idle, it gives plain /predict requests to the `RequestBatcher`.

    `pending` holds the bytes of the request that the batcher has taken and not yet answered. Many
    clients send a body after its head, so the start of a request may wait here for the rest. It
    waits only until the watchdog's next check, and the ordinary time limits then take over.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._batcher = _shared_batcher(self.app.runtime.fast_path)
        self._was_active, self.pending = False, b""
        self._unfinished = b""
        self._expected: tuple[int, int, bytes | None] = 0, 0, None

    def connection_lost(self, exc: Exception | None) -> None:
        self.pending = b""
        self._take_unfinished()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        batcher = self._batcher
        if self._unfinished:
            data = self._take_unfinished() + data
            start, end, request_id = self._expected
        else:
            if self.pending:
                self.pass_to_uvicorn()
            is_idle = not self.in_request and (self.cycle is None or self.cycle.response_complete)
            head = is_idle and not self.flow.write_paused and match_head(data, 0, MAX_HEAD_BYTES)
            if not head:
                return super().data_received(data)
            length, request_id, key = head.groups()
            start = head.end()
            end = start + int(length)
            if end - start > batcher.max_body_bytes or not batcher.accepts_key(key):
                return super().data_received(data)
        if len(data) == end:
            self.pending, self._was_active = data, True
            batcher.add((self, data, data[start:], request_id))
        elif len(data) < end and batcher.awaited_bytes + end <= _MAX_AWAITED_BYTES:
            self._unfinished, self._expected = data, (start, end, request_id)
            self.waiting_since = monotonic()
            batcher.awaited_bytes += end
        else:
            super().data_received(data)
        return None

    def _take_unfinished(self) -> bytes:
        data, self._unfinished = self._unfinished, b""
        if data:
            self._batcher.awaited_bytes -= self._expected[1]
        return data

    def pass_to_uvicorn(self) -> None:
        """Let uvicorn handle the pending or unfinished request as if it had just arrived."""
        data, self.pending = self.pending or self._take_unfinished(), b""
        if data and not self.transport.is_closing():
            super().data_received(data)

    def respond(self, response: bytes) -> None:
        self.pending = b""
        if not self.transport.is_closing():
            self.transport.write(response)

    @property
    def waits_for_client(self) -> bool:
        """A request since the last check counts as activity. A flag costs less than the clock."""
        return not (self.pending or self._was_active) and super().waits_for_client

    def check_timeouts(self, now: float) -> None:
        if self._unfinished:
            self.pass_to_uvicorn()
        super().check_timeouts(now)
        self._was_active = False

    def shutdown(self) -> None:
        self.pass_to_uvicorn()
        super().shutdown()
