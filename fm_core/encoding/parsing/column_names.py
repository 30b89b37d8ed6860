"""When two column names are the same, for files, frames, dicts and options alike."""

from collections import defaultdict
from collections.abc import Collection, Iterable


def clean_name(name: object) -> str:
    """A heading or a dict's key as a column's name."""
    return str(name).strip()


def pair_up(wanted: Collection[str], present: Collection[str]) -> dict[str, str]:
    """The present name for each wanted one that has an exact match, or just one near match.

    A near match differs only in letter case and spaces.
    """
    there = set(present)
    pairs = {name: name for name in wanted if name in there}
    if len(pairs) < len(wanted):
        spare = _by_fold(name for name in present if name not in pairs)
        for folded, names in _by_fold(name for name in wanted if name not in pairs).items():
            if len(names) == len(spare[folded]) == 1:
                pairs[names[0]] = spare[folded][0]
    return pairs


def _by_fold(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups["".join(name.casefold().split())].append(name)
    return groups
