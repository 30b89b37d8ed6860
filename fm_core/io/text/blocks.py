"""Cut a text file into blocks of whole lines, which threads or workers can parse independently."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from fm_core.errors import DataError
from fm_core.io.text import charset
from fm_core.io.text.charset import UTF8
from fm_core.io.text.compression import READ_ERRORS, decompressed, detect_compression
from fm_core.jit.compiler import kernel, u64

MAX_LINE_BYTES = 16 << 20
_LINE_END = re.compile(rb"\r\n?|\n")
_SET_ENCODING = (
    "Save the whole file as UTF-8, or set the option encoding, such as cp1252 for Western Europe, "
    "cp932 for Japanese or gbk for Chinese."
)


@dataclass
class TextFile:
    """A file of text, which may be compressed and in any character encoding."""

    path: Path
    encoding: str | None = None
    """The encoding that the caller named or a byte-order mark gives, if any."""
    detected: str | None = None
    """Otherwise, the encoding that was detected from the first bytes that are not ASCII."""

    @contextmanager
    def opened(self) -> Iterator[tuple[IO[bytes], bool]]:
        """Yield a stream of ASCII-compatible bytes, and whether they are the bytes on disk."""
        compression = None
        try:
            with self.path.open("rb") as file:
                compression = detect_compression(file.peek(8))
                stream = decompressed(file, compression, self.path.name)
                if (from_bom := json.detect_encoding(stream.peek(4)[:4])) != UTF8:
                    self.encoding = from_bom.removesuffix("-sig")
                if from_bom == "utf-8-sig":
                    stream.read(len(codecs.BOM_UTF8))
                if self.encoding and codecs.lookup(self.encoding).name != UTF8:
                    stream = charset.UTF8Reader(stream, self.encoding)
                yield stream, stream is file
        except (*READ_ERRORS, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            form = f" as {compression}" if compression else ""
            raise DataError(f"{self.path.name} cannot be read{form}: {cause}.") from None

    def head(self, size: int) -> bytes:
        """Return about the first `size` bytes of the text."""
        with self.opened() as (stream, _):
            return stream.read(size)

    def detect_encoding(self, data: bytes, end: int) -> None:
        """Look at each block, `data[:end]`, in turn. The first that is not ASCII decides."""
        if not (self.encoding or self.detected or data.isascii() or data[:end].isascii()):
            self.detected = charset.detect(data[:end])


def last_line_end(data: bytes) -> int:
    """Return the offset at which the last whole line ends, or 0 if there is none."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1


@kernel
def count_byte(text: np.ndarray, byte: int) -> int:
    """Count a byte in a uint8 array. The sum is 32 bits wide, because that vectorises well."""
    count = np.int32(0)
    for at in range(u64(len(text))):
        count = np.int32(count + (text[at] == np.uint8(byte)))
    return int(count)


def count_lines(data: bytes) -> int:
    """Count the line ends, each of which may be LF, CR or CR LF."""
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def nth_line_end(data: bytes, count: int) -> int:
    """Return the offset at which the first `count` lines end."""
    end = 0
    for _ in range(count):
        match = _LINE_END.search(data, end)
        end = match.end() if match else len(data)
    return end


@dataclass(frozen=True)
class TextBlock:
    """Consecutive whole lines of a text file."""

    file: TextFile
    offset: int
    """Where the block starts in the text, not counting any byte-order mark."""
    length: int
    content: bytes | int
    """The bytes themselves or, for a plain file, only their position on disk."""
    last: bool
    """Whether this block ends the file."""

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        with self.file.opened() as (stream, _):
            stream.seek(self.content)
            data = stream.read(self.length)
        if len(data) < self.length:
            raise DataError(f"{self.file.path.name} changed while it was being read.")
        return data

    def text(self) -> bytes:
        """Return the block as valid UTF-8, or raise a DataError that names the bad line.

        A file with neither a given nor a detected encoding has held only ASCII so far.
        """
        data, encoding = self.read(), self.file.detected or UTF8
        if not (self.file.detected or self.file.encoding) or data.isascii():
            return data
        if encoding != UTF8 and (line := charset.first_utf8_line(data)) is not None:
            raise self.error(line, f"the text is UTF-8, but earlier lines are not. {_SET_ENCODING}")
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            cause = f"the text is not {self.file.encoding or encoding}. {_SET_ENCODING}"
            raise self.error(count_lines(data[: error.start]), cause) from None
        return data if encoding == UTF8 else text.encode()

    def locate(self, lines_before: int) -> str:
        """Return "FILE, line N" for the line that follows `lines_before` lines of this block.

        The lines above the block are counted only now, since only errors and notes need the number.
        """
        line, left, previous = lines_before + 1, self.offset, b""
        with self.file.opened() as (stream, _):
            while left > 0 and (data := stream.read(min(left, 1 << 20))[:left]):
                line += count_lines(previous + data) - count_lines(previous)
                left, previous = left - len(data), data[-1:]
        return f"{self.file.path.name}, line {line}"

    def error(self, lines_before: int, cause: str) -> DataError:
        """Make an error that names the line which follows `lines_before` lines of this block."""
        return DataError(f"{self.locate(lines_before)}: {cause}")


def read_blocks(
    file: TextFile, size: int, skip: int = 0, find_end: Callable[[bytes], int] = last_line_end
) -> Iterator[TextBlock]:
    """Yield at least one block of about `size` bytes, starting `skip` bytes into the text.

    `find_end` says where the last whole record of some bytes ends. The bytes after that go to the
    next block. From a plain file they are read again, which is quicker than joining two byte
    strings.
    """
    with file.opened() as (stream, on_disk):
        origin, offset, wanted = stream.tell() if on_disk else 0, skip, size
        rest = stream.read(skip)[skip:] if skip else b""
        while True:
            if on_disk:
                stream.seek(origin + offset)
            more = stream.read(wanted)
            data, last = rest + more, len(more) < wanted
            end = len(data) if last else find_end(data)
            file.detect_encoding(data, end)
            block = TextBlock(file, offset, end, origin + offset if on_disk else data[:end], last)
            if not end and len(data) > MAX_LINE_BYTES:
                limit = f"{MAX_LINE_BYTES >> 20} MB"
                raise block.error(0, f"the row is over {limit} long, or has a quote left open.")
            rest, offset = b"" if on_disk else data[end:], offset + end
            wanted = size if end else 2 * wanted
            del data, more  # Free them while the block is in use.
            if end or last:
                yield block
            if last:
                return
