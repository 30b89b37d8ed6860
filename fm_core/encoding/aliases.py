"""Categories that each format spells in its own way: booleans, dates and times.

A CSV file has 2024-01-31 where a pandas frame has 2024-01-31T00:00:00, and an INT8 tensor has 1
where JSON has true. A vocabulary keeps the spelling that it was trained on, and takes the others.
"""

import math
import re
from itertools import takewhile

from fm_core.encoding.parsing.cells import BOOLEANS
from fm_core.encoding.parsing.dates import read_date
from fm_core.encoding.string_array import StringArray

_BITS = {"0": 0.0, "1": 1.0, **BOOLEANS}
_ISO_8601 = re.compile(r"(\d{4}-\d\d-\d\d([T ]|$))?(\d\d:\d\d[\d:.]*(Z| ?[-+][\d:]+)?)?")
_LONGEST = 64  # bytes; any date fits
_MOST_VALUES = 100_000  # each is parsed once, when the first unseen value comes

Meaning = tuple[str, float]


class Aliases:
    """Empty unless a vocabulary holds only booleans, only 0 and 1, or only ISO dates and times."""

    def __init__(self, vocabulary: StringArray) -> None:
        first = vocabulary.data[:_LONGEST].tobytes().partition(b"\0")[0].decode(errors="replace")
        values = vocabulary.to_list() if len(vocabulary) <= _MOST_VALUES and _meaning(first) else []
        meanings = list(takewhile(bool, map(_meaning, values)))
        if len(meanings) < len(values):
            meanings, values = [], []
        self._own = set(values)
        # In reverse, so that the most frequent spelling wins.
        self._spellings = dict(zip(meanings[::-1], values[::-1], strict=True))

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def resolve(self, text: str) -> str:
        """The vocabulary's spelling of a canonical text, or else the text itself."""
        if not self._spellings or text in self._own:
            return text
        return self._spellings.get(_meaning(text), text)

    def resolve_all(self, texts: StringArray) -> StringArray:
        return StringArray.of([self.resolve(text) for text in texts.to_list()]) if self else texts


def _meaning(text: str) -> Meaning | None:
    if text in _BITS:
        return "boolean", _BITS[text]
    seconds = read_date(text, None) if text and _ISO_8601.fullmatch(text) else math.nan
    return None if math.isnan(seconds) else ("time", seconds)
