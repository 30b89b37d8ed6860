"""Match the booleans, dates and times that each format spells in its own way.

A CSV file has 2024-01-31 where a pandas frame has 2024-01-31T00:00:00, and an INT8 tensor has 1
where JSON has true. A vocabulary keeps the spelling that it was trained on, and takes the others.
"""

import math
import re
from itertools import takewhile

from fm_core.encoding.parsing.cells import BOOLEANS
from fm_core.encoding.parsing.dates import parse_date
from fm_core.encoding.string_array import StringArray

_BITS = {"0": 0.0, "1": 1.0, **BOOLEANS}
_ISO_8601 = re.compile(r"(\d{4}-\d\d-\d\d([T ]|$))?(\d\d:\d\d[\d:.]*(Z| ?[-+][\d:]+)?)?")
_MAX_BYTES = 64
"""Any date fits in this many bytes."""
_MAX_VALUES = 100_000
"""Larger vocabularies get no aliases, since every value is parsed when an unseen one comes."""


class Aliases:
    """The other spellings of a vocabulary's values.

    There are none unless every value is a boolean, 0, 1, or an ISO 8601 date or time.
    """

    def __init__(self, vocabulary: StringArray) -> None:
        first = vocabulary.data[:_MAX_BYTES].tobytes().partition(b"\0")[0].decode(errors="replace")
        values = vocabulary.to_list() if len(vocabulary) <= _MAX_VALUES and _meaning(first) else []
        meanings = list(takewhile(bool, map(_meaning, values)))
        if len(meanings) < len(values):
            meanings, values = [], []
        self._own = set(values)
        # The order is reversed so that the most frequent spelling wins.
        self._spellings = dict(zip(meanings[::-1], values[::-1], strict=True))

    def resolve(self, text: str) -> str:
        """Return the vocabulary's spelling of a canonical text, or else the text itself."""
        if not self._spellings or text in self._own:
            return text
        return self._spellings.get(_meaning(text), text)

    def resolve_all(self, texts: StringArray) -> StringArray:
        return StringArray.of([*map(self.resolve, texts.to_list())]) if self._spellings else texts


def _meaning(text: str) -> tuple[str, float] | None:
    """Return the boolean or the moment that text stands for, if it stands for one."""
    if text in _BITS:
        return "boolean", _BITS[text]
    seconds = parse_date(text, None) if text and _ISO_8601.fullmatch(text) else math.nan
    return None if math.isnan(seconds) else ("time", seconds)
