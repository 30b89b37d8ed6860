"""Giving features to the values of categorical and multi fields."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.basis import rows_for_own_feature
from fm_core.encoding.fields import NO_FEATURE, Field, Vocabulary
from fm_core.encoding.matching import listed
from fm_core.encoding.parsing.cells import LONGEST_NORMALISED
from fm_core.encoding.value_counts import ValueCounts, combine
from fm_core.errors import quoted
from fm_core.jit.hashing import ABSENT, build, find_all

_MOST_COMPARED = 2000  # larger vocabularies hold ids, in which case often counts


@dataclass(frozen=True)
class Values:
    """A field's old and new values together, most frequent first."""

    tally: ValueCounts  # counts are over all rows so far, mass only over the new ones
    features: np.ndarray  # ABSENT where a value has none of its own yet
    deserving: np.ndarray  # the positions of the values that should get one


def gather_values(field: Field, seen: ValueCounts, min_count: int | None) -> Values:
    seen = seen.respelled(field.aliases.resolve_all(seen.words.canonical(field.keeps_na)))
    if (empty := seen.words.are_empty()).any():
        seen = seen.take(np.flatnonzero(~empty))
    old = field.vocabulary
    known = ValueCounts.of_texts(old.texts, old.counts.astype(np.float64), np.zeros(field.size))
    tally = combine([known, seen])
    tally = tally.take(tally.by_frequency())
    own = old.features != field.fallback
    features = find_all(build(known.keys[own], old.features[own]), tally.keys)
    featureless = features == ABSENT
    if min_count is None:
        min_count = rows_for_own_feature(tally.counts[featureless])
    deserving = featureless & (tally.counts >= min_count) & (tally.mass > 0)
    return Values(tally, features, np.flatnonzero(deserving))


def _look_alikes(tally: ValueCounts) -> list[str]:
    """Values that differ only in letter case, width, spaces or a closing dot."""
    by_look = defaultdict(list)
    for value in tally.words.to_list() if len(tally) <= _MOST_COMPARED else ():
        if len(value) <= LONGEST_NORMALISED:
            look = "".join(unicodedata.normalize("NFKC", value).casefold().split()).rstrip(".")
            by_look[look].append(value)
    return [value for values in by_look.values() if len(values) > 1 for value in values]


def extend_vocabulary(
    ledger: FeatureAllocator, at: int, field: Field, values: Values, room: int
) -> Field:
    """The field with features for up to `room` more values."""
    tally, features = values.tally, values.features.copy()
    chosen = values.deserving[:room]
    features[chosen] = ledger.add(at, "value", len(chosen))
    if field.fallback == NO_FEATURE:
        missing, fallback = ledger.add(at, "value", 2).tolist()
        field = replace(field, missing=missing, fallback=fallback)
    pooled = features == ABSENT
    features[pooled] = field.fallback
    ledger.credit(features, tally.mass)
    ledger.credit(field.fallback, tally.dropped)
    had_gaps = ledger.credit_rest(field.missing, tally.mass.sum() + tally.dropped)

    crowded = len(values.deserving) > room
    if crowded:
        tally, features = tally.take(np.flatnonzero(~pooled)), features[~pooled]
    name = quoted(field.name)
    if crowded or tally.pruned:
        ledger.notes.append(
            f"Field {name} has too many values for the memory budget. It keeps the "
            f"{len(tally):,} most frequent, and is open."
        )
    elif not len(tally):
        ledger.notes.append(f"Column {name} is empty in every row.")
    elif pooled.all() and not field.open:
        ledger.notes.append(
            f"No value of {name} recurs often enough to learn from. Drop it, or list it in open "
            "so that new values are accepted."
        )
    if alike := _look_alikes(tally):
        ledger.notes.append(f"Column {name} keeps apart values that look alike: {listed(alike)}.")
    return replace(
        field,
        open=field.open or crowded or tally.pruned or not len(tally),
        required=field.required and not had_gaps,
        vocabulary=Vocabulary(tally.words.data, features, tally.counts.astype(np.float32)),
    )
