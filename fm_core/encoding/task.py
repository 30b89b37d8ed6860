"""What the surveyed target asks for: the task, the positive label, the scale and the bounds."""

from dataclasses import replace

import numpy as np

from fm_core.encoding.inference import (
    Numbers,
    commonest,
    dialect_of_survey,
    measure_kind,
    numbers_in,
    strays_are_few,
    with_booleans_as_bits,
)
from fm_core.encoding.matching import listed
from fm_core.encoding.parsing.cells import text_of
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.stats import ColumnStats, CountsByForm, cells_in
from fm_core.encoding.target import MEANS_YES, Target, label_text, target_column
from fm_core.errors import DataError, OptionError, quoted
from fm_core.options import Options

_MOST_SPELLINGS = 64  # of two labels
_RATING_LEVELS = range(3, 12)
_RATING_ROWS = 1.5  # for each level, so that a short list of 1, 2, 3, 4 is not taken for ratings
_RATING_TOP = 10


def infer_target(survey: ColumnStats, options: Options) -> Target:
    name = target_column(options, survey.columns, bool(survey.sparse))
    target = Target(name, "ranking", weight=options.weight, weight_decimal=options.decimal)
    if name is None:
        return target
    forms = survey.columns[name]
    if options.task != "regression":  # one file may have true where another has 1
        forms = with_booleans_as_bits(forms, numeric=False)
    if options.task == "regression" and options.positive is not None:
        raise OptionError("Task regression has no positive label. Omit positive.")
    labels = _labels(forms)
    wants_classes = options.task == "binary" or options.positive is not None
    if options.task != "regression":
        if len(labels) <= 2:
            positive, negative = _classes(name, labels, survey, options)
            return replace(target, task="binary", positive=positive, negative=negative)
        if wants_classes or measure_kind(forms) != "numeric":
            raise _too_many_classes(name, labels)
    known = Notation(options.decimal, survey.decimal_hint)
    numbers = numbers_in(name, forms, "numeric", known, dialect_of_survey(survey))
    if numbers.strays:
        if options.task is None and not strays_are_few(numbers):
            raise _too_many_classes(name, labels)
        words = listed(commonest(numbers.strays))
        raise DataError(f"Target {quoted(name)} must hold numbers, but it also holds {words}.")
    if not len(numbers.values):
        raise DataError(f"Target {quoted(name)} holds no numbers.")
    shares = numbers.mass / numbers.mass.sum()
    centre = float((shares * numbers.values).sum())
    spread = float(np.sqrt((shares * (numbers.values - centre) ** 2).sum()))
    bounded = _are_ratings(numbers) if options.clip is None else options.clip
    return replace(
        target,
        task="regression",
        centre=centre,
        scale=spread if spread and len(numbers.values) > 1 else 1.0,
        bounds=(float(numbers.values[0]), float(numbers.values[-1])) if bounded else None,
        notation=numbers.notation,
    )


def _labels(forms: CountsByForm) -> dict[str, str]:
    """The commonest spelling of each frequent label, by its case-folded one."""
    cells = cells_in({form: tally.most_frequent(_MOST_SPELLINGS) for form, tally in forms.items()})
    labels: dict[str, str] = {}
    for text in map(label_text, cells.words.take(cells.by_frequency()).to_list()):
        labels.setdefault(text.casefold(), text)
    return labels


def _too_many_classes(name: str, labels: dict[str, str]) -> DataError:
    return DataError(
        f"Target {quoted(name)} has more than two classes, such as "
        f"{listed(sorted(labels.values())[:5])}. A model predicts a number, or one of two classes."
    )


def _classes(
    name: str, labels: dict[str, str], survey: ColumnStats, options: Options
) -> tuple[str, str]:
    """The positive label and the negative one."""
    shown = " and ".join(quoted(label) for label in sorted(labels.values()))
    if len(labels) < 2:
        skipped = f" ({survey.skipped:,} rows have an empty target)" if survey.skipped else ""
        raise DataError(f"Target {quoted(name)} has only one class, {shown}{skipped}.")
    by_meaning = {MEANS_YES.get(label): label for label in labels}
    polar = by_meaning.keys() == {False, True}
    if options.positive is not None:
        positive = label_text(text_of(options.positive)).casefold()
        if positive not in labels and polar and positive in MEANS_YES:
            positive = by_meaning[MEANS_YES[positive]]
        if positive not in labels:
            given = quoted(options.positive)
            raise OptionError(f"positive is {given}, but target {quoted(name)} holds {shown}.")
    elif polar:
        positive = by_meaning[True]
    elif labels.keys() == {"1", "2"}:
        positive = "2"
    else:
        numeric = measure_kind(survey.columns[name]) == "numeric" and options.task is None
        raise OptionError(
            f"Target {quoted(name)} holds {shown}. Set positive to the one that means yes"
            + (", or set task to regression." if numeric else ".")
        )
    [negative] = labels.keys() - {positive}
    return labels[positive], labels[negative]


def _are_ratings(numbers: Numbers) -> bool:
    """Whether the values are a few levels of a short scale, in whole or half steps."""
    values = numbers.values
    if len(values) not in _RATING_LEVELS or (values * 2 % 1).any():
        return False
    repeated = numbers.counts.sum() >= _RATING_ROWS * len(values)
    even = np.ptp(np.diff(values)) == 0 and np.abs(values).max() <= _RATING_TOP
    return bool(repeated and (even or (values[0] in (0.5, 1) and values[-1] == 5)))
