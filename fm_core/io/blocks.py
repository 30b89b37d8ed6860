"""A text file as blocks of whole lines, whatever its compression and encoding."""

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
from fm_core.io import decoding
from fm_core.io.compression import READ_ERRORS, compression_of, unpacked
from fm_core.io.decoding import UTF8
from fm_core.jit.compiler import kernel, u64

MAX_LINE_BYTES = 16 << 20
_LINE_END = re.compile(rb"\r\n?|\n")
_SET_ENCODING = (
    "Save the whole file as UTF-8, or set the option encoding, such as cp1252 for Western Europe, "
    "cp932 for Japanese or gbk for Chinese."
)


@dataclass
class TextFile:
    path: Path
    encoding: str | None = None  # as the caller or a byte-order mark gives it
    found: str | None = None  # otherwise, as the first bytes that are not ASCII show it

    @contextmanager
    def opened(self) -> Iterator[tuple[IO[bytes], bool]]:
        """The text as ASCII-compatible bytes, and whether those are the bytes on disk."""
        compression = None
        try:
            with self.path.open("rb") as file:
                compression = compression_of(file.peek(8))
                stream = unpacked(file, compression, self.path.name)
                if (marked := json.detect_encoding(stream.peek(4)[:4])) != UTF8:
                    self.encoding = marked.removesuffix("-sig")
                if marked == "utf-8-sig":
                    stream.read(len(codecs.BOM_UTF8))
                if self.encoding and codecs.lookup(self.encoding).name != UTF8:
                    stream = decoding.Recoded(stream, self.encoding)
                yield stream, stream is file
        except (*READ_ERRORS, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            form = f" as {compression}" if compression else ""
            raise DataError(f"{self.path.name} cannot be read{form}: {cause}.") from None

    def head(self, size: int) -> bytes:
        with self.opened() as (stream, _):
            return stream.read(size)

    def find_encoding(self, data: bytes, end: int) -> None:
        """Called with each block's bytes in turn. The first that are not ASCII decide."""
        if not (self.encoding or self.found or data.isascii() or data[:end].isascii()):
            self.found = decoding.encoding_of(data[:end])


def end_of_lines(data: bytes) -> int:
    """Where the last whole line ends, or 0."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1


@kernel
def count_of(text: np.ndarray, byte: int) -> int:
    count = np.int32(0)  # a narrow sum vectorises well
    for at in range(u64(len(text))):
        count = np.int32(count + (text[at] == np.uint8(byte)))
    return int(count)


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def end_of_line(data: bytes, count: int) -> int:
    """Where the first `count` lines end."""
    end = 0
    for _ in range(count):
        found = _LINE_END.search(data, end)
        end = found.end() if found else len(data)
    return end


@dataclass(frozen=True)
class Block:
    file: TextFile
    offset: int  # in the text, after any byte-order mark
    length: int
    content: bytes | int  # the bytes, or where they lie in the file
    last: bool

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
        """The block as valid UTF-8."""
        data, encoding = self.read(), self.file.found or UTF8
        if not (self.file.found or self.file.encoding) or data.isascii():
            return data  # `find_encoding` has seen only ASCII
        if encoding != UTF8 and (line := decoding.utf8_line(data)) is not None:
            raise self.error(line, f"the text is UTF-8, but earlier lines are not. {_SET_ENCODING}")
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            cause = f"the text is not {self.file.encoding or encoding}. {_SET_ENCODING}"
            raise self.error(count_lines(data[: error.start]), cause) from None
        return data if encoding == UTF8 else text.encode()

    def line(self, lines_before: int) -> str:
        """Name a line of this block. The lines above the block are counted only now."""
        line, left, previous = lines_before + 1, self.offset, b""
        with self.file.opened() as (stream, _):
            while left > 0 and (data := stream.read(min(left, 1 << 20))[:left]):
                line += count_lines(previous + data) - count_lines(previous)
                left, previous = left - len(data), data[-1:]
        return f"{self.file.path.name}, line {line}"

    def error(self, lines_before: int, cause: str) -> DataError:
        return DataError(f"{self.line(lines_before)}: {cause}")


def blocks(
    file: TextFile, size: int, skip: int = 0, cut: Callable[[bytes], int] = end_of_lines
) -> Iterator[Block]:
    """At least one block. `cut` says where the last whole record of some bytes ends."""
    with file.opened() as (stream, on_disk):
        origin, offset, wanted = stream.tell() if on_disk else 0, skip, size
        rest = stream.read(skip)[skip:] if skip else b""
        while True:
            if on_disk:  # reading the rest again is quicker than joining it to the next bytes
                stream.seek(origin + offset)
            more = stream.read(wanted)
            data, last = rest + more, len(more) < wanted
            end = len(data) if last else cut(data)
            file.find_encoding(data, end)
            block = Block(file, offset, end, origin + offset if on_disk else data[:end], last)
            if not end and len(data) > MAX_LINE_BYTES:
                limit = f"{MAX_LINE_BYTES >> 20} MB"
                raise block.error(0, f"the row is over {limit} long, or has a quote left open.")
            rest, offset = b"" if on_disk else data[end:], offset + end
            wanted = size if end else 2 * wanted
            del data, more  # not held while the block is used
            if end or last:
                yield block
            if last:
                return
