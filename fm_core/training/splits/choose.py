"""Choose the split from the options and a sample of the rows."""

import math

import numpy as np

from fm_core import defaults
from fm_core.encoding.parsing.dates import DAY
from fm_core.errors import DataError, quoted
from fm_core.losses import Loss
from fm_core.options import Options
from fm_core.training.context import TrainingContext
from fm_core.training.encode import RowSample
from fm_core.training.gate.champion import HELD_OUT, N_STANDINGS, SEEN, UNSEEN
from fm_core.training.scan import Scan
from fm_core.training.splits.columns import GroupColumn, TimeColumn, event_time
from fm_core.training.splits.copies import Repeats
from fm_core.training.splits.rules import (
    GroupSplit,
    LatestGroupsSplit,
    RandomSplit,
    Split,
    TimeSplit,
)


def validation_share(options: Options, n_rows: int) -> float:
    """The share of the rows to set aside. A split by time or by group comes near it."""
    if options.validation is not None:
        return min(options.validation, defaults.MAX_VALIDATION_ROWS / n_rows)
    if options.task == "ranking":
        fewest, most = defaults.RANKING_VALIDATION_ROWS
        share = min(defaults.VALIDATION_SHARE, most / n_rows)
        return share if share * n_rows >= fewest else 0
    if n_rows < defaults.SMALL_DATA_ROWS:
        return defaults.SMALL_DATA_VALIDATION_SHARE * (n_rows >= defaults.MIN_ROWS_TO_VALIDATE)
    return min(defaults.VALIDATION_SHARE, defaults.VALIDATION_ROWS / n_rows)


def choose_split(
    scan: Scan, sample: RowSample, repeats: Repeats, context: TrainingContext
) -> Split:
    options, n_rows = context.options, scan.n_rows
    if context.validation_data is not None:
        reason = "The rows of validation_data validate, and were not trained on."
        return RandomSplit("validation_data", None, reason, np.zeros(N_STANDINGS))
    share, wanted = validation_share(options, n_rows), _comparison_rows(sample.targets, scan.loss)
    if context.base and sample.standings.any() and options.validation is None:
        share = max(
            share, _comparison_share(wanted, n_rows)
        )  # An update stands mostly on older rows.
    if not share:
        cause = "validation is 0" if options.validation == 0 else "there are too few rows"
        return RandomSplit(
            "none", None, f"No row validates, because {cause}.", np.zeros(N_STANDINGS)
        )
    if sample.starts:
        [time, group], starts = scan.order_columns, sample.starts
        moments = starts.of_rows(*sample.orders.values())
        why = f"the option time names it, and each {quoted(group.name)} counts from its first row"
        if isinstance(time, TimeColumn) and (cut := _by_time(time, why, moments, share, n_rows)):
            return LatestGroupsSplit(**vars(cut), group=group.name, starts=starts)
    for group in scan.order_columns:
        if isinstance(group, GroupColumn):
            return _by_group(group.name, sample.orders[group.name], share, n_rows)
    cause = "no column is clearly an event time"
    if options.split == "random":
        cause = "split is random"
    elif found := event_time(sample.orders, options):
        name, why = found
        [column] = [c for c in scan.order_columns if isinstance(c, TimeColumn) and c.name == name]
        if split := _by_time(column, why, sample.orders[name], share, n_rows):
            return split
        cause = f"they all have the same {quoted(name)}"
    copies = " Copies of a row stay on one side." * repeats.are_copies
    reason = f"The validation rows were drawn at random, because {cause}.{copies}"
    return RandomSplit(
        "random", None, reason, _shares_by_standing(sample.standings, share, n_rows, wanted)
    )


def _comparison_rows(targets: np.ndarray, loss: Loss) -> float:
    """The rows that the gate wants. With a rare class, that is more."""
    rarest = min(map(len, loss.strata(targets))) / max(len(targets), 1)
    wanted = defaults.COMPARISON_EVENTS / rarest if rarest else 0
    return float(np.clip(wanted, defaults.COMPARISON_ROWS, defaults.VALIDATION_ROWS))


def _comparison_share(wanted: float, n_rows: float) -> float:
    return min(defaults.MAX_COMPARISON_SHARE, wanted / max(n_rows, 1))


def _shares_by_standing(
    standings: np.ndarray, share: float, n_rows: int, wanted: float
) -> np.ndarray:
    """Prefer rows that are fair to the champion: those it held out, and those it never saw."""
    shares = np.full(N_STANDINGS, share)
    if standings[HELD_OUT]:
        most = min(defaults.MAX_COMPARISON_SHARE * n_rows, defaults.MAX_VALIDATION_ROWS)
        shares[HELD_OUT] = min(1, most / standings[HELD_OUT])
    if standings[SEEN] > standings[UNSEEN]:
        shares[UNSEEN] = max(share, _comparison_share(wanted, standings[UNSEEN]))
    if n_fair := shares[[HELD_OUT, UNSEEN]] @ standings[[HELD_OUT, UNSEEN]]:
        is_other = ~np.isin(np.arange(N_STANDINGS), [HELD_OUT, UNSEEN])
        shares[is_other] = max(share * n_rows - n_fair, 0) / max(standings[is_other].sum(), 1)
    return shares


def _nearest_cut(numbers: np.ndarray, share: float, size: int) -> tuple[float, float]:
    """A value, not the least, that about `share` of `size` rows reach, and their true share."""
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) < 2:
        return math.nan, math.inf
    shares = np.cumsum(counts[::-1])[::-1][1:] / size
    best = np.abs(np.log(shares / share)).argmin()
    return float(values[1 + best]), float(shares[best])


def _by_group(name: str, draws: np.ndarray, share: float, n_rows: int) -> GroupSplit:
    named = draws[~np.isnan(draws)]
    cut, found = _nearest_cut(named, share, len(named))
    if math.isnan(cut):
        raise DataError(f"The group column {quoted(name)} needs at least two values.")
    if found * n_rows > 4 * defaults.MAX_VALIDATION_ROWS:
        raise DataError(
            f"The groups of {quoted(name)} are too large to validate on: about "
            f"{found * n_rows:,.0f} rows would be held out. Choose a column with more values."
        )
    reason = f"Whole groups of {quoted(name)} validate, because the option group names it."
    return GroupSplit("group", name, reason, cut)


def _by_time(
    column: TimeColumn, why: str, moments: np.ndarray, share: float, n_rows: int
) -> TimeSplit | None:
    """Cut between days if that gives about the share, else between moments, else within one."""
    dated = moments[~np.isnan(moments)]
    if not len(dated) or not np.ptp(dated):
        return None
    most = min(max(defaults.MAX_COMPARISON_SHARE, share), defaults.MAX_VALIDATION_ROWS / n_rows)
    cut, found = _nearest_cut(dated // DAY * DAY, share, len(moments))
    tied = 1.0
    if not share / 2 <= found <= min(2 * share, most):
        cut, found = _nearest_cut(dated, share, len(moments))
    if not share / 2 <= found <= most:
        cut = float(np.sort(dated)[-min(math.ceil(share * len(moments)), len(dated))])
        tied = (share * len(moments) - np.sum(dated > cut)) / np.sum(dated == cut)
    reason = (
        f"The latest rows validate, from {column.field.to_cell(cut)} on. They go by "
        f"{quoted(column.name)}, because {why}."
    )
    return TimeSplit("time", column.name, reason, cut, tied)
