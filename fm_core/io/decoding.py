"""Text is UTF-8 unless the caller names its encoding, or chardet finds it to be Windows-1252.

chardet's other answers are not used. On a table's few distinct words it often mistakes one
Asian encoding for another, and an error is better than wrong text.
"""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

UTF8, WINDOWS = "utf-8", "cp1252"
# What Excel saves in East Asia, in Eastern Europe, and in its old Macintosh and MS-DOS formats.
_RIVALS = "cp932 gb18030 big5hkscs cp949 cp1250 cp1251 cp1253 cp1254 mac_roman cp850"
# Windows-1252 is by far the commonest, so its score need only come this near to the best one.
_LEAST_SHARE, _WIDEST_GAP = 0.3, 0.05
_SAMPLE_LINES, _SAMPLE_BYTES = 5000, 1 << 20
_WORD = re.compile(rb"[\x40-\xff]{2,}")  # the second byte of an Asian character may be ASCII


class Recoded:
    """A stream in any encoding, as UTF-8. Bad bytes pass through, so that their line is named."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")

    def read(self, size: int) -> bytes:
        """At least `size` bytes, except at the end."""
        return self._text.read(size).encode(errors="surrogateescape")


def encoding_of(data: bytes) -> str:
    """A file's encoding, from its first lines that are not all ASCII."""
    if _is_utf8(data) or utf8_line(data) is not None:
        return UTF8
    import chardet  # slow to import

    sample = b"\n".join(islice(_non_ascii(data.splitlines()), _SAMPLE_LINES))[:_SAMPLE_BYTES]
    # The digits, delimiters and repeats of a table would drown the words.
    words = dict.fromkeys(_non_ascii(_WORD.findall(sample)))
    if not words:
        return WINDOWS  # only signs that stand alone, such as £ and °
    guesses = chardet.detect_all(
        b" %b " % b" ".join(words),
        ignore_threshold=True,
        include_encodings=(WINDOWS, *_RIVALS.split()),
        compat_names=False,
        no_match_encoding=None,
    )
    best = guesses[0]["confidence"]
    enough = max(best * _LEAST_SHARE, best - _WIDEST_GAP)
    likely = [guess["encoding"] for guess in guesses if guess["confidence"] >= enough]
    return WINDOWS if WINDOWS in likely else UTF8


def utf8_line(data: bytes) -> int | None:
    """The first line that is UTF-8 and not ASCII, counted from 0. Windows-1252 would garble it."""
    if data.decode(errors="ignore").isascii():
        return None
    lines = enumerate(data.splitlines())
    return next((at for at, line in lines if not line.isascii() and _is_utf8(line)), None)


def _non_ascii(texts: list[bytes]) -> Iterator[bytes]:
    return (text for text in texts if not text.isascii())


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
