"""A short cut for /predict, below ASGI.

For one row, an ASGI task costs several times what scoring does. So a /predict request that arrives
whole in one read is held until the end of the event loop's iteration, and answered with the others
of that iteration. There is no batching delay. Whatever the short cut does not answer is handed,
byte for byte, to uvicorn.
"""

import re
from functools import cache, lru_cache, partial
from time import perf_counter
from typing import Any

from app.api.middleware import NO_SNIFFING, RequestMiddleware
from app.connections.protocol import GuardedProtocol
from app.monitoring.logs import fault, log
from app.serving.admission.loop_queue import TINY_BODY
from app.serving.parsing import SMALL_BODY

# A connection, all that it sent, the body within that, and the caller's request id.
Held = tuple["FastPathProtocol", bytes, bytes, bytes | None]

_GROUP_BYTES = 192 << 10  # of the bodies that are scored in one call
_END_OF_HEAD = b"\r\n\r\n"
_LONGEST_HEAD = 4096
_is_plain_head = re.compile(rb"POST /predict HTTP/1\.1(?:\r\n[A-Za-z0-9-]+: [ -~]*)+").fullmatch
_CHANGE_THE_EXCHANGE = {b"transfer-encoding", b"expect", b"upgrade", b"content-encoding"}


class _Batch:
    """The held requests of one worker."""

    def __init__(self, request_middleware: RequestMiddleware) -> None:
        self._request_middleware, self._service = request_middleware, request_middleware.service
        self._held: list[Held] = []
        self._began = 0.0
        self._read_head = lru_cache(1024)(self._read_new_head)

    def _read_new_head(self, head: bytes) -> tuple[int, bytes | None] | None:
        """The body's length and the caller's request id, if the head is plain and may score."""
        if not _is_plain_head(head):
            return None
        lines = [line.partition(b": ") for line in head.split(b"\r\n")[1:]]
        headers = {name.lower(): value.strip() for name, _, value in lines}
        length = headers.get(b"content-length", b"")
        if (
            len(headers) == len(lines)
            and not self._request_middleware.is_extended()
            and length.isdigit()
            and int(length) <= min(SMALL_BODY, self._service.settings.max_body_bytes)
            and _CHANGE_THE_EXCHANGE.isdisjoint(headers)
            and headers.get(b"connection", b"keep-alive").lower() == b"keep-alive"
            and self._service.access.may_score({"headers": headers.items()})
        ):
            return int(length), headers.get(b"x-request-id")
        return None

    def hold(self, connection: "FastPathProtocol", data: bytes) -> bool:
        head, _, body = data.partition(_END_OF_HEAD)
        plain = len(head) <= _LONGEST_HEAD and self._read_head(head)
        if not plain or plain[0] != len(body):
            return False
        if not self._held:
            self._began = perf_counter()
            connection.loop.call_soon(self._submit)
        self._held.append((connection, data, body, plain[1]))
        return True

    def _submit(self) -> None:
        """Queue the tiny bodies as one group, and the others a few at a time."""
        held, self._held = self._held, []
        tiny = [request for request in held if len(request[2]) <= TINY_BODY]
        groups, size = [tiny] if tiny else [], _GROUP_BYTES
        for request in held if len(tiny) < len(held) else ():
            if len(request[2]) > TINY_BODY:
                if size >= _GROUP_BYTES:
                    groups.append([])
                    size = 0
                groups[-1].append(request)
                size += len(request[2])
        queue = self._service.dispatcher.loop_queue
        for group in groups:
            if not queue.submit(len(group[0][2]), partial(self._answer, group, self._began)):
                for connection, *_ in group:
                    connection.hand_over()  # to be refused as any request would be

    def _answer(self, group: list[Held], began: float) -> None:
        held = [request for request in group if request[0].held is request[1]]
        if not held:
            return
        try:
            answers = self._service.dispatcher.fast_predictor.answer(
                [request[2] for request in held]
            )
        except Exception as error:  # the long way gives each request an answer of its own
            log("fault", level="error", **fault(error))
            answers = [None] * len(held)
        standard = b"".join(
            b"%b: %b\r\n" % pair for pair in held[0][0].server_state.default_headers
        )
        form = (
            b"HTTP/1.1 200 OK\r\n%bcontent-length: %%d\r\ncontent-type: application/json\r\n"
            b"x-request-id: %%b\r\n%b: %b\r\n\r\n%%b" % (standard, *NO_SNIFFING)
        )
        seconds, finished = perf_counter() - began, self._service.metrics.finished
        for (connection, _, _, given_id), answer in zip(held, answers, strict=True):
            if answer is None:
                connection.hand_over()
            else:
                request_id = self._request_middleware.request_id(given_id)
                connection.respond(form % (len(answer), request_id.encode(), answer))
                finished(("POST", "/predict", 200, seconds, request_id))


_batch_of = cache(_Batch)


class FastPathProtocol(GuardedProtocol):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._batch = _batch_of(self.app.request_middleware)
        self._answered, self.held = False, b""

    def connection_lost(self, exc: Exception | None) -> None:
        self.held = b""
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.held:
            self.hand_over()
        is_idle = not self.in_message and (self.cycle is None or self.cycle.response_complete)
        if is_idle and not self.flow.write_paused and self._batch.hold(self, data):
            self.held, self._answered = data, True
        else:
            super().data_received(data)

    def hand_over(self) -> None:
        data, self.held = self.held, b""
        if data and not self.transport.is_closing():
            super().data_received(data)

    def respond(self, response: bytes) -> None:
        self.held = b""
        if not self.transport.is_closing():
            self.transport.write(response)

    @property
    def waits_for_caller(self) -> bool:
        # Reading the clock for each request would cost more than noting that there was one.
        return not (self.held or self._answered) and super().waits_for_caller

    def check_time(self, now: float) -> None:
        super().check_time(now)
        self._answered = False

    def shutdown(self) -> None:
        self.hand_over()
        super().shutdown()
