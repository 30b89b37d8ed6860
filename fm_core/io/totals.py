"""Tell a last row of totals from data, by adding up the rows above it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain

import numpy as np
import polars as pl

from fm_core.data.table import Chunk
from fm_core.io.heading import NUMBER
from fm_core.io.notes import with_notes
from fm_core.io.selecting import cell_texts, filled_rows, take

_TOTAL = re.compile(r"((grand|sub)[ -]?)?total(s|e)?:?", re.IGNORECASE)
_SUM = re.compile(r"(sum|summe|somme|suma|gesamt|totaal|合計|合计|总计):?", re.IGNORECASE)
_SIGNS = "$€£¥% "
_ROUNDING = 0.002  # a sheet adds up more digits than it shows


def without_totals(chunk: Chunk, earlier: Callable[[], Iterable[Chunk]], file_name: str) -> Chunk:
    """A file's last chunk, less any row of totals and the empty rows round it.

    `earlier` reads the file's other chunks. It is called only if a word like Total is there.
    """
    at = chunk.n_rows - 1
    if at >= 0 and not any(_row(chunk, at).values()):
        at = _end_of_filled(chunk) - 1
    if at < 0:
        return chunk
    row = _row(chunk, at)
    numbers = {name: cell for name, cell in row.items() if NUMBER.fullmatch(cell.strip(_SIGNS))}
    words = {name: cell for name, cell in row.items() if cell and name not in numbers}
    word = min(words.values(), default="")
    if len({*words.values()}) != 1 or not numbers:
        return chunk
    if not (_TOTAL.fullmatch(word) or _SUM.fullmatch(word)):
        return chunk

    body = take(chunk, slice(at))
    n_rows, filled, sums = 0, Counter[str](), dict.fromkeys(numbers, np.zeros((2, 2)))
    for above in chain(earlier(), [body]):
        n_rows += int(filled_rows(above).sum())
        for name, column in above.columns.items():
            texts, counts = cell_texts(column), np.bincount(column.codes, None, len(column.values))
            if name in words and counts[(texts == word).to_numpy()].any():
                return chunk  # one of the column's categories
            filled[name] += int(counts[(texts != "").to_numpy()].sum())
            if name in numbers:
                values = _readings(texts)
                sums[name] = sums[name] + [values @ counts, (values != 0) @ counts]

    adds_up = sum(_is_sum(numbers[name], *sums[name]) for name in numbers)
    # A row headed Total may hold averages. It then gives itself away by its empty cells.
    has_gaps = any(not cell and filled[name] == n_rows for name, cell in row.items())
    is_total = (adds_up or has_gaps) if _TOTAL.fullmatch(word) else 2 * adds_up >= len(numbers)
    if n_rows < 2 or not is_total:
        note = f"kept the last row as data, since {word!r} is not the sum of the rows above."
        return with_notes(chunk, f"{file_name}: {note}")
    note = f"{file_name}: skipped the last row, which holds totals."
    return with_notes(take(body, slice(_end_of_filled(body))), note)


def _row(chunk: Chunk, at: int) -> dict[str, str]:
    cells = {name: column.values[int(column.codes[at])] for name, column in chunk.columns.items()}
    return {name: "" if cell is None else str(cell).strip() for name, cell in cells.items()}


def _end_of_filled(chunk: Chunk) -> int:
    return int(np.flatnonzero(filled_rows(chunk)).max(initial=-1)) + 1


def _readings(texts: pl.Series) -> np.ndarray:
    """Two rows: the numbers read with a decimal point, and with a decimal comma. Words are 0."""
    texts = texts.str.replace_all(rf"[\s{_SIGNS}]", "")
    spellings = (
        texts.str.replace_all(",", ""),
        texts.str.replace_all(r"\.", "").str.replace(",", "."),
    )
    numbers = np.array([text.cast(pl.Float64, strict=False).to_numpy() for text in spellings])
    return np.where(np.abs(numbers) < 1e100, numbers, 0)


def _is_sum(cell: str, sums: np.ndarray, terms: np.ndarray) -> bool:
    totals = _readings(pl.Series([cell]))[:, 0]
    return bool((np.isclose(totals, sums, rtol=_ROUNDING) & (terms > 1)).any())
