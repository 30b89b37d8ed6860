"""Match the keys of dict rows to a model's fields."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from fm_core.encoding.parsing import column_names
from fm_core.errors import DataError

Row = Mapping[Any, Any]


class KeyMatcher:
    """Matches a dict's keys to fields by the rule that matches a file's headings."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields, self._known = fields, frozenset(fields)

        @lru_cache(64)  # Rows repeat their keys.
        def renames(*keys: str) -> dict[str, str]:
            cleaned = {key: column_names.clean_name(key) for key in keys}
            pairs = column_names.match_names(fields, dict.fromkeys(cleaned.values()))
            field_of = {name: field for field, name in pairs.items()}
            return {key: field_of[name] for key, name in cleaned.items() if name in field_of}

        self._renames = renames

    def renamed(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Return the rows with each key spelled as its field is. Other keys stay as they are."""
        for number, row in enumerate(rows, 1):
            if type(row) is not dict and not isinstance(row, Mapping):
                raise DataError(f"Row {number} is a {type(row).__name__}, not a dict.")
        if self._known.issuperset(chain.from_iterable(rows)):
            return rows
        return [self._renamed(row) for row in rows]

    def _renamed(self, row: Row) -> Row:
        renames = self._renames(*map(str, row))
        renamed: dict[Any, Any] = {}
        for key, cell in row.items():
            name = renames.get(str(key), key)
            if renamed.get(name) is None:  # Of "a" and " a", the first with a value counts.
                renamed[name] = cell
        return renamed

    def require_a_field(self, renamed: Sequence[Row]) -> None:
        """Raise DataError if the rows have keys, but none of them is a field.

        Such rows would all get the same prediction, which is surely a mistake.
        """
        if self._known.isdisjoint(chain.from_iterable(renamed)) and any(renamed):
            keys = dict.fromkeys(map(str, chain.from_iterable(renamed)))
            raise column_names.no_field_error(self._fields, column_names.quoted_list(keys))
