"""Hold many texts in one byte array, which kernels can hash and a model file can store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from fm_core.data.csr import CSRBatch, indptr_of, take_rows
from fm_core.encoding.parsing import cells
from fm_core.encoding.parsing.scalars import number_text
from fm_core.jit import hashing
from fm_core.jit.compiler import kernel, read_only
from fm_core.jit.hashing import ABSENT, find_into, hash_strings

if TYPE_CHECKING:
    import polars as pl

PADDING = " " * 8
"""Kernels read eight bytes at a time, so the last text must be followed by this many."""
ENDING = "\0" + PADDING
_LAST_ASCII = 127


@kernel
def look_up(
    table: np.ndarray, text: np.ndarray, namespaces: np.ndarray, keys: np.ndarray, found: np.ndarray
) -> int:
    """Hash each text into `keys`, and write its value in the hash table, or ABSENT, to `found`.

    `text` is laid out as `StringArray.data`, and its texts take the `namespaces` in turn. Returns
    the number of absent texts, or -1 if `text` holds more texts than `keys` has room for.
    """
    read = hash_strings(text, namespaces, keys)
    absent = find_into(table, keys, found)
    return absent if read + 8 == len(text) else -1


@kernel
def _fill_keys(text: np.ndarray, namespaces: np.ndarray, keys: np.ndarray) -> None:
    hash_strings(text, namespaces, keys)


@dataclass(frozen=True)
class StringArray:
    """An immutable array of texts.

    Attributes:
        data: uint8. Each text's UTF-8 bytes and a NUL, and then `PADDING`.
        count: The number of texts.
    """

    data: np.ndarray
    count: int

    def __len__(self) -> int:
        return self.count

    @staticmethod
    def of(texts: Sequence[str]) -> "StringArray":
        joined = "\0".join([*texts, PADDING])
        return StringArray(np.frombuffer(joined.encode(), np.uint8), len(texts))

    @staticmethod
    def of_numbers(numbers: np.ndarray) -> "StringArray":
        return StringArray.of([number_text(number) for number in numbers.tolist()])

    @staticmethod
    def of_series(series: "pl.Series") -> "StringArray":
        """Convert a series of text or floats. A null becomes the empty text."""
        import polars as pl

        if series.dtype == pl.Float64 or series.is_empty():
            return StringArray.of_numbers(series.to_numpy())
        joined = (series.fill_null("") if series.has_nulls() else series).str.join("\0").item()
        data = np.frombuffer((joined + ENDING).encode(), np.uint8)
        if len(data) - np.count_nonzero(data) > len(series):
            replaced = series.str.replace_all("\0", cells.NUL_REPLACEMENT, literal=True)
            return StringArray.of_series(replaced)
        return StringArray(data, len(series))

    @staticmethod
    def concatenate(parts: Sequence["StringArray"]) -> "StringArray":
        bodies = [part.data[: -len(PADDING)] for part in parts]
        return StringArray(np.concatenate([*bodies, _NO_TEXTS.data]), sum(map(len, parts)))

    def to_list(self, limit: int | None = None) -> list[str]:
        count = self.count if limit is None else min(limit, self.count)
        return str(self.data.data, "utf-8").split("\0", count)[:count]

    def to_series(self) -> "pl.Series":
        import polars as pl

        return pl.Series([str(self.data.data, "utf-8")]).str.split("\0")[0].head(self.count)

    def indptr(self) -> np.ndarray:
        """Return the offset at which each text starts, and then that of the padding."""
        return np.concatenate([[0], np.flatnonzero(self.data == 0) + 1])

    def take(self, chosen: np.ndarray) -> "StringArray":
        runs = CSRBatch(np.append(self.indptr(), len(self.data)), read_only(self.data))
        return StringArray(take_rows(runs, np.append(chosen, self.count)).indices, len(chosen))

    def keys(self, namespace: int = 0) -> np.ndarray:
        """Hash each text to 64 bits. Equal texts get different keys in different namespaces."""
        keys = np.empty(self.count, np.uint64)
        _fill_keys(read_only(self.data), np.array([namespace], np.uint32), keys)
        return keys

    def are_empty(self) -> np.ndarray:
        return np.diff(self.indptr()) == 1

    def split(self, codes: np.ndarray, indptr: np.ndarray | None) -> tuple["StringArray", CSRBatch]:
        """Split each text at "|". Return all the pieces, and for each cell its pieces' positions.

        `codes` and `indptr` say which texts each cell holds, as they do in a `Column`.
        """
        separators = self.data == ord(cells.LIST_SEPARATOR)
        firsts = indptr_of(separators | (self.data == 0))[self.indptr()]
        entries = StringArray(np.where(separators, 0, self.data), int(firsts[-1]))
        lists = take_rows(CSRBatch(firsts, np.arange(len(entries), dtype=np.uint32)), codes)
        return entries, lists if indptr is None else CSRBatch(lists.indptr[indptr], lists.indices)

    def canonical(self, keeps_na: bool = False) -> "StringArray":
        """Apply `cells.canonical` to each text.

        Only the texts that it might change go through Python: those with outer spaces or non-ASCII
        characters, those that end like "7.0", and those in the table of fixed spellings.
        """
        indptr = self.indptr()
        first, last = self.data[indptr[:-1]], self.data[indptr[1:] - 2]
        unusual = np.minimum(first, last) <= ord(" ")
        if self.data.max() > _LAST_ASCII:
            unusual |= np.maximum.reduceat(self.data, indptr)[:-1] > _LAST_ASCII
        whole = (last == ord("0")) & _PRECEDES_LAST_ZERO[self.data[indptr[1:] - 3]]
        respelled = hashing.find_all(_spellings_table(), self.keys()) != ABSENT
        candidates = np.flatnonzero(unusual | whole | respelled)
        before = self.take(candidates).to_list() if len(candidates) else []
        after = [cells.canonical(text, keeps_na) for text in before]
        if after == before:
            return self
        order = np.arange(self.count)
        order[candidates] = self.count + np.arange(len(candidates))
        return StringArray.concatenate([self, StringArray.of(after)]).take(order)


_NO_TEXTS = StringArray.of([])
_PRECEDES_LAST_ZERO = np.isin(np.arange(256), list(b".,0"))


@cache
def _spellings_table() -> np.ndarray:
    keys = StringArray.of(list(cells.CANONICAL_SPELLINGS)).keys()
    return hashing.build_table(keys, np.zeros(len(keys)))
