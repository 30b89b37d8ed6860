"""Detect a file's character encoding, which is UTF-8 unless chardet finds it to be Windows-1252.

chardet's other answers are not used. On a table's few distinct words it often mistakes one Asian
encoding for another, and an error that asks for the encoding is better than wrong text.
"""

import io
import re
from itertools import filterfalse, islice
from typing import IO

UTF8, WINDOWS_1252 = "utf-8", "cp1252"
_OTHER_ENCODINGS = "cp932 gb18030 big5hkscs cp949 cp1250 cp1251 cp1253 cp1254 mac_roman cp850"
"""What Excel saves in East Asia and Eastern Europe, and in its Macintosh and MS-DOS formats."""
_MIN_RATIO, _MAX_GAP = 0.3, 0.05
"""Windows-1252 is by far the commonest, so its confidence need only be this near the best."""
_SAMPLE_LINES, _SAMPLE_BYTES = 5000, 1 << 20
_WORD = re.compile(rb"[\x40-\xff]{2,}")
"""A word may include ASCII letters and signs, as the second byte of an Asian character does."""


class UTF8Reader:
    """Transcodes a stream to UTF-8. Bad bytes pass through, so an error can name their line."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")

    def read(self, size: int) -> bytes:
        """Return at least `size` bytes, except at the end of the stream."""
        return self._text.read(size).encode(errors="surrogateescape")


def detect(data: bytes) -> str:
    """Choose between UTF-8 and Windows-1252, from the first lines that are not all ASCII.

    chardet sees only the distinct words that are not ASCII, because a table's digits, delimiters
    and repeats would outweigh them. It is imported late, because importing it is slow.
    """
    if _is_utf8(data) or first_utf8_line(data) is not None:
        return UTF8
    import chardet

    lines = filterfalse(bytes.isascii, data.splitlines())
    sample = b"\n".join(islice(lines, _SAMPLE_LINES))[:_SAMPLE_BYTES]
    words = dict.fromkeys(filterfalse(bytes.isascii, _WORD.findall(sample)))
    if not words:
        return WINDOWS_1252  # There are only symbols that stand alone, such as £ and °.
    guesses = chardet.detect_all(
        b" %b " % b" ".join(words),
        ignore_threshold=True,
        include_encodings=(WINDOWS_1252, *_OTHER_ENCODINGS.split()),
        compat_names=False,
        no_match_encoding=None,
    )
    best = guesses[0]["confidence"]
    enough = max(best * _MIN_RATIO, best - _MAX_GAP)
    likely = [guess["encoding"] for guess in guesses if guess["confidence"] >= enough]
    return WINDOWS_1252 if WINDOWS_1252 in likely else UTF8


def first_utf8_line(data: bytes) -> int | None:
    """Return the index of the first line that is UTF-8 and not ASCII, if there is one.

    Decoding such a line as Windows-1252 would garble it.
    """
    if data.decode(errors="ignore").isascii():
        return None
    lines = enumerate(data.splitlines())
    return next((at for at, line in lines if not line.isascii() and _is_utf8(line)), None)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
