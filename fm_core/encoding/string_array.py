"""Many texts in one byte array, which kernels can key and which maps from disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from fm_core.data.csr import CSRBatch, indptr_of, take_rows
from fm_core.encoding.parsing.cells import LIST_MARK, NUL_STAND_IN, RESPELLED, canonical
from fm_core.encoding.parsing.scalars import number_text
from fm_core.jit import hashing
from fm_core.jit.compiler import kernel
from fm_core.jit.hashing import ABSENT, fill_found, fill_text_keys

if TYPE_CHECKING:
    import polars as pl

PADDING = " " * 8  # kernels read a word at a time
ENDING = "\0" + PADDING
_LAST_ASCII = 127


@kernel
def look_up(
    slots: np.ndarray, text: np.ndarray, spaces: np.ndarray, keys: np.ndarray, found: np.ndarray
) -> int:
    """Fill `keys` and `found`. Returns how many texts are absent, or -1 if there were more."""
    read = fill_text_keys(text, spaces, keys)
    absent = fill_found(slots, keys, found)
    return absent if read + 8 == len(text) else -1


@kernel
def _fill_keys(text: np.ndarray, spaces: np.ndarray, keys: np.ndarray) -> None:
    fill_text_keys(text, spaces, keys)


def read_only(array: np.ndarray) -> np.ndarray:
    """A plain, read-only view: kernels are compiled anew for each other kind of array."""
    view = np.ascontiguousarray(array).view(np.ndarray)
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class StringArray:
    data: np.ndarray  # uint8: each text's UTF-8 and a NUL, then PADDING
    count: int

    def __len__(self) -> int:
        return self.count

    @staticmethod
    def of(texts: Sequence[str]) -> "StringArray":
        return StringArray(
            np.frombuffer("\0".join([*texts, PADDING]).encode(), np.uint8), len(texts)
        )

    @staticmethod
    def of_numbers(numbers: np.ndarray) -> "StringArray":
        return StringArray.of([number_text(number) for number in numbers.tolist()])

    @staticmethod
    def of_series(cells: "pl.Series") -> "StringArray":
        import polars as pl

        if cells.dtype == pl.Float64 or cells.is_empty():
            return StringArray.of_numbers(cells.to_numpy())
        joined = (cells.fill_null("") if cells.has_nulls() else cells).str.join("\0").item()
        data = np.frombuffer((joined + ENDING).encode(), np.uint8)
        if len(data) - np.count_nonzero(data) > len(cells):
            return StringArray.of_series(cells.str.replace_all("\0", NUL_STAND_IN, literal=True))
        return StringArray(data, len(cells))

    @staticmethod
    def joined(parts: Sequence["StringArray"]) -> "StringArray":
        bodies = [part.data[: -len(PADDING)] for part in parts]
        return StringArray(np.concatenate([*bodies, _NO_TEXTS.data]), sum(map(len, parts)))

    def to_list(self, limit: int | None = None) -> list[str]:
        count = self.count if limit is None else min(limit, self.count)
        return str(self.data.data, "utf-8").split("\0", count)[:count]

    def to_series(self) -> "pl.Series":
        import polars as pl

        return pl.Series([str(self.data.data, "utf-8")]).str.split("\0")[0].head(self.count)

    def indptr(self) -> np.ndarray:
        return np.concatenate([[0], np.flatnonzero(self.data == 0) + 1])

    def take(self, chosen: np.ndarray) -> "StringArray":
        runs = CSRBatch(np.append(self.indptr(), len(self.data)), read_only(self.data))
        return StringArray(take_rows(runs, np.append(chosen, self.count)).indices, len(chosen))

    def keys(self, space: int = 0) -> np.ndarray:
        keys = np.empty(self.count, np.uint64)
        _fill_keys(read_only(self.data), np.array([space], np.uint32), keys)
        return keys

    def are_empty(self) -> np.ndarray:
        return np.diff(self.indptr()) == 1

    def split(self, codes: np.ndarray, indptr: np.ndarray | None) -> tuple["StringArray", CSRBatch]:
        """The entries between list marks, and those of each cell. Cells are as in `Column`."""
        marks = self.data == ord(LIST_MARK)
        firsts = indptr_of(marks | (self.data == 0))[self.indptr()]
        entries = StringArray(np.where(marks, 0, self.data), int(firsts[-1]))
        cells = take_rows(CSRBatch(firsts, np.arange(len(entries), dtype=np.uint32)), codes)
        return entries, cells if indptr is None else CSRBatch(cells.indptr[indptr], cells.indices)

    def canonical(self, keeps_na: bool = False) -> "StringArray":
        """`cells.canonical` of each text. Only those that it might change go through Python."""
        indptr = self.indptr()
        first, last = self.data[indptr[:-1]], self.data[indptr[1:] - 2]
        unusual = np.minimum(first, last) <= ord(" ")
        if self.data.max() > _LAST_ASCII:
            unusual |= np.maximum.reduceat(self.data, indptr)[:-1] > _LAST_ASCII
        whole = (last == ord("0")) & _PRECEDES_LAST_ZERO[self.data[indptr[1:] - 3]]
        respelled = hashing.find_all(_respelled_table(), self.keys()) != ABSENT
        doubtful = np.flatnonzero(unusual | whole | respelled)
        before = self.take(doubtful).to_list() if len(doubtful) else []
        after = [canonical(text, keeps_na) for text in before]
        if after == before:
            return self
        order = np.arange(self.count)
        order[doubtful] = self.count + np.arange(len(doubtful))
        return StringArray.joined([self, StringArray.of(after)]).take(order)


_NO_TEXTS = StringArray.of([])
_PRECEDES_LAST_ZERO = np.isin(np.arange(256), list(b".,0"))


@cache
def _respelled_table() -> np.ndarray:
    return hashing.build(StringArray.of(list(RESPELLED)).keys(), np.zeros(len(RESPELLED)))
