"""Read vectors from lists of numbers, and from text such as "[0.1, 0.2]" or "0.1|0.2"."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fm_core.data.csr import CSRBatch, indptr_of, take_rows
from fm_core.data.table import Column
from fm_core.jit.hashing import pair_keys

if TYPE_CHECKING:
    import polars as pl

MIN_SAME_LENGTH_SHARE = 0.9
"""Lists are vectors if this share has one length. The others are then taken for mistakes."""
SAMPLE_NUMBERS = 1 << 20
"""A vector's knots and scales come from this many numbers, which is 256 rows of 4,096."""
_BRACKETS, _SEPARATORS = "[](){} \t\r\n", ",;|\t\r\n"
_TO_SPACES = str.maketrans(_SEPARATORS, " " * len(_SEPARATORS))


class NumberLists(NamedTuple):
    """Lists of any lengths, end to end. NaN stands for an item that is not a number."""

    indptr: np.ndarray
    numbers: np.ndarray

    @staticmethod
    def of_lists(column: Column) -> "NumberLists":
        assert column.indptr is not None
        return NumberLists(column.indptr, _floats(column.values)[column.codes])

    @staticmethod
    def of_texts(cells: "pl.Series") -> "NumberLists":
        """Split cells as `split_text` does."""
        texts = cells.cast(str).fill_null("").str.strip_chars(_BRACKETS)
        lists = texts.str.replace_many(list(_SEPARATORS), [" "] * len(_SEPARATORS)).str.split(" ")
        items = lists.explode(empty_as_null=False, keep_nulls=False)
        are_filled = (items != "").to_numpy()
        indptr = indptr_of(are_filled)[indptr_of(lists.list.len().to_numpy())]
        return NumberLists(indptr, _floats(items)[are_filled])

    @property
    def usual_length(self) -> int:
        """The most frequent length of the lists that are not empty, or 0."""
        lengths = np.diff(self.indptr)
        return int(np.bincount(lengths[lengths > 0], minlength=1).argmax())

    def look_like_vectors(self) -> bool:
        """Tell whether they hold numbers and have one length. Whole numbers are taken for ids."""
        lengths, finite = np.diff(self.indptr), self.numbers[np.isfinite(self.numbers)]
        return bool(
            (length := self.usual_length) > 1
            and (lengths == length).sum() >= MIN_SAME_LENGTH_SHARE * np.count_nonzero(lengths)
            and 2 * len(finite) > len(self.numbers)
            and (finite != np.floor(finite)).any()
        )

    def take(self, chosen: np.ndarray) -> "NumberLists":
        rows = take_rows(CSRBatch(self.indptr, np.arange(len(self.numbers), dtype="u4")), chosen)
        return NumberLists(rows.indptr, self.numbers[rows.indices])

    def keys(self) -> np.ndarray:
        """Hash each list."""
        places = np.arange(len(self.numbers)) - np.repeat(self.indptr[:-1], np.diff(self.indptr))
        sums = np.zeros(len(self.numbers) + 1, np.uint64)
        np.cumsum(pair_keys(places, self.numbers.view(np.uint64)), out=sums[1:])
        return pair_keys(0, np.diff(sums[self.indptr]))

    def to_texts(self) -> "pl.Series":
        """Write each list as its numbers joined by "|". None may be empty."""
        import polars as pl

        owners = np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))
        items = pl.DataFrame({"list": owners, "item": pl.Series(self.numbers).cast(str)})
        return items.group_by("list", maintain_order=True).agg("item")["item"].list.join("|")

    def to_matrix(self, length: int) -> np.ndarray:
        """Return a row for each list. It is all NaN unless the list is `length` finite numbers."""
        lengths = np.diff(self.indptr)
        matrix, fits = np.full((len(lengths), length), np.nan), lengths == length
        matrix[fits] = self.numbers[np.repeat(fits, lengths)].reshape(-1, length)
        matrix[~np.isfinite(matrix).all(axis=1)] = np.nan
        return matrix


def split_text(text: str) -> list[str]:
    """Return the items of a vector that is written as JSON, Python, NumPy or PostgreSQL would."""
    return text.strip(_BRACKETS).translate(_TO_SPACES).split()


def _floats(cells: "pl.Series") -> np.ndarray:
    return cells.cast(float, strict=False).to_numpy()
