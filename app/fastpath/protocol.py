"""Answer small /predict requests in uvicorn's HTTP protocol, below ASGI.

For one row, an ASGI task costs several times more than scoring. So a request that arrives whole in
one read is held until the end of the event loop's iteration, and is scored together with the others
from that iteration. There is no batching delay. Any request that is not answered here is passed to
uvicorn byte for byte.
"""

import logging
import re
from functools import cache, lru_cache, partial
from time import perf_counter
from typing import Any

from app.api.middleware import NO_SNIFF_HEADER, RequestIds
from app.connections.protocol import GuardedProtocol
from app.fastpath.middleware import FastPathMiddleware
from app.logs import describe_exception, log_event
from app.serving.admission.loop_queue import TINY_BODY
from app.serving.parsing import SMALL_BODY

PendingRequest = tuple["FastPathProtocol", bytes, bytes, bytes | None]
"""A connection, the bytes that it sent, the body within them, and the caller's request id."""

_BATCH_SECONDS, _MAX_BATCH_BYTES = 0.002, 512 << 10
"""A batch is sized to take this long. Longer ones would keep the event loop from other requests."""
_MAX_HEAD_BYTES = 4096
_is_plain_head = re.compile(rb"POST /predict HTTP/1\.1(?:\r\n[A-Za-z0-9-]+: [ -~]*)+").fullmatch
_UNSUPPORTED_HEADERS = {b"transfer-encoding", b"expect", b"upgrade", b"content-encoding"}


class RequestBatcher:
    """Collects the requests of one iteration of the event loop, from all of its connections."""

    def __init__(self, fast_path: FastPathMiddleware) -> None:
        self._fast_path, self._service = fast_path, fast_path.service
        self._request_ids = RequestIds()
        self._pending: list[PendingRequest] = []
        self._batch_bytes: float = _MAX_BATCH_BYTES
        self._parse_head_cached = lru_cache(1024)(self._parse_head)

    def _parse_head(self, head: bytes) -> tuple[int, bytes | None] | None:
        """Return the body's length and the caller's request id, or None to decline the request."""
        if not _is_plain_head(head):
            return None
        lines = [line.partition(b": ") for line in head.split(b"\r\n")[1:]]
        headers = {name.lower(): value.strip() for name, _, value in lines}
        length = headers.get(b"content-length", b"")
        if (
            len(headers) == len(lines)
            and length.isdigit()
            and int(length) <= min(SMALL_BODY, self._service.settings.max_body_bytes)
            and _UNSUPPORTED_HEADERS.isdisjoint(headers)
            and headers.get(b"connection", b"keep-alive").lower() == b"keep-alive"
            and self._fast_path.accepts({"headers": headers.items()})
        ):
            return int(length), headers.get(b"x-request-id")
        return None

    def add(self, connection: "FastPathProtocol", data: bytes) -> bool:
        """Take the data if it is exactly one plain /predict request, and say whether it was."""
        head, _, body = data.partition(b"\r\n\r\n")
        parsed = len(head) <= _MAX_HEAD_BYTES and self._parse_head_cached(head)
        if not parsed or parsed[0] != len(body):
            return False
        if not self._pending:
            connection.loop.call_soon(self._submit, perf_counter())
        self._pending.append((connection, data, body, parsed[1]))
        return True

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
        queue = self._service.dispatcher.loop_queue
        for batch in batches:
            if not queue.submit(len(batch[0][2]), partial(self._answer, batch, started)):
                for connection, *_ in batch:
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
                request_id = self._request_ids.assign(given_id)
                connection.respond(template % (len(answer), request_id.encode(), answer))
                record(("POST", "/predict", 200, seconds, request_id))


_shared_batcher = cache(RequestBatcher)


class FastPathProtocol(GuardedProtocol):
    """One connection. While it is idle, it offers what it reads to the `RequestBatcher` first.

    `pending` holds the bytes of the request that the batcher has taken and not yet answered.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._batcher = _shared_batcher(self.app.runtime.fast_path)
        self._was_active, self.pending = False, b""

    def connection_lost(self, exc: Exception | None) -> None:
        self.pending = b""
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.pending:
            self.pass_to_uvicorn()
        is_idle = not self.in_request and (self.cycle is None or self.cycle.response_complete)
        if is_idle and not self.flow.write_paused and self._batcher.add(self, data):
            self.pending, self._was_active = data, True
        else:
            super().data_received(data)

    def pass_to_uvicorn(self) -> None:
        """Let uvicorn handle the pending request as if it had just arrived."""
        data, self.pending = self.pending, b""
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
        super().check_timeouts(now)
        self._was_active = False

    def shutdown(self) -> None:
        self.pass_to_uvicorn()
        super().shutdown()
