"""What the encoders of JSON texts take and give. A text is one JSON row, or a list of rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from time import thread_time
from typing import Any, NamedTuple, Protocol

from pydantic_core import from_json

from fm_core.data.csr import CSRBatch
from fm_core.errors import DataError

_MAX_READING_SECONDS, _CELLS_PER_CHECK = 0.01, 64


class JSONLimits(NamedTuple):
    """The caller's limits. A text that may pass one of the first two is declined.

    Attributes:
        max_length: The most characters in a string.
        max_items: The most items in a list, or entries in a libsvm row.
        max_listed: The most unseen cells to list for one text.
    """

    max_length: int
    max_items: int
    max_listed: int


class EncodedTexts(NamedTuple):
    """The rows of several texts, and their unseen values and absent required keys.

    Attributes:
        rows: The texts' rows, end to end. Those of a declined text mean nothing.
        row_counts: How many of those rows each text has.
        unseen_counts: Each text's number of unseen cells. It is negative if the text is declined.
        unseen: Each text's unseen cells, as JSON objects of row, field and value between commas.
        unseen_by_field: The number of unseen cells of each field, in the texts not declined.
    """

    rows: CSRBatch
    row_counts: list[int]
    unseen_counts: list[int]
    unseen: list[bytes]
    unseen_by_field: Mapping[str, int]


class JSONEncoder(Protocol):
    def read(self, texts: Sequence[bytes], fallback: bool) -> EncodedTexts:
        """Encode texts. Without `fallback`, one with an unseen cell in a closed field is declined.

        It may also raise DataError, which declines them all.
        """


class ReadingClock:
    """Limits the processor time in which Python reads cells, as the caller is an event loop."""

    def __init__(self) -> None:
        self._deadline = thread_time() + _MAX_READING_SECONDS

    def blocks(self, cells: list[Any]) -> Iterator[list[Any]]:
        """Yield a few cells at a time. Raises DataError if the time is up before the last."""
        for start in range(0, len(cells), _CELLS_PER_CHECK):
            if start and thread_time() > self._deadline:
                raise DataError("The cells take too long to read.")
            yield cells[start : start + _CELLS_PER_CHECK]


def parse_cells(text: bytes) -> list[Any]:
    """Parse a JSON list of values that a kernel did not read. Raises DataError for a bad one."""
    try:
        cells = from_json(text, allow_inf_nan=False, cache_strings=False)
    except ValueError:
        raise DataError("A value is not valid JSON.") from None
    if float in set(map(type, cells)) and (math.inf in cells or -math.inf in cells):
        raise DataError("A number is too large.")
    return cells


def as_number(cell: Any) -> Any:
    """Convert an integer to a float, as a request's schema does in a field of numbers."""
    return float(cell) if type(cell) is int else cell
