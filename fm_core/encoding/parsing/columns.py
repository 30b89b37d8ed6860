"""Reading a column's distinct cells as numbers or dates."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fm_core.data.table import Chunk, Column
from fm_core.encoding.parsing.cells import UnreadableError, canonical, is_blank, text_of
from fm_core.encoding.parsing.dates import read_date, shows_day_first
from fm_core.encoding.parsing.numbers import Dialect, Notation, decimal_mark, read_numbers
from fm_core.encoding.parsing.scalars import number_text
from fm_core.errors import DataError, quoted

if TYPE_CHECKING:
    import polars as pl


class Reading(NamedTuple):
    numbers: np.ndarray  # NaN where a cell is missing or stray
    strays: dict[int, str]  # the cells that are neither readable nor missing, by position
    notation: Notation


def dialect_of(chunk: Chunk) -> Dialect:
    columns = [column.values for column in chunk.columns.values()]
    return Dialect(chunk.decimal_hint, lambda: (c for c in columns if not c.dtype.is_float()))


def holds_lists(name: str) -> DataError:
    return DataError(f"Column {quoted(name)} holds lists, where single values are expected.")


def single_valued(name: str, column: Column) -> Column:
    if column.indptr is not None:
        raise holds_lists(name)
    return column


def _strays(cells: "pl.Series", numbers: np.ndarray) -> dict[int, str]:
    unread = np.flatnonzero(np.isnan(numbers))
    texts = cells.gather(unread).to_list() if len(unread) else []
    pairs = zip(unread.tolist(), texts, strict=True)
    return {at: canonical(text_of(text)) for at, text in pairs if not is_blank(text)}


def read_floats(floats: np.ndarray, known: Notation) -> Reading:
    infinite = np.isinf(floats)
    strays = {at: number_text(float(floats[at])) for at in np.flatnonzero(infinite).tolist()}
    return Reading(np.where(infinite, np.nan, floats), strays, known)


def read_number_cells(name: str, cells: "pl.Series", known: Notation, dialect: Dialect) -> Reading:
    if cells.dtype.is_float():
        return read_floats(cells.to_numpy(), known)
    cells = cells.fill_null("")
    mark = decimal_mark(name, cells, known, dialect)
    numbers = read_numbers(cells, mark)
    return Reading(
        numbers, _strays(cells, numbers), Notation(mark, dialect.hint) if mark else known
    )


def read_date_cells(name: str, cells: "pl.Series", known: Notation, _: Dialect) -> Reading:
    cells = cells.cast(str).fill_null("")
    texts = cells.to_list()
    shown = shows_day_first(texts)
    day_first = known.day_first if shown is None else shown
    try:
        seconds = np.array([read_date(text, day_first) for text in texts], np.float64)
    except UnreadableError as problem:
        raise DataError(f"In column {quoted(name)}, {problem}") from None
    return Reading(seconds, _strays(cells, seconds), known._replace(day_first=day_first))


READERS = {"numeric": read_number_cells, "datetime": read_date_cells}
