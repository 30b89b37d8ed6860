"""The encoder, which converts raw rows to sparse features."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, take_rows
from fm_core.data.dataset import Dataset
from fm_core.data.table import Chunk
from fm_core.encoding import stored
from fm_core.encoding.fields.base import FieldType, all_below
from fm_core.encoding.fields.sparse_index import SparseIndex
from fm_core.encoding.fields.vocabulary import VocabularyField
from fm_core.encoding.parsing.cells import UnseenCell
from fm_core.encoding.rows.from_chunks import encode_chunk
from fm_core.encoding.rows.from_dicts import DictRowEncoder
from fm_core.encoding.rows.key_matcher import KeyMatcher, Row
from fm_core.encoding.rows.layout import RowLayout
from fm_core.encoding.target import Target
from fm_core.errors import OptionError, did_you_mean, quoted

_EXAMPLE_INDICES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """A model's fitted fields and target. It never changes, so threads can share it.

    Attributes:
        fields: The fields, in the order of the training columns.
        target: What the model predicts.
        notes: Remarks for the training report.
        groups: The field position and the role of each group of features that share a prior.
        weight: The total weight of the training rows.
        group_of: int32. Each feature's group.
        means: float32. Each feature's weighted mean x over the training rows.
        hash_table: Maps every field's values to features. A field's position is its namespace.
        sparse_index: Reads the rows if they are libsvm or libffm entries, and is None for tables.
    """

    fields: list[FieldType]
    target: Target
    notes: list[str]
    groups: list[tuple[int, str]]
    weight: float
    group_of: np.ndarray
    means: np.ndarray
    hash_table: np.ndarray
    sparse_index: SparseIndex | None = None

    @property
    def n_features(self) -> int:
        return len(self.means)

    @property
    def n_fields(self) -> int:
        return len(self.fields)

    @property
    def sparse(self) -> bool:
        return self.sparse_index is not None

    @cached_property
    def field_of(self) -> np.ndarray:
        """The position of each feature's field."""
        return np.array([field for field, _ in self.groups], np.uint16)[self.group_of]

    @cached_property
    def untrained_fallbacks(self) -> np.ndarray:
        """The fallback and missing features that no training row uses."""
        spare = [feature for field in self.fields for feature in (field.fallback, field.missing)]
        return np.array([at for at in spare if at >= 0 and not self.means[at]], np.uint32)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {field.name: at for at, field in enumerate(self.fields)}

    def position(self, name: str) -> int:
        """Return a field's position, or raise OptionError if there is no such field."""
        if name not in self._positions:
            advice = did_you_mean(name, self._positions)
            raise OptionError(f"The model has no field {quoted(name)}.{advice}")
        return self._positions[name]

    def field(self, name: str) -> FieldType:
        return self.fields[self.position(name)]

    def values(self, field_name: str, limit: int | None = None) -> list[str]:
        """Return a field's vocabulary, most frequent first."""
        field = self.field(field_name)
        return field.vocabulary.texts.to_list(limit) if isinstance(field, VocabularyField) else []

    def feature_names(self, field_name: str) -> list[tuple[str, int]]:
        """Return a field's values or basis labels, each with its feature."""
        if self.sparse_index is None:
            return self.field(field_name).feature_names()
        owned = self.field_of[: self.sparse_index.size] == self.position(field_name)
        return self.sparse_index.feature_names(np.flatnonzero(owned))

    def example(self) -> dict[str, Any]:
        """Return a valid row."""
        if self.sparse_index is None:
            return {field.name: field.example() for field in self.fields}
        first = np.arange(min(_EXAMPLE_INDICES, self.sparse_index.size))
        return {name: 1 for name, _ in self.sparse_index.feature_names(first)}

    @cached_property
    def key_matcher(self) -> KeyMatcher:
        return KeyMatcher([field.name for field in self.fields])

    @cached_property
    def _row_encoder(self) -> Callable[[frozenset[str] | None], DictRowEncoder]:
        """Returns the cached encoder of some fields, or with None of all of them.

        The closure leaves out `self`, since a reference cycle would keep a retired model in memory.
        """
        fields, table, matcher = self.fields, self.hash_table, self.key_matcher
        return lru_cache(32)(lambda only: DictRowEncoder(RowLayout(fields, table, only), matcher))

    @cached_property
    def _whole_row_encoder(self) -> DictRowEncoder:
        """This is kept apart, so that many partial encoders never evict it."""
        return self._row_encoder(None)

    def encode(
        self, chunk: Chunk, only: Collection[str] | None = None
    ) -> tuple[CSRBatch, dict[str, int]]:
        """Encode a chunk, and count for each field the rows whose cell was unseen or unreadable.

        With `only`, the rows hold the entries of those fields alone.
        """
        if self.sparse_index is not None:
            return self.sparse_index.encode_chunk(self.hash_table, chunk)
        encoder = self._whole_row_encoder if only is None else self._row_encoder(frozenset(only))
        return encode_chunk(encoder.layout, chunk)

    def encode_labelled(self, chunk: Chunk) -> Dataset:
        """Encode the rows that have a target and a weight above zero."""
        return self.encode_kept(chunk)[1]

    def encode_kept(self, chunk: Chunk) -> tuple[np.ndarray, Dataset]:
        """The same, after a mask of which rows those are."""
        keep, targets, weights = self.target.encode(chunk)
        rows, _ = self.encode(chunk)
        kept = rows if keep.all() else take_rows(rows, np.flatnonzero(keep))
        return keep, Dataset(kept, targets, weights)

    def decode(self, rows: CSRBatch) -> list[dict[str, Any]]:
        """Return dicts that encode as these rows do. Missing values are None."""
        if self.sparse_index is not None:
            return self.sparse_index.decode(rows)
        columns = [field.decode(rows) for field in self.fields]
        return [
            dict(zip(self._positions, cells, strict=True)) for cells in zip(*columns, strict=True)
        ]

    def encode_rows(
        self, rows: Sequence[Row], only: Collection[str] | None = None
    ) -> tuple[CSRBatch, list[UnseenCell]]:
        """Encode dicts, and list the unseen values. Raises CellError for an unreadable cell."""
        if self.sparse_index is not None:
            return self.sparse_index.encode_rows(self.hash_table, rows)
        encoder = self._whole_row_encoder if only is None else self._row_encoder(frozenset(only))
        return encoder.encode(rows)

    def is_valid(self) -> bool:
        """Tell whether a loaded encoder is safe for kernels, which check no bounds."""
        table, index, n = self.hash_table, self.sparse_index, self.n_features
        return (
            table.shape[1:] == (2,)
            and len(table).bit_count() == 1
            and not table[:, 0].all()
            and table[:, 1].max() < n
            and self.group_of.shape == (n,)
            and all_below(len(self.groups), self.group_of)
            and all_below(self.n_fields, [field for field, _ in self.groups])
            and (index is None or index.size * len(index.powers) == n)
            and (index is None or index.n_fields == self.n_fields)
            and all(field.is_valid(n) for field in self.fields)
        )

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the manifest and the arrays that a model file holds."""
        return stored.write_encoder(self)

    @classmethod
    def from_stored(cls, manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Encoder":
        """Invert `to_stored`. Pickles call this by its module and name, which must stay."""
        return stored.read_encoder(cls, manifest, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder.from_stored, self.to_stored()
