"""uvicorn's HTTP protocol, with limits on how long a caller may take and how much it may queue.

It also ignores an offer to upgrade to HTTP/2, after which uvicorn's parser would drop the body.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from app.connections.acceptor import acceptor_of
from app.connections.watchdog import watchdog_of

_SLOWEST_SENDER = 1000  # bytes a second
_LONGEST_HEAD = 64 << 10
# Input is parsed in slices, so that one read cannot queue thousands of pipelined requests.
_HEAD_SLICE, _BODY_SLICE = 4 << 10, 64 << 10
_READER_PATIENCE = 3  # times the client timeout, since the kernel takes a response in large gulps


class _Flow(FlowControl):
    """uvicorn resumes reading after each response, however many requests are still queued."""

    def __init__(self, transport: asyncio.Transport, is_backed_up: Callable[[], bool]) -> None:
        super().__init__(transport)
        self._is_backed_up = is_backed_up

    def resume_reading(self) -> None:
        if self.read_paused and not self._is_backed_up():
            super().resume_reading()


class GuardedProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._settings = self.app.request_middleware.service.settings
        self.in_message = self._in_body = False
        self._head_bytes, self._unparsed, self._head_again = 0, b"", b""
        self._running: RequestResponseCycle | None = None
        # The connection ends once the caller has kept us waiting for `_patience` seconds.
        self.waiting_since, self._patience = monotonic(), self._settings.client_timeout
        self._unsent, self._unsent_since = 0, 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport, self._is_backed_up)
        watchdog_of(self.server_state, self._settings).admit(self)
        if listener := getattr(self.config, "listener", None):
            another = partial(type(self), self.config, self.server_state, self.app_state)
            acceptor_of(listener).accept_waiting(another)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unparsed = b""
        if self._running and not self._running.response_complete:  # uvicorn tells only the last
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)
        self.flow = FlowControl(self.transport)  # ours refers to us, which would delay freeing

    @property
    def is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def waits_for_caller(self) -> bool:
        return not self.is_answering or (self._in_body and not self.flow.read_paused)

    def start_waiting(self, now: float) -> None:
        settings = self._settings
        self._patience = settings.client_timeout if self.in_message else settings.keep_alive_seconds
        self.waiting_since = now

    def check_time(self, now: float) -> None:
        """Close the connection if its caller is overdue in sending or in reading."""
        unsent = self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._unsent_since = unsent, now
        elif now - self._unsent_since > _READER_PATIENCE * self._settings.client_timeout:
            self.transport.abort()
        if unsent or not self.waits_for_caller:
            self.start_waiting(now)
        elif now - self.waiting_since > self._patience:
            self.transport.close()

    def timeout_keep_alive_handler(self) -> None:
        """`check_time` does this. uvicorn's timer is stopped for good by any stray byte."""

    def data_received(self, data: bytes) -> None:
        if self.in_message:  # each byte earns some time, so that a trickle runs out of it
            earned = self.waiting_since + len(data) / _SLOWEST_SENDER
            self.waiting_since = min(earned, monotonic())
        self._unparsed += data
        self._parse_waiting()

    def _is_backed_up(self) -> bool:
        return bool(self.pipeline)

    def _parse_waiting(self) -> None:
        data, at = self._unparsed, 0
        self._unparsed = b""
        while at < len(data) and not self.pipeline and not self.transport.is_closing():
            end = at + (_BODY_SLICE if self._in_body else _HEAD_SLICE)
            self._parse(data[at:end])
            at = end
        self._unparsed = data[at:]

    def _parse(self, data: bytes) -> None:
        most, self._head_bytes = _LONGEST_HEAD + len(data), self._head_bytes + len(data)
        while data:
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                if not self._head_again:
                    return self.send_400_response("CONNECT is not supported.")
                data, self._head_again = self._head_again + data[upgrade.args[0] :], b""
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")
        if self._head_bytes > most:
            self.send_400_response("The request's headers are too long.")
        return None

    def on_message_begin(self) -> None:
        self.in_message = True
        self.start_waiting(monotonic())
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._in_body, self._head_bytes = True, 0
            super().on_headers_complete()
        elif (method := self.parser.get_method()) != b"CONNECT":
            # The parser has stopped reading HTTP/1. A new one gets this head without the offer.
            lines = [b"%b %b HTTP/%b" % (method, self.url, self.parser.get_http_version().encode())]
            lines += [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
            self._head_again = b"\r\n".join([*lines, b"", b""])

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0  # it also bounds the trailers of a chunked body
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            self.in_message = self._in_body = False
            self.start_waiting(monotonic())
            super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()
        if not self.transport.is_closing():
            self.start_waiting(monotonic())
            self._parse_waiting()
            self.flow.resume_reading()
