"""uvicorn's HTTP protocol, with a short cut for /predict. `fm serve` runs it.

For one row, an ASGI task costs several times what scoring does. So a /predict request that arrives
whole in one read is held until the end of the event loop's turn, and answered with the others of
that turn. Nothing waits for company. Whatever the short cut does not answer is handed, byte for
byte, to uvicorn.
"""

import re
from functools import cache, lru_cache
from time import perf_counter
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.bodies import SMALL_BODY
from app.gateway import Gateway
from app.monitoring.logs import fault, log

_END_OF_HEAD = b"\r\n\r\n"
_LONGEST_HEAD = 4096
_is_plain_head = re.compile(rb"POST /predict HTTP/1\.1(?:\r\n[A-Za-z0-9-]+: [ -~]*)+").fullmatch
_CHANGE_THE_EXCHANGE = {b"transfer-encoding", b"expect", b"upgrade"}


class _Batch:
    """The held requests of one worker."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._service = gateway, gateway.service
        self._held: list[tuple[QuickProtocol, bytes, bytes | None]] = []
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
            and length.isdigit()
            and int(length) <= min(SMALL_BODY, self._service.settings.max_body_bytes)
            and _CHANGE_THE_EXCHANGE.isdisjoint(headers)
            and headers.get(b"connection", b"keep-alive").lower() == b"keep-alive"
            and self._service.access.may_score({"headers": headers.items()})
        ):
            return int(length), headers.get(b"x-request-id")
        return None

    def hold(self, connection: "QuickProtocol", data: bytes) -> bool:
        head, _, body = data.partition(_END_OF_HEAD)
        plain = len(head) <= _LONGEST_HEAD and self._read_head(head)
        if not plain or plain[0] != len(body):
            return False
        if not self._held:
            self._began = perf_counter()
            connection.loop.call_soon(self._answer)
        self._held.append((connection, body, plain[1]))
        return True

    def _answer(self) -> None:
        held = [request for request in self._held if request[0].held]
        self._held = []
        if not held:
            return
        try:
            answers = self._service.dispatcher.shortcut.answer([body for _, body, _ in held])
        except Exception as error:  # the long way gives each request an answer of its own
            log("fault", level="error", **fault(error))
            answers = [None] * len(held)
        standard = b"".join(
            b"%b: %b\r\n" % pair for pair in held[0][0].server_state.default_headers
        )
        form = (
            b"HTTP/1.1 200 OK\r\n" + standard + b"content-type: application/json\r\n"
            b"content-length: %d\r\nx-request-id: %b\r\n\r\n%b"
        )
        seconds, finished = perf_counter() - self._began, self._service.metrics.finished
        for (connection, _, given_id), answer in zip(held, answers, strict=True):
            if answer is None:
                connection.hand_over()
            else:
                request_id = self._gateway.request_id(given_id)
                connection.respond(form % (len(answer), request_id.encode(), answer))
                finished(("POST", "/predict", 200, seconds, request_id))


_batch_of = cache(_Batch)


class QuickProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._batch = _batch_of(self.app.gateway)
        self._in_message = self._answered = False
        self.held = b""

    def data_received(self, data: bytes) -> None:
        if self.held:
            self.hand_over()
        is_idle = not self._in_message and (self.cycle is None or self.cycle.response_complete)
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
            if self.timeout_keep_alive_task is None:
                self.on_response_complete()

    def on_message_begin(self) -> None:
        self._in_message = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._in_message = False
        super().on_message_complete()

    def timeout_keep_alive_handler(self) -> None:
        # Setting this timer anew for each request would cost more than checking here.
        if self._answered:
            self._answered = False
            self.on_response_complete()
        else:
            super().timeout_keep_alive_handler()

    def shutdown(self) -> None:
        self.hand_over()
        super().shutdown()
