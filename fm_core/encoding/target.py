"""The target column and the row weights."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fm_core.data.table import SPARSE_LABEL, Chunk, Column
from fm_core.encoding.matching import columns_named, listed
from fm_core.encoding.parsing.cells import canonical
from fm_core.encoding.parsing.column_names import pair_up
from fm_core.encoding.parsing.columns import dialect_of, read_number_cells, single_valued
from fm_core.encoding.parsing.numbers import Notation, read_number
from fm_core.encoding.parsing.scalars import EXACT_IN_FLOAT, number_text
from fm_core.encoding.string_array import StringArray
from fm_core.errors import DataError, OptionError, quoted
from fm_core.options import Options, Task

LARGEST = 1e30  # of a target or a weight, so that sums of them stay finite in float32
MEANS_YES = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on", "positive", "pos"), True),
    **dict.fromkeys(("0", "-1", "false", "f", "no", "n", "off", "negative", "neg"), False),
}


class Selection(NamedTuple):
    keep: np.ndarray  # bool: the rows with a target and a weight above zero
    weights: np.ndarray | None  # of the kept rows
    unlabelled: int
    weight_column: str | None


def label_text(text: str) -> str:
    """A label's one spelling, in which +1 and 1.0 are 1. Labels are compared case-folded."""
    number = read_number(text, ".")
    is_whole = math.isfinite(number) and number.is_integer() and abs(number) < EXACT_IN_FLOAT
    return number_text(number) if is_whole else canonical(text)


def target_column(options: Options, columns: Collection[str], sparse: bool) -> str | None:
    if options.task == "ranking":
        return None
    if options.target is None and not sparse:
        raise OptionError(f"Set target to the column to predict: one of {listed(columns)}.")
    name = SPARSE_LABEL if options.target is None else options.target
    return columns_named("target", [name], columns)[0]


def _numbers(chunk: Chunk, name: str, known: Notation, keep: np.ndarray) -> np.ndarray:
    """A column's number in each kept row. There must be one."""
    column = single_valued(name, chunk.columns[name])
    reading = read_number_cells(name, column.values, known, dialect_of(chunk))
    codes = column.codes[keep]
    numbers = reading.numbers[codes]
    if len(bad := codes[~(np.abs(numbers) <= LARGEST)]):
        cell = column.values[int(bad[0])]
        found = quoted(cell) if cell else "an empty cell"
        raise DataError(f"Column {quoted(name)} needs a number up to {LARGEST:g}, not {found}.")
    return numbers


def _is_labelled(column: Column) -> np.ndarray:
    if column.values.dtype.is_float():
        return ~np.isnan(column.values.to_numpy())[column.codes]
    return ~StringArray.of_series(column.values).canonical().are_empty()[column.codes]


def select_rows(
    chunk: Chunk, target: str | None, weight: str | None, decimal: str | None
) -> Selection:
    keep = np.ones(chunk.n_rows, bool)
    if target is not None:
        keep = _is_labelled(single_valued(target, chunk.columns[target]))
    unlabelled = chunk.n_rows - int(keep.sum())
    if weight is None:
        return Selection(keep, None, unlabelled, None)
    [name] = columns_named("weight", [weight], chunk.columns)
    weights = _numbers(chunk, name, Notation(decimal, chunk.decimal_hint), keep)
    if (weights < 0).any():
        raise DataError(f"Column {quoted(name)} holds a negative weight, {weights.min():g}.")
    counted = weights.astype(np.float32) > 0
    keep[keep] = counted
    return Selection(keep, weights[counted], unlabelled, name)


@dataclass(frozen=True)
class Target:
    column: str | None
    task: Task
    positive: str | None = None
    negative: str | None = None
    centre: float = 0.0
    scale: float = 1.0
    bounds: tuple[float, float] | None = None
    weight: str | None = None
    notation: Notation = Notation()  # noqa: RUF009 (immutable)
    weight_decimal: str | None = None

    @property
    def binary(self) -> bool:
        return self.task == "binary"

    def encode(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which rows count, and their targets and weights. Without a weight column, all are 1."""
        if not chunk.n_rows:
            return np.empty(0, bool), np.empty(0, np.float32), np.empty(0, np.float32)
        name = None
        if self.column is not None:
            [name] = columns_named("target", [self.column], chunk.columns)
        weighted = self.weight is not None and pair_up([self.weight], chunk.columns)
        weight = self.weight if weighted else None
        keep, weights, *_ = select_rows(chunk, name, weight, self.weight_decimal)
        ones = np.ones(keep.sum(), np.float32)
        if name is None:
            targets = ones
        elif self.binary:
            targets = self._classes(chunk.columns[name], keep)
        else:
            targets = (_numbers(chunk, name, self.notation, keep) - self.centre) / self.scale
        return keep, targets.astype(np.float32), ones if weights is None else weights.astype("f4")

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Convert a model's linked scores to predictions in the target's own units."""
        if self.task != "regression":
            return values
        values = values * self.scale + self.centre
        return values if self.bounds is None else values.clip(*self.bounds, out=values)

    def outcomes(self, targets: np.ndarray) -> np.ndarray:
        """Convert encoded targets back to the target's own units. Classes stay 0 and 1."""
        return targets if self.binary else targets.astype(np.float64) * self.scale + self.centre

    def is_positive(self, text: str) -> bool:
        label = label_text(text).casefold()
        ours = [str(self.negative).casefold(), str(self.positive).casefold()]
        if label in ours:
            return label == ours[1]
        meanings = [MEANS_YES.get(known) for known in ours]
        if label in MEANS_YES and set(meanings) == {False, True}:
            return MEANS_YES[label] == meanings[1]
        raise DataError(
            f"Target {quoted(self.column)} holds {quoted(text)}, but the model's classes are "
            f"{quoted(self.positive)} and {quoted(self.negative)}."
        )

    def _classes(self, column: Column, keep: np.ndarray) -> np.ndarray:
        codes = column.codes[keep]
        used = np.flatnonzero(np.bincount(codes))
        classes = np.zeros(len(column.values), np.float32)
        labels = StringArray.of_series(column.values).take(used).to_list()
        classes[used] = [self.is_positive(label) for label in labels]
        return classes[codes]
