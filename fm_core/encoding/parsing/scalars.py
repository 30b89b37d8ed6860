"""Convert Python, NumPy and pandas values to the text and floats that a table holds."""

import json
import math
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from fm_core.errors import DataError

MAX_EXACT_INTEGER = 2**53
"""From this size on, a float cannot tell every integer from the next."""
LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
NARROW_FLOATS = (np.float32, np.float16)

_MAX_DIGITS = 1200
"""Longer integers are refused, because writing one as text takes quadratic time."""
_TOO_LARGE = 10**_MAX_DIGITS
_MISSING_TYPES = ("NAType", "NaTType", "MaskedConstant")
"""These are matched by name, so that pandas is never imported."""


class ScalarError(DataError):
    """A value cannot be converted. The caller adds its row and column to the message."""


def to_scalar(cell: Any) -> str | float | None:
    """Convert a value to text or a float, or to None if it is missing.

    Integers become text, so that long ids keep every digit.
    """
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return float(cell) if cell == cell else None
    if isinstance(cell, NARROW_FLOATS):
        return shortest_decimal(cell) if cell == cell else None
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, np.datetime64 | np.timedelta64):  # A timedelta64 is also an Integral.
        return _from_numpy_time(cell)
    if isinstance(cell, int | Integral):
        if abs(int(cell)) >= _TOO_LARGE:
            raise ScalarError("the number is too large.")
        return str(int(cell))
    if isinstance(cell, Decimal):
        return _from_decimal(cell)
    if isinstance(cell, Real):
        return to_scalar(float(cell))
    if type(cell).__name__ in _MISSING_TYPES:
        return None
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, bytes | bytearray | memoryview):
        return str(cell, "utf-8", "backslashreplace")
    if isinstance(cell, dict | list):
        return _to_json(cell)
    return str(cell)


def shortest_decimal(number: np.floating) -> float:
    """Return the shortest decimal that rounds to a narrow float: 19.99, not 19.989999771118164."""
    return float(np.format_float_scientific(number))


def number_text(number: float) -> str:
    """Write a number as a category: 7.0 is "7", and NaN is the empty text."""
    if number != number:
        return ""
    return repr(number + 0.0).removesuffix(".0")  # Adding zero clears the sign of -0.


def as_list(cell: Any) -> Any:
    """Return the values in a cell of a list column. A single value is a list of one."""
    if isinstance(cell, np.ndarray):
        return cell.ravel()
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)  # A set's own order changes from run to run.
    return cell if isinstance(cell, LIST_TYPES) else [] if cell is None else [cell]


def _from_numpy_time(cell: np.datetime64 | np.timedelta64) -> str | float | None:
    """Convert a moment to ISO 8601 text, and a duration to seconds."""
    if np.isnat(cell):
        return None
    unit, _ = np.datetime_data(cell.dtype)
    if isinstance(cell, np.datetime64):
        value = cell.astype("M8[D]" if unit in ("Y", "M", "W", "D") else "M8[us]").item()
        return value.isoformat() if isinstance(value, date) else str(cell)
    if unit in ("Y", "M"):
        raise ScalarError("a duration in months or years has no fixed length.")
    return float(cell / np.timedelta64(1, "s"))


def _from_decimal(cell: Decimal) -> str | float | None:
    """Convert a Decimal to a float, or to text if it is an integer too long for a float."""
    if cell.is_nan():
        return None
    number = float(cell)
    is_long = MAX_EXACT_INTEGER <= abs(number) < math.inf
    return str(int(cell)) if is_long and cell == int(cell) else number


def _to_json(cell: dict[Any, Any] | list[Any]) -> str:
    try:
        return json.dumps(cell, default=str, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise ScalarError(f"the value cannot be written as JSON ({str(error)[:200]}).") from None
