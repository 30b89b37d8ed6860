"""Split free text into terms, which are its words and its pairs of neighbouring words.

Stored models look these terms up, so the rules here are part of the model file's format.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fm_core.encoding.parsing.cells import MISSING_SPELLINGS
from fm_core.encoding.string_array import StringArray
from fm_core.jit.compiler import kernel
from fm_core.jit.hashing import hash_span

STOP = "|"
"""No pair reaches across this mark."""
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai and Lao, Myanmar, Khmer
    "\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"  # Kana and Han
    "\u2600-\u27bf\U0001f300-\U0001faff"  # Emoji
)
"""Without spaces, each character is taken as a word, and the pairs catch most real words."""
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_OTHER_MARKS = re.compile(
    "[\x80-\xbf\u060c\u061f\u0964\u0f0b\u2000-\u25ff\u3000-\u303f\ufe0f\ufffd]"
)
_PIECE = re.compile(r"(?s).{1,200}\S{0,56}")
"""Normalising takes quadratic time on a run of accents, so it goes a piece at a time."""
_STOP, _SPACE = ord(STOP), ord(" ")
_ASCII_RULES = bytes(
    byte if byte > 127 or chr(byte).isalnum() or chr(byte) in f"!?{STOP}" else _SPACE
    for byte in range(256)
).lower()
_ENDING = StringArray.of([]).data.tobytes()


class Terms(NamedTuple):
    """The terms of some texts, with any repeats.

    Attributes:
        indptr: Where each text's terms start.
        keys: uint64. Each term's hash, as `StringArray.keys` gives it.
        spans: (terms, 2). Where each term starts and ends in `text`.
        text: The texts' words.
    """

    indptr: np.ndarray
    keys: np.ndarray
    spans: np.ndarray
    text: bytes

    def texts(self, chosen: np.ndarray) -> StringArray:
        """Spell out the terms at these positions."""
        terms = [self.text[start:end] for start, end in self.spans[chosen].tolist()]
        return StringArray(np.frombuffer(b"\0".join([*terms, _ENDING]), np.uint8), len(terms))


def count_words(text: str) -> float:
    """Estimate the words in a text, where a URL is one. Two unspaced characters make a word."""
    spaced, n_unspaced = _UNSPACED_CHARACTER.subn("", text)
    return len(spaced.split()) + n_unspaced / 2


def _words(text: str) -> bytes:
    """Rewrite a text as lower-case words between single spaces. "!" and "?" count as words."""
    if text in MISSING_SPELLINGS:
        return b""
    if not text.isascii():
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in _PIECE.findall(text))
        text = _OTHER_MARKS.sub(" ", text.casefold().replace("\u2019", ""))
        text = _UNSPACED_CHARACTER.sub(r" \g<0> ", text)
    spaced = text.encode().translate(_ASCII_RULES, b"'").replace(b"!", b" ! ").replace(b"?", b" ? ")
    return b" ".join(spaced.split())


@kernel
def _find_terms(
    text: np.ndarray, namespace: int, indptr: np.ndarray, keys: np.ndarray, spans: np.ndarray
) -> int:
    """Fill the arrays of `Terms` for texts that each end in NUL, and return the count of terms."""
    at = count = indptr[0] = 0
    for row in range(len(indptr) - 1):
        previous = -1
        while text[at]:
            start = at
            while text[at] and text[at] != _SPACE and text[at] != _STOP:
                at += 1
            if at > start:
                for first in (start, previous):
                    if first >= 0:
                        keys[count] = hash_span(text, first, at, namespace)
                        spans[count, 0], spans[count, 1] = first, at
                        count += 1
            previous = start if at > start and text[at] == _SPACE else -1
            at += text[at] != 0
        indptr[row + 1], at = count, at + 1
    return count


def find_terms(texts: Sequence[str], namespace: int = 0) -> Terms:
    text = b"\0".join([*map(_words, texts), _ENDING])
    room = len(text)  # A word and what follows it take at least two bytes, and give two terms.
    indptr, keys = np.empty(len(texts) + 1, np.int64), np.empty(room, np.uint64)
    spans = np.empty((room, 2), np.int64)
    count = _find_terms(np.frombuffer(text, np.uint8), namespace, indptr, keys, spans)
    return Terms(indptr, keys[:count], spans[:count], text)
