"""A text file as blocks of whole lines, whatever its compression and encoding."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from fm_core.compiled.jit import kernel, u64
from fm_core.errors import DataError

GZIP_MAGIC = b"\x1f\x8b"
MAX_LINE_BYTES = 16 << 20
READ_ERRORS = (OSError, EOFError, zlib.error, UnicodeError)
_LINE_END = re.compile(rb"\r\n?|\n")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], bool]]:
    """The file's text as ASCII-compatible bytes, and whether those are the bytes on disk."""
    try:
        with path.open("rb") as file:
            stream: Any = gzip.open(file) if file.peek(2).startswith(GZIP_MAGIC) else file  # noqa: SIM115
            encoding = json.detect_encoding(stream.peek(4)[:4])
            if encoding == "utf-8-sig":
                stream.read(len(codecs.BOM_UTF8))
            elif encoding != "utf-8":
                stream = codecs.EncodedFile(stream, "utf-8", encoding)
            yield stream, stream is file
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{path.name} cannot be read: {cause}.") from None


def as_utf8(data: bytes) -> bytes:
    if data.isascii():
        return data
    from bs4 import UnicodeDammit  # slow to import

    text = UnicodeDammit(data, ["utf-8", "windows-1252", "latin-1"]).unicode_markup
    return (text or "").encode()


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


def head_of(path: Path, size: int) -> bytes:
    with _opened(path) as (stream, _):
        return stream.read(size)


@dataclass(frozen=True)
class Block:
    path: Path
    offset: int  # in the text, after any byte-order mark
    length: int
    content: bytes | int  # the bytes, or where they lie in the file
    last: bool

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        with _opened(self.path) as (stream, _):
            stream.seek(self.content)
            data = stream.read(self.length)
        if len(data) < self.length:
            raise DataError(f"{self.path.name} changed while it was being read.")
        return data

    def error(self, lines_before: int, cause: str) -> DataError:
        """Name a line of this block. The lines above the block are counted only now."""
        line, left, previous = lines_before + 1, self.offset, b""
        with _opened(self.path) as (stream, _):
            while left > 0 and (data := stream.read(min(left, 1 << 20))[:left]):
                line += count_lines(previous + data) - count_lines(previous)
                left, previous = left - len(data), data[-1:]
        return DataError(f"{self.path.name}, line {line}: {cause}")


def blocks(
    path: Path, size: int, skip: int = 0, cut: Callable[[bytes], int] = end_of_lines
) -> Iterator[Block]:
    """At least one block. `cut` says where the last whole record of some bytes ends."""
    with _opened(path) as (stream, on_disk):
        origin, offset, wanted = stream.tell(), skip, size
        rest = stream.read(skip)[skip:] if skip else b""
        while True:
            if on_disk:  # reading the rest again is quicker than joining it to the next bytes
                stream.seek(origin + offset)
            more = stream.read(wanted)
            data, last = rest + more, len(more) < wanted
            end = len(data) if last else cut(data)
            block = Block(path, offset, end, origin + offset if on_disk else data[:end], last)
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
