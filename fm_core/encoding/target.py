"""Read the target column and the row weights."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from fm_core.data.table import SPARSE_LABEL, Chunk, Column
from fm_core.encoding.parsing.cells import canonical
from fm_core.encoding.parsing.column_names import match_names, quoted_list, require_columns
from fm_core.encoding.parsing.columns import evidence_of, parse_number_column, require_single_values
from fm_core.encoding.parsing.numbers import Notation, parse_number
from fm_core.encoding.parsing.scalars import MAX_EXACT_INTEGER, number_text
from fm_core.encoding.string_array import StringArray
from fm_core.errors import DataError, OptionError, quoted
from fm_core.options import Options, Task

_MAX_VALUE = 1e30
"""Larger targets and weights are refused, so that their sums stay finite in float32."""
FROM_ZERO = 0.0, 1e300
"""The bounds of a target that is never negative. JSON has no infinity."""
MEANS_YES = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on", "positive", "pos"), True),
    **dict.fromkeys(("0", "-1", "false", "f", "no", "n", "off", "negative", "neg"), False),
}


def canonical_label(text: str) -> str:
    """Return a class label's one spelling, in which +1 and 1.0 are 1. Letter case is kept."""
    number = parse_number(text, ".")
    is_whole = math.isfinite(number) and number.is_integer() and abs(number) < MAX_EXACT_INTEGER
    return number_text(number) if is_whole else canonical(text)


def named_column(option: str, name: str | None, columns: Collection[str]) -> str | None:
    """Return the column that an option names, as `columns` spells it, or None if it is not set."""
    return None if name is None else require_columns(option, [name], columns)[0]


def target_column(options: Options, columns: Collection[str], sparse: bool) -> str | None:
    """Return the name of the column to predict. Ranking has none."""
    if options.task == "ranking":
        return None
    if options.target is None and not sparse:
        raise OptionError(f"Set target to the column to predict: one of {quoted_list(columns)}.")
    name = SPARSE_LABEL if options.target is None else options.target
    return require_columns("target", [name], columns)[0]


def _read_numbers(chunk: Chunk, name: str, known: Notation, keep: np.ndarray) -> np.ndarray:
    """Return a column's number in each kept row, or raise DataError if a row has none."""
    column = require_single_values(name, chunk.columns[name])
    codes = column.codes[keep]
    numbers = parse_number_column(name, column.values, known, evidence_of(chunk)).numbers[codes]
    if len(bad := codes[~(np.abs(numbers) <= _MAX_VALUE)]):
        cell = column.values[int(bad[0])]
        found = quoted(cell) if cell else "an empty cell"
        raise DataError(f"Column {quoted(name)} needs a number up to {_MAX_VALUE:g}, not {found}.")
    return numbers


def _is_labelled(column: Column) -> np.ndarray:
    if column.values.dtype.is_float():
        return ~np.isnan(column.values.to_numpy())[column.codes]
    return ~StringArray.of_series(column.values).canonical().are_empty()[column.codes]


