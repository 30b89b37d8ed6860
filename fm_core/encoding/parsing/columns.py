"""Parse a column's distinct cells as numbers or dates."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fm_core.data.table import Chunk, Column
from fm_core.encoding.parsing.cells import UnreadableError, canonical, is_blank, to_text
from fm_core.encoding.parsing.dates import infer_day_first, parse_date
from fm_core.encoding.parsing.numbers import DecimalEvidence, Notation, infer_mark, parse_numbers
from fm_core.encoding.parsing.scalars import number_text
from fm_core.errors import DataError, quoted

if TYPE_CHECKING:
    import polars as pl

_PLAIN_ISO = r"^(19|20)[0-9]{2}(-[0-9]{2}){2}[ T][0-9]{2}(:[0-5][0-9]){2}(\.[0-9]{1,6})?Z?$"
_FEW_CELLS = 200


class ParsedColumn(NamedTuple):
    """The numbers in a column's distinct cells.

    Attributes:
        numbers: One number, or one row of numbers, for each cell. NaN stands for a cell that is
            missing or could not be parsed.
        unparsed: The canonical text of each cell that could not be parsed, by its position.
        notation: How the column turned out to be written.
    """

    numbers: np.ndarray
    unparsed: dict[int, str]
    notation: Notation


ColumnParser = Callable[[str, "pl.Series", Notation, DecimalEvidence], ParsedColumn]
"""A parser takes a column's name, its cells, its notation so far, and its table's evidence."""


def evidence_of(chunk: Chunk) -> DecimalEvidence:
    cells = [column.values for column in chunk.columns.values()]
    return DecimalEvidence(chunk.decimal_hint, lambda: (c for c in cells if not c.dtype.is_float()))


def holds_lists_error(name: str) -> DataError:
    return DataError(f"Column {quoted(name)} holds lists, where single values are expected.")


def require_single_values(name: str, column: Column) -> Column:
    """Return the column, or raise DataError if its cells are lists."""
    if column.indptr is not None:
        raise holds_lists_error(name)
    return column


def unparsed_tokens(cells: "pl.Series", numbers: np.ndarray) -> dict[int, str]:
    """Return the cells that gave NaN although they are not blank, by position."""
    failed = np.flatnonzero(np.isnan(numbers))
    texts = cells.gather(failed).to_list() if len(failed) else []
    pairs = zip(failed.tolist(), texts, strict=True)
    return {at: canonical(to_text(text)) for at, text in pairs if not is_blank(text)}


def parse_floats(floats: np.ndarray, known: Notation) -> ParsedColumn:
    """Take a column that already holds floats. Infinities count as unparsed tokens."""
    infinite = np.isinf(floats)
    unparsed = {at: number_text(float(floats[at])) for at in np.flatnonzero(infinite).tolist()}
    return ParsedColumn(np.where(infinite, np.nan, floats), unparsed, known)


def parse_number_column(
    name: str, cells: "pl.Series", known: Notation, evidence: DecimalEvidence
) -> ParsedColumn:
    """Parse cells as numbers, after inferring their decimal mark."""
    if cells.dtype.is_float():
        return parse_floats(cells.to_numpy(), known)
    cells = cells.fill_null("")
    mark = infer_mark(name, cells, known, evidence)
    numbers, notation = parse_numbers(cells, mark), Notation(mark, evidence.hint) if mark else known
    return ParsedColumn(numbers, unparsed_tokens(cells, numbers), notation)


def _parse_plain_iso(cells: "pl.Series") -> np.ndarray:
    """Let Polars parse the usual timestamps, which is many times faster. Others give NaN."""
    seconds = np.full(len(cells), np.nan)
    if len(cells) >= _FEW_CELLS:
        plain = np.flatnonzero(cells.str.contains(_PLAIN_ISO).to_numpy())
        texts = cells.gather(plain).str.replace("T", " ", literal=True).str.strip_suffix("Z")
        moments = texts.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
        seconds[plain] = moments.dt.epoch("us").to_numpy() / 1e6
    return seconds


def parse_date_column(
    name: str, cells: "pl.Series", known: Notation, evidence: DecimalEvidence
) -> ParsedColumn:
    """Parse cells as seconds since 1970, after inferring the order of day and month."""
    cells = cells.cast(str).fill_null("")
    seconds = _parse_plain_iso(cells)
    others = np.flatnonzero(np.isnan(seconds))
    texts = cells.gather(others).to_list()
    if (day_first := infer_day_first(texts)) is not None:
        known = known._replace(day_first=day_first)
    try:
        seconds[others] = [parse_date(text, known.day_first) for text in texts]
    except UnreadableError as problem:
        raise DataError(f"In column {quoted(name)}, {problem}") from None
    return ParsedColumn(seconds, unparsed_tokens(cells, seconds), known)
