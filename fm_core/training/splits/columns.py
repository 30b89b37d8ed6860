"""The columns that rows can be split by, and the inference of a log's event time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.data.table import Chunk, Column
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.datetime import DatetimeField
from fm_core.encoding.parsing.column_names import match_names, quoted_list, words_of
from fm_core.encoding.parsing.columns import evidence_of, require_single_values
from fm_core.encoding.parsing.dates import DAY, are_times_of_day
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.stats import ColumnStats
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.target import named_column
from fm_core.errors import DataError, OptionError, quoted
from fm_core.options import Options
from fm_core.training.row_keys import uniforms_of

_EVENT_WORDS = frozenset(
    {"timestamp", "ts", "time", "date", "datetime", "dt", "day", "when", "event", "created"}
    | {"order", "ordered", "purchase", "purchased", "click", "clicked", "rated", "logged", "sent"}
    | {"transaction", "impression", "visit", "sale", "sold", "occurred", "unixtime"}
)
_OTHER_STEMS = (
    *("birth", "born", "dob", "signup", "signed", "regist", "join", "hire", "since", "member"),
    *("expir", "due", "release", "publish", "launch", "found", "built", "first", "last", "prev"),
    *("account", "install", "enrol", "subscri", "death", "until", "deadline", "renew", "geburt"),
)
"""Words that start so name a date that describes a person or a thing, rather than the row."""


@dataclass(frozen=True)
class OrderColumn(ABC):
    """A column that gives each row a number. The rows with the highest numbers validate."""

    name: str

    def read(self, chunk: Chunk) -> np.ndarray:
        """Each row's number. It is NaN if the cell is missing."""
        if (heading := match_names([self.name], chunk.columns).get(self.name)) is None:
            return np.full(chunk.n_rows, np.nan)
        column = require_single_values(self.name, chunk.columns[heading])
        return self._numbers(column, chunk)[column.codes]

    @abstractmethod
    def _numbers(self, column: Column, chunk: Chunk) -> np.ndarray:
        """The number of each distinct cell."""


@dataclass(frozen=True)
class TimeColumn(OrderColumn):
    """Its numbers are seconds since 1970, as `field` reads them."""

    field: DatetimeField

    def _numbers(self, column: Column, chunk: Chunk) -> np.ndarray:
        cells, notation = column.values, self.field.notation
        return self.field.parse_column(self.name, cells, notation, evidence_of(chunk)).numbers


@dataclass(frozen=True)
class GroupColumn(OrderColumn):
    """Its numbers are a uniform draw for each value."""

    seed: int

    def _numbers(self, column: Column, chunk: Chunk) -> np.ndarray:
        texts = StringArray.of_series(column.values).canonical()
        return np.where(texts.are_empty(), np.nan, uniforms_of(texts.keys(), self.seed))


class GroupStarts(NamedTuple):
    """The sorted draws of some groups, and the first moment of each."""

    draws: np.ndarray
    moments: np.ndarray

    @classmethod
    def of(cls, moments: np.ndarray, draws: np.ndarray) -> "GroupStarts":
        """From the moment and the group of each of some rows."""
        order = np.lexsort((moments, draws))
        order = order[~np.isnan(draws[order])]
        firsts = order[np.diff(draws[order], prepend=-1) > 0]
        return cls(draws[firsts], moments[firsts])

    def of_rows(self, moments: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """When each row's group began. A row in no group keeps its own moment."""
        starts, in_group = moments.copy(), ~np.isnan(draws)
        starts[in_group] = self.moments[np.searchsorted(self.draws, draws[in_group])]
        return starts


def are_time_and_group(columns: list[OrderColumn]) -> bool:
    return list(map(type, columns)) == [TimeColumn, GroupColumn]


def order_columns(encoder: Encoder, stats: ColumnStats, options: Options) -> list[OrderColumn]:
    """The columns that the options ask to split by, or else the dates that may be event times."""
    named: list[OrderColumn] = []
    if options.split == "random":
        return named
    time = named_column("time", options.time, stats.columns)
    group = named_column("group", options.group, stats.columns)
    if group and not time and options.split == "time":
        raise OptionError("split=time with group also needs time.")
    if time and options.split != "group":
        named.append(TimeColumn(time, _time_field(time, encoder, stats, options)))
    if group and (time != group or not named):
        named.append(GroupColumn(group, options.seed))
    if named:
        return named
    return [
        TimeColumn(field.name, field)
        for field in encoder.fields
        if isinstance(field, DatetimeField) and _may_be_event_time(field, encoder)
    ]


def _time_field(name: str, encoder: Encoder, stats: ColumnStats, options: Options) -> DatetimeField:
    """The column's field. One that is dropped or has another type gets a field to be read with."""
    for field in encoder.fields:
        if isinstance(field, DatetimeField) and match_names([name], [field.name]):
            return field
    notation = Notation(options.decimal, stats.decimal_hint, options.day_first)
    column = ColumnProfile(
        name, stats.columns[name], notation, stats.decimal_evidence(), is_time=True
    )
    seconds, unit = DatetimeField(name).count(column)
    if not seconds.unparsed_are_few():
        found = quoted_list(seconds.unparsed_tokens()) or "no values"
        raise DataError(
            f"The time column {quoted(name)} needs dates or numbers, but holds {found}."
        )
    return replace(DatetimeField(name, notation=seconds.notation), unit=unit)


def _may_be_event_time(field: DatetimeField, encoder: Encoder) -> bool:
    return (
        field.span is not None
        and not are_times_of_day(np.array(field.span))
        and encoder.means[field.missing] <= defaults.MAX_UNDATED_SHARE
        and not any(word.startswith(_OTHER_STEMS) for word in words_of(field.name))
    )


def event_time(dates: dict[str, np.ndarray], options: Options) -> tuple[str, str] | None:
    """Choose the column that says when rows happened, and say why, or return None.

    `dates` holds a sample of each candidate's moments, in the order of the source.
    """
    if options.time:
        return next(iter(dates)), "the option time names it"
    dates = {name: moments[~np.isnan(moments)] for name, moments in dates.items()}
    dates = {name: moments for name, moments in dates.items() if len(moments) and np.ptp(moments)}
    for name, moments in dates.items():
        steps = np.sign(np.diff(moments))
        changes = np.count_nonzero(steps)
        if changes > 1 and abs(steps.sum()) >= (2 * defaults.MIN_SORTED_SHARE - 1) * changes:
            return name, "the rows are in its order"
    named = [name for name in dates if _EVENT_WORDS.intersection(words_of(name))]
    if named:
        return named[0], "its name says that it is an event time"
    if len(dates) == 1:
        [(name, moments)] = dates.items()
        if options.split == "time" or np.mean(moments % DAY > 0) > 0.5:
            return name, "it is the only timestamp"
    if options.split == "time":
        raise OptionError("split=time needs time, the column that says when a row happened.")
    return None
