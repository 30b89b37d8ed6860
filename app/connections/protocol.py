"""uvicorn's HTTP protocol, with limits on how long a client may take and how much it may queue.

Most methods override those of uvicorn's `HttpToolsProtocol`, and `on_*` are its parser's callbacks.
The protocol also ignores an offer to upgrade to HTTP/2, which would make uvicorn drop the body.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from app.connections.acceptor import shared_acceptor
from app.connections.watchdog import shared_watchdog

_MIN_BYTES_PER_SECOND = 1000
_MAX_HEAD_BYTES = 64 << 10
_HEAD_SLICE, _BODY_SLICE = 4 << 10, 64 << 10
"""Input is parsed in slices, so that one read cannot queue thousands of pipelined requests."""
_READ_TIMEOUT_FACTOR = 3
"""Reading may stall for this many client timeouts, as the kernel takes data in large steps."""


class _PipelineFlowControl(FlowControl):
    """Keeps reading paused while pipelined requests wait. uvicorn would resume it at once."""

    def __init__(self, transport: asyncio.Transport, is_backed_up: Callable[[], bool]) -> None:
        super().__init__(transport)
        self._is_backed_up = is_backed_up

    def resume_reading(self) -> None:
        if self.read_paused and not self._is_backed_up():
            super().resume_reading()


class GuardedProtocol(HttpToolsProtocol):
    """One connection, which is closed once its client has kept it waiting for too long.

    The wait began at `waiting_since`. `in_request` is true while a request is partly received.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._settings = self.app.service.settings
        self.in_request = self._in_body = False
        self._head_bytes, self._unparsed, self._replayed_head = 0, b"", b""
        self._running_cycle: RequestResponseCycle | None = None
        self.waiting_since, self._timeout = monotonic(), self._settings.client_timeout
        self._unsent, self._unsent_since = 0, 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _PipelineFlowControl(transport, lambda: bool(self.pipeline))
        shared_watchdog(self.server_state, self._settings).admit(self)
        if listener := getattr(self.config, "listener", None):
            protocol_factory = partial(type(self), self.config, self.server_state, self.app_state)
            shared_acceptor(listener).accept_waiting(protocol_factory)

    def connection_lost(self, exc: Exception | None) -> None:
        """Tell the running request, since uvicorn tells only the last one of a pipeline."""
        self._unparsed = b""
        if self._running_cycle and not self._running_cycle.response_complete:
            self._running_cycle.disconnected = True
            self._running_cycle.message_event.set()
        super().connection_lost(exc)
        self.flow = FlowControl(self.transport)  # This breaks a reference cycle.

    @property
    def waits_for_client(self) -> bool:
        is_responding = self.cycle is not None and not self.cycle.response_complete
        return not is_responding or (self._in_body and not self.flow.read_paused)

    def _restart_timer(self, now: float) -> None:
        settings = self._settings
        self._timeout = settings.client_timeout if self.in_request else settings.keep_alive_seconds
        self.waiting_since = now

    def check_timeouts(self, now: float) -> None:
        """Close the connection if its client is overdue in sending or in reading."""
        unsent = self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._unsent, self._unsent_since = unsent, now
        elif now - self._unsent_since > _READ_TIMEOUT_FACTOR * self._settings.client_timeout:
            self.transport.abort()
        if unsent or not self.waits_for_client:
            self._restart_timer(now)
        elif now - self.waiting_since > self._timeout:
            self.transport.close()

    def timeout_keep_alive_handler(self) -> None:
        """Leave this to `check_timeouts`, because any stray byte stops uvicorn's timer for good."""

    def data_received(self, data: bytes) -> None:
        """Each byte extends the time limit only a little, so a trickle of bytes still times out."""
        if self.in_request:
            earned = self.waiting_since + len(data) / _MIN_BYTES_PER_SECOND
            self.waiting_since = min(earned, monotonic())
        self._unparsed += data
        self._parse_buffered()

    def _parse_buffered(self) -> None:
        """Parse the received bytes, stopping as soon as a pipelined request has to wait."""
        data, start = self._unparsed, 0
        self._unparsed = b""
        while start < len(data) and not self.pipeline and not self.transport.is_closing():
            end = start + (_BODY_SLICE if self._in_body else _HEAD_SLICE)
            self._parse(data[start:end])
            start = end
        self._unparsed = data[start:]

    def _parse(self, data: bytes) -> None:
        limit, self._head_bytes = _MAX_HEAD_BYTES + len(data), self._head_bytes + len(data)
        while data:
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                if not self._replayed_head:
                    return self.send_400_response("CONNECT is not supported.")
                data, self._replayed_head = self._replayed_head + data[upgrade.args[0] :], b""
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")
        if self._head_bytes > limit:
            self.send_400_response("The request's headers are too long.")
        return None

    def on_message_begin(self) -> None:
        self.in_request = True
        self._restart_timer(monotonic())
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        """Start the request, or prepare to replay its head if it offers an upgrade.

        After such an offer the parser stops reading HTTP/1, so `_parse` gives a new parser the same
        head without the Upgrade header.
        """
        if not self.parser.should_upgrade():
            self._in_body, self._head_bytes = True, 0
            super().on_headers_complete()
        elif (method := self.parser.get_method()) != b"CONNECT":
            lines = [b"%b %b HTTP/%b" % (method, self.url, self.parser.get_http_version().encode())]
            lines += [b"%b: %b" % field for field in self.headers if field[0] != b"upgrade"]
            self._replayed_head = b"\r\n".join([*lines, b"", b""])

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0  # The limit on the head also applies to a chunked body's trailers.
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            self.in_request = self._in_body = False
            self._restart_timer(monotonic())
            super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running_cycle = cycle
        super()._start_asgi_task(cycle, app)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._unset_keepalive_if_required()
        if not self.transport.is_closing():
            self._restart_timer(monotonic())
            self._parse_buffered()
            self.flow.resume_reading()
