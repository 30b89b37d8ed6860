"""Infer the task, the positive label, the scale and the bounds from the target's statistics."""

from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.encoding.parsing.cells import to_text
from fm_core.encoding.parsing.column_names import quoted_list
from fm_core.encoding.parsing.columns import parse_number_column
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.stats import ColumnStats
from fm_core.encoding.target import FROM_ZERO, MEANS_YES, Target, canonical_label, target_column
from fm_core.encoding.value_counts import CountsByType, NumberCounts, count_cells
from fm_core.errors import DataError, OptionError, quoted
from fm_core.options import Options

_MAX_LABEL_SPELLINGS = 64
"""Two labels never have more spellings than this, so rarer cells need not be read."""


def infer_target(stats: ColumnStats, options: Options) -> Target:
    """Take two labels for classes and more numbers for regression, unless the options say."""
    name = target_column(options, stats.columns, bool(stats.sparse))
    target = Target(name, "ranking", weight=options.weight, weight_decimal=options.decimal)
    if name is None:
        return target
    if options.task == "regression" and options.positive is not None:
        raise OptionError("Task regression has no positive label. Omit positive.")
    notation = Notation(options.decimal, stats.decimal_hint)
    column = ColumnProfile(name, stats.columns[name], notation, stats.decimal_evidence())
    if options.trials or _holds_rates(column, options):
        notation = column.numbers(parse_number_column).notation
        rate = replace(target, is_rate=True, trials=options.trials, notation=notation)
        return replace(rate, task="binary", positive="1", negative="0")
    if options.task != "regression":
        column = column.with_booleans_as_bits(always=False)  # One file may have true for 1.
        labels = _labels(column.counts)
        if len(labels) <= 2:
            positive, negative = _classes(column, labels, stats.unlabelled, options)
            return replace(target, task="binary", positive=positive, negative=negative)
        if options.task == "binary" or options.positive is not None or not _holds_numbers(column):
            raise DataError(
                f"Target {quoted(name)} has more than two classes, such as "
                f"{quoted_list(sorted(labels.values())[:5])}. A model predicts a number, or one of "
                "two classes."
            )
    numbers = column.numbers(parse_number_column)
    if tokens := quoted_list(numbers.unparsed_tokens()):
        raise DataError(f"Target {quoted(name)} must hold numbers, but it also holds {tokens}.")
    if not len(numbers.values):
        raise DataError(f"Target {quoted(name)} holds no numbers.")
    centre, deviation = numbers.mean_and_deviation()
    bounded = _are_ratings(numbers) if options.clip is None else options.clip
    bounds = (float(numbers.values[0]), float(numbers.values[-1])) if bounded else None
    is_linear = options.model == "linear" or (options.solver, options.model) == (
        "closed_form",
        "auto",
    )
    if options.clip is None and not bounded and not is_linear and numbers.values[0] >= 0:
        bounds = FROM_ZERO
    target = replace(target, task="regression", bounds=bounds, notation=numbers.notation)
    return replace(target, centre=centre, scale=deviation or 1.0)


def grow_target(target: Target, stats: ColumnStats, options: Options) -> Target:
    """Return the target for an update. Its scale stays, and its bounds widen to the new rows."""
    if options.trials and not target.binary:
        raise OptionError("trials needs a binary target, and the base's is a number.")
    target = replace(target, weight=options.weight, trials=options.trials)
    target = replace(target, is_rate=target.is_rate or bool(options.trials))
    if options.decimal:
        notation = Notation(options.decimal, stats.decimal_hint)
        target = replace(target, notation=notation, weight_decimal=options.decimal)
    if target.bounds and target.column is not None:
        both = (*target.bounds, *target_range(target, stats, options))
        target = replace(target, bounds=(min(both), max(both)))
    return target


