"""Finding the columns and dict keys that stand for a model's fields or an option's names."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from fm_core.encoding.parsing.column_names import clean_name, pair_up
from fm_core.errors import DataError, OptionError, did_you_mean, quoted

Row = Mapping[Any, Any]

_NAMES_SHOWN = 8


def listed(names: Collection[str]) -> str:
    shown = [quoted(name) for name, _ in zip(names, range(_NAMES_SHOWN), strict=False)]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return ", ".join(shown) + more


def columns_named(option: str, names: Collection[str], present: Collection[str]) -> list[str]:
    """The columns that an option names, all of which must exist."""
    pairs = pair_up(dict.fromkeys(names), present)
    for name in names:
        if name not in pairs:
            advice = did_you_mean(name, present) or f" The columns are {listed(present)}."
            raise OptionError(f"There is no {option} column {quoted(name)}.{advice}")
    return list(pairs.values())


def no_fields(fields: Collection[str], found: str) -> DataError:
    return DataError(
        f"The rows have none of the model's fields ({listed(fields)}). They have {found}."
    )


class KeyMatcher:
    """Matches a dict's keys to fields as a file's headings are matched."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields, self._known = fields, frozenset(fields)

        @lru_cache(64)  # rows repeat their keys
        def renames(*keys: str) -> dict[str, str]:
            pairs = pair_up(fields, dict.fromkeys(map(clean_name, keys)))
            field_of = {name: field for field, name in pairs.items()}
            found = {key: field_of.get(clean_name(key)) for key in keys}
            return {key: field for key, field in found.items() if field is not None}

        self._renames = renames

    def renamed(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The rows with each key spelled as its field is. Keys that match no field stay."""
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
            if renamed.get(name) is None:  # of "a" and " a", the first with a value counts
                renamed[name] = cell
        return renamed

    def require_a_field(self, renamed: Sequence[Row]) -> None:
        """Rows with no field at all would all get one prediction. Only empty ones may ask so."""
        if self._known.isdisjoint(chain.from_iterable(renamed)) and any(renamed):
            keys = dict.fromkeys(map(str, chain.from_iterable(renamed)))
            raise no_fields(self._fields, listed(keys))
