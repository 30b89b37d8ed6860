"""A request's body as it arrives: whole, in time, decompressed, and within its limits."""

import asyncio
import zlib

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from app.errors import APIError, shortened
from app.serving.admission.memory import MemoryPool, Reservation
from app.serving.parsing import SMALL_BODY
from app.settings import Settings

_UNCOUNTED = 16 << 10  # bytes; the limit on connections bounds the bodies up to this size
_PIECE = 256 << 10  # decompressed at a time, since that happens on the event loop
_LONG_COPY = 4 << 20  # bytes; copying more would hold up the event loop
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class BodyPools:
    """Each kind of body has its own budget, so that large ones never crowd out the others."""

    def __init__(self, settings: Settings) -> None:
        self._small = MemoryPool(settings.max_pending_bytes // 3)
        self._large = {
            "max_body_bytes": MemoryPool(settings.max_pending_bytes),
            "max_train_body_bytes": MemoryPool(2 * settings.max_train_body_bytes),
        }

    def choose(self, limit: str, size: int) -> MemoryPool | None:
        if size <= _UNCOUNTED or limit not in self._large:  # an upload goes to disk
            return None
        return self._small if size <= SMALL_BODY else self._large[limit]


class _Inflater:
    def __init__(self, coding: bytes) -> None:
        if coding not in (b"gzip", b"x-gzip", b"deflate"):
            name = shortened(coding.decode("latin-1"))
            message = f"Content-Encoding {name!r} is not supported. Use gzip, or none."
            raise APIError(415, "unsupported_encoding", message)
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self.unread, self.has_more = b"", False

    def next_piece(self) -> bytes:
        if self._stream.eof and self.unread:  # gzip files may be joined end to end
            self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            piece = self._stream.decompress(self.unread, _PIECE)
        except zlib.error:
            raise self._damaged() from None
        self.unread = self._stream.unconsumed_tail or self._stream.unused_data
        self.has_more = bool(self.unread) or (len(piece) == _PIECE and not self._stream.eof)
        return piece

    def require_end(self) -> None:
        if not self._stream.eof:
            raise self._damaged()

    def _damaged(self) -> APIError:
        message = "The body does not match its Content-Encoding, or is cut short."
        return APIError(400, "invalid_body", message)


class RequestBody:
    """Wraps ASGI's `receive`. Nothing is checked or reserved until a route asks for the body."""

    def __init__(
        self,
        receive: Receive,
        headers: dict[bytes, bytes],
        limit: str,
        settings: Settings,
        pools: BodyPools,
    ) -> None:
        """`limit` names the setting that bounds its size."""
        self._receive, self._headers, self._limit = receive, headers, limit
        self._settings, self._pools = settings, pools
        self.reservation, self.size = Reservation(), 0
        self._declared = int(headers.get(b"content-length", 0))
        self._received, self._started, self._arrived, self._ended = 0, False, False, False
        self._inflater: _Inflater | None = None

    async def read(self) -> bytes:
        pieces = []
        while not self._ended:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            pieces.append(message["body"])
        if self.size > _LONG_COPY:
            return await asyncio.to_thread(b"".join, pieces)
        return b"".join(pieces)

    async def receive(self) -> Message:
        if self._ended:
            return await self._receive()  # it waits for the caller to leave
        if not self._started:
            self._start()
        inflater, piece = self._inflater, b""
        if inflater and inflater.has_more:
            await asyncio.sleep(0)
        else:
            message = await self._next_message()
            if message["type"] == "http.disconnect":
                return message
            piece = message.get("body", b"")
            if inflater:
                inflater.unread = piece
        if inflater:
            piece = inflater.next_piece()
        self._ended = self._arrived and not (inflater and inflater.has_more)
        if inflater and self._ended:
            inflater.require_end()
        self.size += len(piece)
        if self.size > self._declared:
            self._admit(self.size)
        return {"type": "http.request", "body": piece, "more_body": not self._ended}

    def _start(self) -> None:
        self._started = True
        if (coding := self._headers.get(b"content-encoding", b"").lower()) not in (
            b"",
            b"identity",
        ):
            self._inflater = _Inflater(coding)
        self._admit(self._declared)

    def _admit(self, size: int) -> None:
        if size > (most := getattr(self._settings, self._limit)):
            message = f"The body is larger than {most.human_readable()} (FM_{self._limit.upper()})."
            raise APIError(413, "too_large", message)
        if pool := self._pools.choose(self._limit, size):
            self.reservation.hold(pool, size)

    async def _next_message(self) -> Message:
        try:
            async with asyncio.timeout(self._settings.client_timeout):
                message = await self._receive()
        except TimeoutError:
            text = "The body stopped arriving before its end (FM_CLIENT_TIMEOUT)."
            raise APIError(408, "body_timeout", text) from None
        self._received += len(message.get("body", b""))
        self._arrived = message["type"] == "http.request" and not message.get("more_body")
        if self._arrived and self._is_cut_short():
            text = (
                "The request declares a body that did not arrive. If the client sends "
                "`Upgrade: h2c`, set it to HTTP/1.1, or run the service with `fm serve`."
            )
            raise APIError(400, "invalid_body", text)
        return message

    def _is_cut_short(self) -> bool:
        """uvicorn's default parser drops the body of a request that offers an upgrade."""
        if self._received or b"upgrade" not in self._headers:
            return self._received < self._declared
        return bool(self._declared) or b"transfer-encoding" in self._headers
