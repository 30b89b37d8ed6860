"""A model's fields, and the features that each one owns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from fm_core.encoding.aliases import Aliases
from fm_core.encoding.basis import Trend
from fm_core.encoding.parsing.cells import BOOLEANS
from fm_core.encoding.parsing.dates import CALENDAR, date_text
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.parsing.scalars import EXACT_IN_FLOAT, number_text
from fm_core.encoding.string_array import StringArray

FieldKind = Literal["categorical", "numeric", "multi", "datetime", "sparse"]

NO_FEATURE = -1
LARGEST_NUMBER = 1e150  # larger numbers count as this one, whose square is still finite


class Vocabulary(NamedTuple):
    """Canonical values, most frequent first. Those that are pooled have the fallback feature."""

    text: np.ndarray  # the bytes of a `Texts`
    features: np.ndarray  # uint32
    counts: np.ndarray  # float32: training rows

    @property
    def texts(self) -> StringArray:
        return StringArray(self.text, len(self.features))


class LinearSpline(NamedTuple):
    """A `Basis` whose parts have been given features."""

    knots: np.ndarray
    knot_features: np.ndarray
    exact: np.ndarray
    exact_features: np.ndarray
    trend: Trend | None = None
    trend_feature: int = NO_FEATURE
    missing: int = NO_FEATURE


NO_VOCABULARY = Vocabulary(StringArray.of([]).data, np.empty(0, np.uint32), np.empty(0, np.float32))
NO_SPLINE = LinearSpline(np.empty(0), np.empty(0, np.uint32), np.empty(0), np.empty(0, np.uint32))


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    kind: FieldKind
    open: bool = False  # whether unseen values are accepted over HTTP
    required: bool = False  # never empty in training
    missing: int = NO_FEATURE
    fallback: int = NO_FEATURE
    vocabulary: Vocabulary = NO_VOCABULARY
    keeps_na: bool = False  # NA is Namibia here
    curves: tuple[
        LinearSpline, ...
    ] = ()  # one for a number; for a date, also one for each of CALENDAR
    notation: Notation = Notation()  # noqa: RUF009 (immutable)
    strays: tuple[str, ...] = ()  # words that training took as missing numbers or dates
    span: tuple[float, float, float] | None = None  # the least, median and greatest number seen

    @property
    def size(self) -> int:
        return len(self.vocabulary.features)

    @property
    def when_absent(self) -> int:
        """The feature of a categorical or multi field that a row does not mention."""
        return self.fallback if self.required else self.missing

    @property
    def trend(self) -> Trend | None:
        """A unit of the number adds 1 / trend.scale to the x of the feature named "trend"."""
        return self.curves[0].trend if self.curves else None

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.vocabulary.texts)

    @property
    def holds_objects(self) -> bool:
        """Whether it was trained on dicts, each of which is a category as JSON text."""
        return self.vocabulary.text[0] == ord("{")

    def number_for(self, word: str) -> float | None:
        """What a canonical word means where a number belongs: NaN if missing, None if unknown.

        Booleans are 1 and 0 in a field that runs from 0 to 1. In a price they are a mistake.
        """
        if word in self.strays:
            return math.nan
        is_flag = self.kind == "numeric" and self.span and {self.span[0], self.span[2]} <= {0, 1}
        return BOOLEANS.get(word) if is_flag else None

    def describe(self) -> dict[str, Any]:
        facts = {"name": self.name, "kind": self.kind, "open": self.open}
        facts |= {"required": self.required, "size": self.size}
        if self.span:
            facts |= {"low": self.shown(self.span[0]), "high": self.shown(self.span[2])}
        if self.trend:
            facts["trend"] = {"centre": self.trend.centre, "scale": self.trend.scale}
        return facts

    def example(self) -> Any:
        if self.span:
            return self.shown(self.span[1])
        if self.kind == "multi":
            return self.vocabulary.texts.to_list(2)
        return next(iter(self.vocabulary.texts.to_list(1)), None)

    def names(self) -> list[tuple[str, int]]:
        values = self.vocabulary.texts.to_list()
        named = list(zip(values, self.vocabulary.features.tolist(), strict=True))
        for part, curve in zip(("near", *CALENDAR), self.curves, strict=False):
            named.append(("trend", curve.trend_feature))
            for word, points, features in (
                (part, curve.knots, curve.knot_features),
                ("exactly", curve.exact, curve.exact_features),
            ):
                text = date_text if self.kind == "datetime" and part == "near" else number_text
                labels = [f"{word} {text(point)}" for point in points.tolist()]
                named += zip(labels, features.tolist(), strict=True)
        named += [("(missing)", self.missing), ("(other)", self.fallback)]
        return [(label, feature) for label, feature in named if feature != NO_FEATURE]

    def shown(self, number: float) -> str | float:
        """A number of this field as a cell would hold it."""
        if self.kind == "datetime":
            return date_text(number)
        return int(number) if number.is_integer() and abs(number) < EXACT_IN_FLOAT else number
