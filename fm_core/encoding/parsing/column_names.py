"""Match column names. Files, frames, dict keys and options all follow the same rule."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from fm_core.errors import DataError, OptionError, did_you_mean, quoted

_NAMES_SHOWN = 8


def clean_name(name: object) -> str:
    """Convert a file's heading or a dict's key to a column name."""
    return str(name).strip()


def words_of(name: str) -> list[str]:
    """Split a name such as "userId" or "created_at" into its words, in lower case."""
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def match_names(wanted: Collection[str], present: Collection[str]) -> dict[str, str]:
    """Map each wanted name to the present name that equals it, or to its only near match.

    A near match differs only in letter case and spaces.
    """
    there = set(present)
    pairs = {name: name for name in wanted if name in there}
    if len(pairs) < len(wanted):
        spare = _group_by_folded(name for name in present if name not in pairs)
        for folded, names in _group_by_folded(name for name in wanted if name not in pairs).items():
            if len(names) == len(spare[folded]) == 1:
                pairs[names[0]] = spare[folded][0]
    return pairs


def _group_by_folded(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups["".join(name.casefold().split())].append(name)
    return groups


def require_columns(option: str, names: Collection[str], present: Collection[str]) -> list[str]:
    """Return the columns that an option names, or raise OptionError if one does not exist."""
    pairs = match_names(dict.fromkeys(names), present)
    for name in names:
        if name not in pairs:
            advice = did_you_mean(name, present) or f" The columns are {quoted_list(present)}."
            raise OptionError(f"There is no {option} column {quoted(name)}.{advice}")
    return list(pairs.values())


def quoted_list(names: Collection[str]) -> str:
    """Quote the first few names for a message, and say how many more there are."""
    shown = [quoted(name) for name, _ in zip(names, range(_NAMES_SHOWN), strict=False)]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return ", ".join(shown) + more


def no_field_error(fields: Collection[str], found: str) -> DataError:
    names = quoted_list(fields)
    return DataError(f"The rows have none of the model's fields ({names}). They have {found}.")