def select_rows(
    chunk: Chunk, target: str | None, factors: list[str | None], decimal: str | None
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """Find the rows that have a cell in the column `target`, and a weight above zero.

    A row's weight is the product of its cells in the columns `factors`, of which None is passed
    over. Returns a mask of those rows, their weights if there is such a column, and the number of
    rows with an empty target.
    """
    keep = np.ones(chunk.n_rows, bool)
    if target is not None:
        keep = _is_labelled(require_single_values(target, chunk.columns[target]))
    unlabelled = chunk.n_rows - int(keep.sum())
    if not any(factors):
        return keep, None, unlabelled
    weights = np.ones(keep.sum())
    for name in filter(None, factors):
        numbers = _read_numbers(chunk, name, Notation(decimal, chunk.decimal_hint), keep)
        if (numbers < 0).any():
            raise DataError(f"Column {quoted(name)} holds a negative weight, {numbers.min():g}.")
        weights = np.minimum(weights * numbers, _MAX_VALUE)
    counted = weights.astype(np.float32) > 0
    keep[keep] = counted
    return keep, weights[counted], unlabelled


@dataclass(frozen=True)
class Target:
    """What a model predicts, and how targets are encoded for training.

    The fingerprint of the training data hashes this class's repr. Renaming the class or an
    attribute, here or in `Notation`, would therefore change every fingerprint.

    Attributes:
        column: The target column, or None for ranking.
        task: Regression, binary classification or ranking.
        positive: The label that is encoded as 1.
        negative: The label that is encoded as 0.
        centre: A regression target is encoded as (y - centre) / scale.
        scale: The target's standard deviation in training.
        bounds: The range that predictions are clipped to, if any.
        weight: The column of row weights, if any.
        notation: How the target's numbers were written.
        weight_decimal: The decimal mark of the weights, if an option gave it.
        is_rate: Whether a binary target is a share of successes, rather than one of two labels.
        trials: The column of attempts, if the target's column counts the successes among them.
    """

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
    is_rate: bool = field(default=False, repr=False)
    trials: str | None = field(default=None, repr=False)

    @property
    def binary(self) -> bool:
        return self.task == "binary"

    @property
    def is_never_negative(self) -> bool:
        """Whether predictions have a floor of zero and no ceiling, as for counts and amounts."""
        return self.bounds == FROM_ZERO

    def encode(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a mask of the rows that count, and those rows' float32 targets and weights.

        A weight or a number of trials is 1 if the chunk lacks its column.
        """
        if not chunk.n_rows:
            return np.empty(0, bool), np.empty(0, np.float32), np.empty(0, np.float32)
        name = named_column("target", self.column, chunk.columns)
        present = match_names(list(filter(None, [self.weight, self.trials])), chunk.columns)
        factors = [present.get(column or "") for column in (self.weight, self.trials)]
        keep, weights, _ = select_rows(chunk, name, factors, self.weight_decimal)
        ones = np.ones(keep.sum(), np.float32)
        if name is None:
            targets = ones
        elif self.is_rate:
            targets = self._encode_rates(chunk, name, factors[1], keep)
        elif self.binary:
            targets = self._encode_classes(chunk.columns[name], keep)
        else:
            targets = (_read_numbers(chunk, name, self.notation, keep) - self.centre) / self.scale
        return keep, targets.astype(np.float32), ones if weights is None else weights.astype("f4")

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Convert a model's linked scores to predictions in the target's own units."""
        if self.task != "regression":
            return values
        values = values * self.scale + self.centre
        return values if self.bounds is None else values.clip(*self.bounds, out=values)

    def outcomes(self, targets: np.ndarray) -> np.ndarray:
        """Convert encoded targets back to the target's own units. Classes and zeros stay exact."""
        if self.binary:
            return targets
        outcomes = targets.astype(np.float64) * self.scale + self.centre
        return np.where(targets == np.float32(-self.centre / self.scale), 0, outcomes)

    def is_positive(self, text: str) -> bool:
        """Tell which class a label means. A model trained on yes and no also takes 1 and 0."""
        label = canonical_label(text).casefold()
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

    def _encode_rates(
        self, chunk: Chunk, name: str, trials: str | None, keep: np.ndarray
    ) -> np.ndarray:
        labelled = _is_labelled(chunk.columns[name])
        successes, most = (
            _read_numbers(chunk, name, self.notation, labelled),
            np.ones(labelled.sum()),
        )
        if trials:
            most = _read_numbers(
                chunk, trials, Notation(self.weight_decimal, chunk.decimal_hint), labelled
            )
        if len(bad := np.flatnonzero((successes < 0) | (successes > most))):
            limit = f"the {most[bad[0]]:g} of {quoted(trials)}" if trials else "1"
            held = f"{successes[bad[0]]:g}"
            raise DataError(f"Target {quoted(name)} must lie from 0 to {limit}, but holds {held}.")
        return successes[keep[labelled]] / most[keep[labelled]]

    def _encode_classes(self, column: Column, keep: np.ndarray) -> np.ndarray:
        codes = column.codes[keep]
        used = np.flatnonzero(np.bincount(codes))
        classes = np.zeros(len(column.values), np.float32)
        labels = StringArray.of_series(column.values).take(used).to_list()
        classes[used] = [self.is_positive(label) for label in labels]
        return classes[codes]
