"""Matching column names, where letter case and spaces differ."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from fm_core.errors import OptionError, did_you_mean, quoted

_NAMES_SHOWN = 8


def _by_fold(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups["".join(name.casefold().split())].append(name)
    return groups


def pair_up(wanted: Collection[str], present: Collection[str]) -> dict[str, str]:
    """The present name for each wanted one that has an exact match, or just one near match."""
    there = set(present)
    pairs = {name: name for name in wanted if name in there}
    if len(pairs) < len(wanted):
        spare = _by_fold(name for name in present if name not in pairs)
        for folded, names in _by_fold(name for name in wanted if name not in pairs).items():
            if len(names) == len(spare[folded]) == 1:
                pairs[names[0]] = spare[folded][0]
    return pairs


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
