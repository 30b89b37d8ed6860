"""What a Python, NumPy or pandas value stands for. Readers, encoders and tensors all ask here."""

import json
import math
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from fm_core.errors import DataError

EXACT_IN_FLOAT = 2**53  # from here on, a float cannot tell every integer from the next
LIST_TYPES = (list, tuple, set, frozenset, np.ndarray)
NARROW_FLOATS = (np.float32, np.float16)

_MOST_DIGITS = 1200  # writing out a longer integer takes quadratic time
_TOO_LARGE = 10**_MOST_DIGITS
_MISSING_TYPES = ("NAType", "NaTType", "MaskedConstant")  # by name, so pandas is never imported


class ScalarError(DataError):
    """A value cannot be read. The caller knows its row and column."""


def scalar(cell: Any) -> str | float | None:
    """A value as a table holds it: text, a float, or None if it is missing.

    Integers become text, so that long ids keep every digit.
    """
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return float(cell) if cell == cell else None
    if isinstance(cell, NARROW_FLOATS):
        return widen(cell) if cell == cell else None
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, np.datetime64 | np.timedelta64):  # NumPy counts a duration as an integer
        return _numpy_time(cell)
    if isinstance(cell, int | Integral):
        if abs(int(cell)) >= _TOO_LARGE:
            raise ScalarError("the number is too large.")
        return str(int(cell))
    if isinstance(cell, Decimal):
        return _decimal(cell)
    if isinstance(cell, Real):
        return scalar(float(cell))
    if type(cell).__name__ in _MISSING_TYPES:
        return None
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, bytes | bytearray | memoryview):
        return str(cell, "utf-8", "backslashreplace")
    if isinstance(cell, dict | list):
        return _json(cell)
    return str(cell)


def widen(number: np.floating) -> float:
    """The shortest decimal that rounds to a narrow float: 19.99, not 19.989999771118164."""
    return float(np.format_float_scientific(number))


def number_text(number: float) -> str:
    if number != number:
        return ""
    return repr(number + 0.0).removesuffix(".0")  # adding zero clears the sign of -0


def as_list(cell: Any) -> Any:
    """The values in a cell of a list column. A single value is a list of one."""
    if isinstance(cell, np.ndarray):
        return cell.ravel()
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)  # a set's own order changes from run to run
    return cell if isinstance(cell, LIST_TYPES) else [] if cell is None else [cell]


def _numpy_time(cell: np.datetime64 | np.timedelta64) -> str | float | None:
    if np.isnat(cell):
        return None
    unit, _ = np.datetime_data(cell.dtype)
    if isinstance(cell, np.datetime64):
        value = cell.astype("M8[D]" if unit in ("Y", "M", "W", "D") else "M8[us]").item()
        return value.isoformat() if isinstance(value, date) else str(cell)
    if unit in ("Y", "M"):
        raise ScalarError("a duration in months or years has no fixed length.")
    return float(cell / np.timedelta64(1, "s"))


def _decimal(cell: Decimal) -> str | float | None:
    if cell.is_nan():
        return None
    number = float(cell)
    is_long = EXACT_IN_FLOAT <= abs(number) < math.inf
    return str(int(cell)) if is_long and cell == int(cell) else number


def _json(cell: dict[Any, Any] | list[Any]) -> str:
    try:
        return json.dumps(cell, default=str, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise ScalarError(f"the value cannot be written as JSON ({str(error)[:200]}).") from None