def target_range(target: Target, stats: ColumnStats, options: Options) -> tuple[float, float]:
    """Return the least and the greatest value of a numeric target in these rows."""
    clip = Options(target=target.column, task="regression", clip=True, decimal=options.decimal)
    bounds = infer_target(stats, clip).bounds
    assert bounds is not None
    return bounds


def _holds_rates(column: ColumnProfile, options: Options) -> bool:
    """Tell whether the target is shares of successes. Unasked, the weights must be their trials."""
    is_asked = options.task == "binary"
    if options.positive is not None or not (is_asked or (options.weight and not options.task)):
        return False
    if len(_labels(column.counts)) <= 2 or not column.looks_like_numbers:
        return False
    numbers = column.numbers(parse_number_column)
    rates, trials = numbers.values, numbers.weight_sums
    if numbers.unparsed or not len(rates) or rates[0] < 0 or rates[-1] > 1 or numbers.are_whole:
        return False
    misses = np.abs(rates * trials - np.round(rates * trials)) > defaults.MAX_COUNT_ERROR
    are_counts = len(rates) > defaults.RATING_LEVELS[-1] and not (trials % 1).any()
    return is_asked or bool(are_counts and misses.mean() < 1 - defaults.MIN_AGGREGATED_SHARE)


def _holds_numbers(column: ColumnProfile) -> bool:
    """Tell whether a column is numbers, perhaps with a few other tokens among them."""
    if not column.looks_like_numbers:
        return False
    numbers = column.numbers(parse_number_column)
    return not numbers.unparsed or numbers.unparsed_are_few()


def _labels(counts: CountsByType) -> dict[str, str]:
    """Return the commonest spelling of each frequent label, by its case-folded spelling."""
    cells = count_cells({t: part.most_frequent(_MAX_LABEL_SPELLINGS) for t, part in counts.items()})
    labels: dict[str, str] = {}
    for text in map(canonical_label, cells.as_texts.take(cells.by_frequency()).to_list()):
        labels.setdefault(text.casefold(), text)
    return labels


def _classes(
    column: ColumnProfile, labels: dict[str, str], unlabelled: int, options: Options
) -> tuple[str, str]:
    """Return the positive label and the negative one."""
    name = quoted(column.name)
    shown = " and ".join(quoted(label) for label in sorted(labels.values()))
    if len(labels) < 2:
        skipped = f" ({unlabelled:,} rows have an empty target)" if unlabelled else ""
        raise DataError(f"Target {name} has only one class, {shown}{skipped}.")
    by_meaning = {MEANS_YES.get(label): label for label in labels}
    is_yes_or_no = by_meaning.keys() == {False, True}
    if options.positive is not None:
        positive = canonical_label(to_text(options.positive)).casefold()
        if positive not in labels and is_yes_or_no and positive in MEANS_YES:
            positive = by_meaning[MEANS_YES[positive]]
        if positive not in labels:
            given = quoted(options.positive)
            raise OptionError(f"positive is {given}, but target {name} holds {shown}.")
    elif is_yes_or_no:
        positive = by_meaning[True]
    elif labels.keys() == {"1", "2"}:
        positive = "2"
    else:
        numeric = column.looks_like_numbers and options.task is None
        raise OptionError(
            f"Target {name} holds {shown}. Set positive to the one that means yes"
            + (", or set task to regression." if numeric else ".")
        )
    [negative] = labels.keys() - {positive}
    return labels[positive], labels[negative]


def _are_ratings(numbers: NumberCounts) -> bool:
    """Tell whether the values are a few levels of a short scale, in whole or half steps."""
    values = numbers.values
    if len(values) not in defaults.RATING_LEVELS or (values * 2 % 1).any():
        return False
    repeated = numbers.counts.sum() >= defaults.MIN_ROWS_PER_RATING_LEVEL * len(values)
    even = np.ptp(np.diff(values)) == 0 and np.abs(values).max() <= defaults.MAX_RATING
    return bool(repeated and (even or (values[0] in (0.5, 1) and values[-1] == 5)))
