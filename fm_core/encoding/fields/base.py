"""The interface of a field type, and the registry of the types."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fm_core.data.csr import CSRBatch
from fm_core.encoding.allocator import NO_FEATURE, FeatureAllocator
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.profile import ColumnProfile
from fm_core.options import Options

FIELD_TYPES: dict[str, type["FieldType"]] = {}
"""Every field type that has been imported, by its kind."""


class EntryForm(IntEnum):
    """The entries that a field puts in a row. A row lists its fields by form, in this order."""

    ONE_HOT = 0
    """One feature, with x = 1."""
    SPLINE = 1
    """A few features for each number in the cell. A spline without knots is one dense feature."""
    BAG = 2
    """Any number of features, whose x add up to 1."""
    TERMS = 3
    """Any number of features, whose x have a fixed L2 norm."""


@dataclass(frozen=True, eq=False)
class FieldType(ABC):
    """A type of field. An instance is one field of a model, with the features that it owns.

    To add a type, subclass the class for its form of entries: `OneHotField`, `SplineField` or
    `BagField`. Set `kind`, and write `infer` and the form's other abstract methods. The subclass
    registers itself and may live in any package, but a program must import it before it loads a
    model that uses it. The docstring of `SplineField` has an example.

    Training calls `infer` to choose each column's type, and then `count` and `fit`. An update calls
    `count` and `fit` again on the fitted field. Fields are immutable, so `fit` returns a new one.

    Attributes:
        name: The column's name.
        open: Whether the service accepts values that training did not see.
        required: Whether every training row had a value.
        missing: The feature of a missing value.
        fallback: The feature of unseen and rare values.
        notation: How numbers and dates were written in training.
    """

    kind: ClassVar[str]
    """The type's name in reports and model files. A later class of the same kind replaces it."""
    form: ClassVar[EntryForm]
    json_cell: ClassVar[Literal["scalar", "number", "list", "text", "vector"]] = "scalar"
    """What a request may send: any single value, a number (or text that holds one), a list, a long
    text, or a list of numbers (or text that holds them)."""
    has_vocabulary: ClassVar[bool] = False
    """Whether the field lists its known values, so that a value can be unseen."""
    option: ClassVar[str | None] = None
    """The option that declares a column to be of this type. Only such types are asked about it."""
    priority: ClassVar[float] = 0
    """Inference asks higher priorities first, and then newer classes. Built-in ones are below 0."""
    stored_keys: ClassVar[str] = "name open required missing fallback notation"
    """The model file's key for each attribute, in the attributes' order.

    A subclass that adds attributes appends their keys. An attribute may hold JSON values, tuples of
    them, or a one-dimensional array. Changing a key changes the file format.
    """

    name: str
    open: bool = False
    required: bool = False
    missing: int = NO_FEATURE
    fallback: int = NO_FEATURE
    notation: Notation = Notation()  # noqa: RUF009 (It is immutable.)

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            FIELD_TYPES[cls.kind] = cls

    @classmethod
    @abstractmethod
    def infer(cls, column: ColumnProfile) -> bool:
        """Tell whether a training column is of this type. Most types judge by `column.sample`."""

    def count(self, column: ColumnProfile) -> Any:
        """Read a training column into the counts that `fit` takes."""
        raise NotImplementedError

    def fit(self, counts: Any, allocator: FeatureAllocator, options: Options, limit: int) -> Self:
        """Return the field with features for the counted values, of which `limit` may be new.

        Features that the field already has keep their ids and their meaning. The allocator is told
        every feature's weight sum, so that the encoder knows the average row.
        """
        raise NotImplementedError

    @property
    def size(self) -> int:
        """The number of values in the vocabulary."""
        return 0

    @property
    def span(self) -> tuple[Any, Any, Any] | None:
        """The least, the median and the greatest training value, if the values have an order."""
        return None

    def describe(self) -> dict[str, Any]:
        """Return the field's entry in the training report."""
        facts = {"name": self.name, "kind": self.kind, "open": self.open}
        return facts | {"required": self.required, "size": self.size}

    def example(self) -> Any:
        """Return a valid cell, as JSON would hold it."""
        return None

    def feature_names(self) -> list[tuple[str, int]]:
        """Return each feature with its label. Rare values all name the fallback feature."""
        special = [("(missing)", self.missing), ("(other)", self.fallback)]
        return [(label, feature) for label, feature in special if feature != NO_FEATURE]

    def decode(self, rows: CSRBatch) -> list[Any]:
        """Return a cell for each encoded row, as JSON would hold it, that encodes the same way."""
        raise NotImplementedError

    def typical_cells(
        self, levels: np.ndarray, means: np.ndarray, weights: np.ndarray
    ) -> CSRBatch | None:
        """Return one encoded cell for each quantile level, or None if the field saw no values.

        Intervals put these in the place of an unseen value. `means` holds each feature's mean x,
        and `weights` its linear weight in each posterior draw.
        """
        return None

    def is_valid(self, n_features: int) -> bool:
        """Tell whether a loaded field is safe for kernels, which check no bounds."""
        return True


def infer_field_type(column: ColumnProfile) -> type[FieldType]:
    """Return the first type that accepts the column. The categorical type accepts any."""
    types = sorted(FIELD_TYPES.values(), key=lambda field_type: field_type.priority)[::-1]
    return next(t for t in types if column.declared in (None, t.option) and t.infer(column))


def all_below(end: int, *ids: np.ndarray | list[int]) -> bool:
    """Tell whether every id lies from 0 up to `end`."""
    arrays = [np.asarray(part) for part in ids if len(part)]
    return all(0 <= array.min() <= array.max() < end for array in arrays)
