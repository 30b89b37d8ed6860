"""Receive and decompress a request's body, checking that it is whole, on time and within limits."""

import asyncio
import zlib

from starlette.types import Message, Receive

from app.errors import APIError, shortened
from app.serving.admission.memory import MemoryPool, Reservation
from app.serving.parsing import SMALL_BODY
from app.settings import Settings

_UPLOAD_ROUTES = ("/train", "/preview", "/import")
"""These may have larger bodies, because they check the admin key before they read."""
_UNCOUNTED_BYTES = 16 << 10
"""Bodies up to this size need no budget, since the limit on connections bounds their total."""
_INFLATE_CHUNK_BYTES = 256 << 10
"""This much is decompressed at a time, because it happens on the event loop."""
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class BodyLimits:
    """The size limit for each kind of body, and the memory budgets that one worker's bodies share.

    Small bodies have a budget of their own, so that large ones never crowd them out. Uploads have
    none, because they are spooled to disk.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._small_pool = MemoryPool(settings.max_pending_bytes // 3)
        self._large_pools = {
            "max_body_bytes": MemoryPool(settings.max_pending_bytes),
            "max_train_body_bytes": MemoryPool(2 * settings.max_train_body_bytes),
        }

    def admit(self, size: int, setting: str, reservation: Reservation) -> None:
        """Reserve memory for a body that the named setting limits, or raise a 413 or a 503."""
        if size > (limit := getattr(self.settings, setting)):
            message = f"The body is larger than {limit.human_readable()} (FM_{setting.upper()})."
            raise APIError(413, "too_large", message)
        if size > _UNCOUNTED_BYTES and setting in self._large_pools:
            pool = self._small_pool if size <= SMALL_BODY else self._large_pools[setting]
            reservation.reserve(pool, size)


def _limiting_setting(path: str, headers: dict[bytes, bytes]) -> str:
    if not path.endswith(_UPLOAD_ROUTES):
        return "max_body_bytes"
    is_upload = headers.get(b"content-type", b"").lower().startswith(b"multipart/")
    return "max_upload_bytes" if is_upload else "max_train_body_bytes"


class _Decompressor:
    """Decompresses gzip or deflate a chunk at a time. The caller puts its input in `unread`."""

    def __init__(self, encoding: bytes) -> None:
        if encoding not in (b"gzip", b"x-gzip", b"deflate"):
            name = shortened(encoding.decode("latin-1"))
            message = f"Content-Encoding {name!r} is not supported. Use gzip, or none."
            raise APIError(415, "unsupported_encoding", message)
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self.unread, self.has_more = b"", False

    def next_chunk(self, is_last_input: bool) -> bytes:
        message = "The body does not match its Content-Encoding, or is cut short."
        if self._stream.eof and self.unread:  # Several gzip files may be joined end to end.
            self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            chunk = self._stream.decompress(self.unread, _INFLATE_CHUNK_BYTES)
        except zlib.error:
            raise APIError(400, "invalid_body", message) from None
        self.unread = self._stream.unconsumed_tail or self._stream.unused_data
        is_full = len(chunk) == _INFLATE_CHUNK_BYTES
        self.has_more = bool(self.unread) or (is_full and not self._stream.eof)
        if is_last_input and not self.has_more and not self._stream.eof:
            raise APIError(400, "invalid_body", message)
        return chunk


class RequestBody:
    """Wraps ASGI's `receive`. Nothing is checked or reserved until a route asks for the body."""

    def __init__(
        self, receive: Receive, path: str, headers: dict[bytes, bytes], limits: BodyLimits
    ) -> None:
        self._receive, self._headers, self._limits = receive, headers, limits
        self._setting, self.reservation = _limiting_setting(path, headers), Reservation()
        self._content_length = int(headers.get(b"content-length", 0))
        self._bytes_received = self._bytes_delivered = 0
        self._started = self._all_received = self._all_delivered = False
        self._decompressor: _Decompressor | None = None

    async def receive(self) -> Message:
        """Return the next chunk. After the last one, wait until the caller disconnects."""
        if self._all_delivered:
            return await self._receive()
        if not self._started:
            self._start()
        decompressor, chunk = self._decompressor, b""
        if decompressor and decompressor.has_more:
            await asyncio.sleep(0)
        else:
            message = await self._next_message()
            if message["type"] == "http.disconnect":
                return message
            chunk = message.get("body", b"")
            if decompressor:
                decompressor.unread = chunk
        if decompressor:
            chunk = decompressor.next_chunk(self._all_received)
        self._all_delivered = self._all_received and not (decompressor and decompressor.has_more)
        self._bytes_delivered += len(chunk)
        if self._bytes_delivered > self._content_length:
            self._limits.admit(self._bytes_delivered, self._setting, self.reservation)
        return {"type": "http.request", "body": chunk, "more_body": not self._all_delivered}

    def _start(self) -> None:
        self._started = True
        encoding = self._headers.get(b"content-encoding", b"").lower()
        if encoding not in (b"", b"identity"):
            self._decompressor = _Decompressor(encoding)
        self._limits.admit(self._content_length, self._setting, self.reservation)

    async def _next_message(self) -> Message:
        try:
            async with asyncio.timeout(self._limits.settings.client_timeout):
                message = await self._receive()
        except TimeoutError:
            text = "The body stopped arriving before its end (FM_CLIENT_TIMEOUT)."
            raise APIError(408, "body_timeout", text) from None
        self._bytes_received += len(message.get("body", b""))
        self._all_received = message["type"] == "http.request" and not message.get("more_body")
        if self._all_received and self._is_truncated():
            text = (
                "The request declares a body that did not arrive. If the client sends "
                "`Upgrade: h2c`, set it to HTTP/1.1, or run the service with `fm serve`."
            )
            raise APIError(400, "invalid_body", text)
        return message

    def _is_truncated(self) -> bool:
        """Whether bytes are missing. uvicorn drops the body of a request that offers an upgrade."""
        if self._bytes_received or b"upgrade" not in self._headers:
            return self._bytes_received < self._content_length
        return bool(self._content_length) or b"transfer-encoding" in self._headers
