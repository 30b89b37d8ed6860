"""The items that a model can rank without being given candidates."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fm_core.data.csr import CSRBatch, stack_rows, take_rows
from fm_core.data.table import Chunk
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.vocabulary import OneHotField
from fm_core.encoding.parsing.cells import canonical, to_text
from fm_core.encoding.parsing.column_names import match_names, require_columns
from fm_core.encoding.parsing.columns import require_single_values
from fm_core.errors import DataError, OptionError, quoted
from fm_core.options import Options

_NO_ROWS = CSRBatch(np.zeros(1, np.int64), np.empty(0, np.uint32))
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")  # JavaScript reads longer integers wrongly.


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The items of a model.

    Attributes:
        fields: The item field, and then the fields that describe an item.
        ids: Each item's id. They are numbers if every id is a plain integer.
        rows: Each item's entries in those fields.
    """

    fields: list[str]
    ids: list[str] | list[int]
    rows: CSRBatch

    @classmethod
    def collect(
        cls,
        encoder: Encoder,
        options: Options,
        chunks: Iterable[Chunk],
        base: "Catalogue | None" = None,
    ) -> "Catalogue":
        """Items in order of appearance, after the base's. An item's last row describes it."""
        named = [options.item_field or "", *options.item_features]
        fields = require_columns("item", named, [field.name for field in encoder.fields])
        if not isinstance(item := encoder.field(fields[0]), OneHotField):
            raise OptionError(f"item_field {quoted(fields[0])} must be categorical.")
        if base and base.fields != fields:
            raise OptionError("An update keeps the base's item_field and item_features.")
        places, rows = (dict(base._places), base.rows) if base else ({}, _NO_ROWS)
        for chunk in chunks:
            if latest := _last_rows(chunk, item):
                updated = [places.setdefault(name, len(places)) for name in latest]
                encoded, _ = encoder.encode(chunk, only=fields)
                sources = np.arange(len(places))
                sources[updated] = rows.n_rows + np.array(list(latest.values()))
                rows = take_rows(stack_rows([rows, encoded]), sources)
        if not places:
            raise DataError(f"No row has a value for item_field {quoted(fields[0])}.")
        names = list(places)
        return cls(fields, list(map(int, names)) if all(map(_is_integer, names)) else names, rows)

    def places(self, ids: Iterable[object]) -> list[int]:
        """Where these items stand. Ids that the catalogue lacks are passed over."""
        names = (canonical(to_text(id_), keeps_na=True) for id_ in ids)
        return [self._places[name] for name in names if name in self._places]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {str(id_): place for place, id_ in enumerate(self.ids)}


def _last_rows(chunk: Chunk, field: OneHotField) -> dict[str, int]:
    """The last row of each item in the chunk, with the items in order of appearance."""
    heading = match_names([field.name], chunk.columns).get(field.name)
    if heading is None:
        return {}
    column = require_single_values(field.name, chunk.columns[heading])
    codes, firsts = np.unique(column.codes, return_index=True)
    lasts = np.zeros(len(column.values), np.int64)
    np.maximum.at(lasts, column.codes, np.arange(chunk.n_rows))
    codes = codes[np.argsort(firsts)]
    latest: dict[str, int] = {}
    for cell, row in zip(column.values.gather(codes), lasts[codes].tolist(), strict=True):
        if name := canonical(to_text(cell), field.keeps_na):
            latest[name] = max(row, latest.get(name, 0))
    return latest


def _is_integer(name: str) -> bool:
    return _INTEGER.fullmatch(name) is not None
