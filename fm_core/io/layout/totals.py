"""Detect a last row that holds totals and not data, by adding up the rows above it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
import polars as pl

from fm_core.data.table import Chunk, cell_texts, non_empty_rows, select_rows
from fm_core.io.layout.header import NUMBER
from fm_core.io.notes import with_notes

_TOTAL = re.compile(r"((grand|sub)[ -]?)?total(s|e)?:?", re.IGNORECASE)
_SUM = re.compile(r"(sum|summe|somme|suma|gesamt|totaal|合計|合计|总计):?", re.IGNORECASE)
_SYMBOLS = "$€£¥% "
_TOLERANCE = 0.002
"""A spreadsheet adds up more digits than it shows, so a total matches only this closely."""


def drop_totals_row(chunk: Chunk, earlier: Callable[[], Iterable[Chunk]], file_name: str) -> Chunk:
    """Return a file's last chunk without its row of totals and the empty rows around that.

    A row of totals holds numbers and one label. After a label like Total, one column that adds up
    is enough. So is a gap in a column that has no other gaps, because such a row may hold averages.
    After a label like Sum, half of the numbers must add up.

    `earlier` reads the file's other chunks. It is called only if the last row has such a label.
    """
    at = chunk.n_rows - 1
    if at >= 0 and not any(_row(chunk, at).values()):
        at = _end_of_filled(chunk) - 1
    if at < 0:
        return chunk
    row = _row(chunk, at)
    numbers = {name: cell for name, cell in row.items() if NUMBER.fullmatch(cell.strip(_SYMBOLS))}
    words = {name: cell for name, cell in row.items() if cell and name not in numbers}
    word = min(words.values(), default="")
    is_label = _TOTAL.fullmatch(word) or _SUM.fullmatch(word)
    if not is_label or len({*words.values()}) != 1 or not numbers:
        return chunk

    body = select_rows(chunk, slice(at))
    n_rows, filled, sums = 0, Counter[str](), dict.fromkeys(numbers, np.zeros((2, 2)))
    for above in chain(earlier(), [body]):
        n_rows += int(non_empty_rows(above).sum())
        for name, column in above.columns.items():
            texts, counts = cell_texts(column), np.bincount(column.codes, None, len(column.values))
            if name in words and counts[(texts == word).to_numpy()].any():
                return chunk  # The word is one of the column's categories.
            filled[name] += int(counts[(texts != "").to_numpy()].sum())
            if name in numbers:
                values = _parse_both_ways(texts)
                sums[name] = sums[name] + [values @ counts, (values != 0) @ counts]

    adds_up = sum(_is_sum(numbers[name], *sums[name]) for name in numbers)
    has_gaps = any(not cell and filled[name] == n_rows for name, cell in row.items())
    is_total = (adds_up or has_gaps) if _TOTAL.fullmatch(word) else 2 * adds_up >= len(numbers)
    if n_rows < 2 or not is_total:
        note = f"kept the last row as data, since {word!r} is not the sum of the rows above."
        return with_notes(chunk, f"{file_name}: {note}")
    note = f"{file_name}: skipped the last row, which holds totals."
    return with_notes(select_rows(body, slice(_end_of_filled(body))), note)


def _row(chunk: Chunk, at: int) -> dict[str, str]:
    """Return one row's stripped cells, by column name."""
    cells = {name: column.values[int(column.codes[at])] for name, column in chunk.columns.items()}
    return {name: "" if cell is None else str(cell).strip() for name, cell in cells.items()}


def _end_of_filled(chunk: Chunk) -> int:
    """Return the number of rows up to and including the last one that is not empty."""
    return int(np.flatnonzero(non_empty_rows(chunk)).max(initial=-1)) + 1


def _parse_both_ways(texts: pl.Series) -> np.ndarray:
    """Parse numbers with a decimal point (row 0) and with a decimal comma (row 1).

    Text that is not a number gives 0.
    """
    texts = texts.str.replace_all(rf"[\s{_SYMBOLS}]", "")
    spellings = (
        texts.str.replace_all(",", ""),
        texts.str.replace_all(r"\.", "").str.replace(",", "."),
    )
    numbers = np.array([text.cast(pl.Float64, strict=False).to_numpy() for text in spellings])
    return np.where(np.abs(numbers) < 1e100, numbers, 0)


def _is_sum(cell: str, sums: np.ndarray, terms: np.ndarray) -> bool:
    """Whether the cell is the sum of at least two non-zero terms, with either decimal mark."""
    totals = _parse_both_ways(pl.Series([cell]))[:, 0]
    return bool((np.isclose(totals, sums, rtol=_TOLERANCE) & (terms > 1)).any())
