"""The encoder: raw rows in, sparse features out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fm_core.data.csr import CSRBatch, row_of_entries, take_rows
from fm_core.data.dataset import Dataset
from fm_core.data.table import Chunk
from fm_core.encoding import stored
from fm_core.encoding.assembly import RowAssembler
from fm_core.encoding.fields import Field
from fm_core.encoding.from_chunks import encode_chunk
from fm_core.encoding.from_rows import RowEncoder
from fm_core.encoding.matching import KeyMatcher, Row
from fm_core.encoding.parsing.cells import CellError, Unknown
from fm_core.encoding.sparse import Indices
from fm_core.encoding.target import Target
from fm_core.errors import DataError, OptionError, did_you_mean, quoted

__all__ = ["CellError", "Encoder", "Field", "Target", "Unknown"]

_EXAMPLE_INDICES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    fields: list[Field]
    target: Target
    notes: list[str]
    groups: list[tuple[int, str]]  # each prior group's field and role
    weight: float  # of all the training rows
    group_of: np.ndarray  # int32 (features)
    means: np.ndarray  # float32 (features): the weighted mean x over training rows
    slots: np.ndarray  # the hash table from every field's values to features
    indices: Indices | None = None  # set where rows are libsvm or libffm entries

    @property
    def features(self) -> int:
        return len(self.means)

    @property
    def n_fields(self) -> int:
        return len(self.fields)

    @property
    def sparse(self) -> bool:
        return self.indices is not None

    @cached_property
    def field_of(self) -> np.ndarray:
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
        if name not in self._positions:
            advice = did_you_mean(name, self._positions)
            raise OptionError(f"The model has no field {quoted(name)}.{advice}")
        return self._positions[name]

    def field(self, name: str) -> Field:
        return self.fields[self.position(name)]

    def values(self, field_name: str, limit: int | None = None) -> list[str]:
        """A field's vocabulary, most frequent first."""
        return self.field(field_name).vocabulary.texts.to_list(limit)

    def names(self, field_name: str) -> list[tuple[str, int]]:
        """A field's values or basis labels, each with its feature."""
        if self.indices is None:
            return self.field(field_name).names()
        return self._index_names(self.indices, self.field_of == self.position(field_name))

    def _index_names(self, indices: Indices, chosen: np.ndarray) -> list[tuple[str, int]]:
        features = np.flatnonzero(chosen[: indices.size])
        keys = features if indices.keys is None else indices.keys[features]
        return list(zip(map(indices.label, keys.tolist()), features.tolist(), strict=True))

    def example(self) -> dict[str, Any]:
        if self.indices is None:
            return {field.name: field.example() for field in self.fields}
        named = self._index_names(
            self.indices, np.ones(min(_EXAMPLE_INDICES, self.indices.size), bool)
        )
        return {name: 1 for name, _ in named}

    @cached_property
    def keys(self) -> KeyMatcher:
        return KeyMatcher([field.name for field in self.fields])

    @cached_property
    def _whole(self) -> RowEncoder:
        return RowEncoder(RowAssembler(dict(enumerate(self.fields))), self.slots, self.keys)

    @cached_property
    def _part(self) -> Callable[[frozenset[str]], RowEncoder]:
        # The closure leaves out self: a cycle would keep a retired model mapped.
        fields, slots, keys = self.fields, self.slots, self.keys

        @lru_cache(32)
        def part(only: frozenset[str]) -> RowEncoder:
            chosen = {at: field for at, field in enumerate(fields) if field.name in only}
            return RowEncoder(RowAssembler(chosen), slots, keys)

        return part

    def encode(
        self, chunk: Chunk, only: Collection[str] | None = None
    ) -> tuple[CSRBatch, dict[str, int]]:
        """A chunk's rows, and for each field the number of rows that fell back."""
        if self.indices is None:
            plan = self._whole if only is None else self._part(frozenset(only))
            return encode_chunk(plan.layout, self.slots, chunk)
        if chunk.sparse is None:
            if chunk.n_rows:
                raise DataError("The model reads libsvm or libffm rows, but these are a table.")
            return self.indices.encode_rows(self.slots, [])[0], {}
        rows, unknown = self.indices.encode(self.slots, chunk.sparse)
        if not len(unknown):
            return rows, {}
        return rows, {"features": len(np.unique(row_of_entries(chunk.sparse)[unknown]))}

    def labelled(self, chunk: Chunk) -> Dataset:
        """The rows that have a target and a weight above zero."""
        keep, targets, weights = self.target.encode(chunk)
        rows, _ = self.encode(chunk)
        return Dataset(
            rows if keep.all() else take_rows(rows, np.flatnonzero(keep)), targets, weights
        )

    def encode_rows(
        self, rows: Sequence[Row], only: Collection[str] | None = None
    ) -> tuple[CSRBatch, list[Unknown]]:
        """Encode dicts. Raises CellError for a cell that cannot be read."""
        if self.indices is not None:
            return self.indices.encode_rows(self.slots, rows)
        return (self._whole if only is None else self._part(frozenset(only))).encode(rows)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return stored.flatten(self)

    @classmethod
    def from_stored(cls, manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Encoder":
        return cls(**stored.restore(manifest, arrays))

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder.from_stored, self.to_stored()
