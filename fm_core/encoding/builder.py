"""Build an encoder from column statistics, or grow one for an update.

Both take the same steps. Building is growing from fields that have no features yet.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fm_core.data.table import SPARSE_LABEL
from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.base import FieldType, infer_field_type
from fm_core.encoding.fields.sparse import LIBSVM_FIELD, SparseField, fit_sparse_fields
from fm_core.encoding.fields.sparse_index import SparseIndex
from fm_core.encoding.fields.vocabulary import VocabularyField
from fm_core.encoding.parsing.column_names import match_names, quoted_list, require_columns
from fm_core.encoding.parsing.numbers import Notation
from fm_core.encoding.profile import ColumnProfile
from fm_core.encoding.stats import ColumnStats
from fm_core.encoding.string_array import StringArray
from fm_core.encoding.target import Target, named_column
from fm_core.encoding.target_inference import grow_target, infer_target
from fm_core.encoding.value_counts import fair_limit
from fm_core.errors import DataError, OptionError, quoted
from fm_core.jit import hashing
from fm_core.options import Options, Task

_MAX_FEATURES = 2**31


def build_encoder(stats: ColumnStats, options: Options, max_features: int) -> Encoder:
    """Infer the task and each column's field type, and fit about `max_features` at most."""
    allocator = _new_allocator(stats, None)
    target, limit = infer_target(stats, options), min(max_features, _MAX_FEATURES)
    if stats.sparse:
        others = "open", "item_features", "drop", "item_field", "time", "group"
        for option in (*options.declared_types(), *others):
            if getattr(options, option):
                raise OptionError(f"{option} names columns, but libsvm and libffm rows have none.")
        fields, index = fit_sparse_fields(stats.sparse, allocator, options.min_count, limit)
        return _finish(allocator, fields, target, index)
    declared = _declared_types(stats, options, target.column)
    open_names = require_columns("open", options.open, stats.columns)
    min_counts, evidence = _min_counts(list(declared), options), stats.decimal_evidence()
    notation, counted = Notation(options.decimal, stats.decimal_hint, options.day_first), []
    time = named_column("time", options.time, stats.columns)
    for name, declaration in declared.items():
        column = ColumnProfile(name, stats.columns[name], notation, evidence, min_counts[name])
        column = column.with_booleans_as_bits(always=declaration == "numeric")
        column.declared, column.is_open = declaration, name in open_names
        column.has_category_dtype, column.is_time = name in stats.categorical, name == time
        field = infer_field_type(column)(name, column.is_open, required=True, notation=notation)
        counted.append((field, field.count(column)))
        allocator.notes += column.notes
    return _finish(allocator, _fit_fields(counted, allocator, options, limit), target, index=None)


def grow_encoder(
    base: Encoder, stats: ColumnStats, options: Options, max_features: int = _MAX_FEATURES
) -> Encoder:
    """Return the encoder with features for new values appended. Old features keep their ids."""
    allocator = _new_allocator(stats, base)
    limit = max(min(max_features, _MAX_FEATURES) - base.n_features, 0)
    target = grow_target(base.target, stats, options)
    if bool(stats.sparse) != base.sparse:
        sources = ["a table", "libsvm or libffm rows"]
        old, new = sources[base.sparse], sources[not base.sparse]
        raise DataError(f"The model was trained on {old}, not on {new}.")
    if base.sparse:
        fields, index = fit_sparse_fields(stats.sparse, allocator, options.min_count, limit)
        return _finish(allocator, fields, target, index)

    names = [field.name for field in base.fields]
    present = match_names(names, stats.columns)
    lacking = [field.name for field in base.fields if field.required and field.name not in present]
    if lacking or not present:
        raise DataError(f"The new rows lack the model's fields {quoted_list(lacking or names)}.")
    named = filter(None, [target.column, options.time, options.group])
    used = {*present.values(), *match_names(list(named), stats.columns).values()}
    if extra := [name for name, counts in stats.columns.items() if counts and name not in used]:
        ignored = quoted_list(extra)
        allocator.notes.append(f"The model has no field for {ignored}, which it ignores.")
    open_names = require_columns("open", options.open, names)
    min_counts, evidence, counted = _min_counts(names, options), stats.decimal_evidence(), []
    for name, field in zip(names, base.fields, strict=True):
        counts, notation = stats.columns[present[name]] if name in present else {}, field.notation
        if options.decimal:
            notation = notation._replace(decimal=options.decimal, hint=stats.decimal_hint)
        if options.day_first is not None:
            notation = notation._replace(day_first=options.day_first)
        column = ColumnProfile(name, counts, notation, evidence, min_counts[name])
        counted.append((replace(field, open=field.open or name in open_names), field.count(column)))
    return _finish(allocator, _fit_fields(counted, allocator, options, limit), target, index=None)


def sparse_encoder(
    size: int, task: Task, n_fields: int = 0, powers: tuple[float, ...] = (0.0,)
) -> Encoder:
    """Return the encoder of an imported model, whose indices are below `size`.

    With `n_fields`, rows are libffm's and keep their fields. `SparseIndex` explains `powers`.
    """
    allocator = FeatureAllocator(new_weight=0)
    allocator.add("index", size * len(powers))
    names = [str(number) for number in range(n_fields)] or [LIBSVM_FIELD]
    positive, negative = ("1", "0") if task == "binary" else (None, None)
    target = Target(SPARSE_LABEL, task, positive, negative)
    index = SparseIndex(size, bool(n_fields), len(names), powers=powers)
    return _finish(allocator, [SparseField(name, open=True) for name in names], target, index)


def _new_allocator(stats: ColumnStats, base: Encoder | None) -> FeatureAllocator:
    """Check that there are rows to train on, and start the notes with those that were skipped."""
    if not stats.rows:
        if stats.unlabelled or stats.weightless:
            cause = "a weight above zero" if stats.weightless else "a target"
            raise DataError(f"There are no rows to train on: none has {cause}.")
        raise DataError("There are no rows to train on.")
    allocator = FeatureAllocator(stats.weight, base)
    for count, cause in ((stats.unlabelled, "an empty target"), (stats.weightless, "weight zero")):
        if count:
            allocator.notes.append(f"Skipped {count:,} row{'s' * (count != 1)} with {cause}.")
    return allocator


def _declared_types(
    stats: ColumnStats, options: Options, target: str | None
) -> dict[str, str | None]:
    """Return the columns that become fields, each with the option that declares its type."""

    def named(option: str) -> list[str]:
        given = getattr(options, option) or []
        return require_columns(option, [given] if isinstance(given, str) else given, stats.columns)

    if target in named("weight"):
        raise OptionError(f"Column {quoted(target)} cannot be both the target and the weight.")
    others = {target, *named("weight"), *named("trials"), *named("drop")}
    if options.task == "ranking":  # A context is not told apart from another by its moment.
        others.update(named("time"))
    declared: dict[str, str | None] = {name: None for name in stats.columns if name not in others}
    if not declared:
        raise DataError("There is no column to learn from, beside the target and those dropped.")
    for option in (*options.declared_types(), "item_field"):
        type_option = "categorical" if option == "item_field" else option
        for name in filter(declared.__contains__, named(option)):
            if declared[name] not in (None, type_option):
                raise OptionError(f"Column {quoted(name)} is given two types.")
            declared[name] = type_option
    for name in (*named("item_field"), *named("item_features")):
        if name not in declared:
            raise OptionError(f"Column {quoted(name)} describes the item, so it must be a field.")
    return declared


def _min_counts(names: list[str], options: Options) -> dict[str, int | None]:
    """Return each field's `min_count`. Items are never pooled, so that each can be ranked."""
    items = match_names([options.item_field] if options.item_field else [], names).values()
    return {name: 1 if name in items else options.min_count for name in names}


def _fit_fields(
    counted: list[tuple[FieldType, Any]], allocator: FeatureAllocator, options: Options, limit: int
) -> list[FieldType]:
    """Fit each field to its counts, with about `limit` new features in all.

    Splines go first, since they need few features. The vocabularies share what is left, after the
    missing and fallback features of each.
    """
    fields, end = [field for field, _ in counted], allocator.n_features + limit

    def fit(positions: list[int], limit_each: int) -> None:
        for at in positions:
            allocator.field = at
            fields[at] = fields[at].fit(counted[at][1], allocator, options, limit_each)

    fit([at for at, field in enumerate(fields) if not field.has_vocabulary], limit // len(fields))
    rest = [at for at, field in enumerate(fields) if field.has_vocabulary]
    wanted = [len(counted[at][1].candidates) for at in rest]
    fit(rest, fair_limit(wanted, end - allocator.n_features - 2 * len(rest)))
    return fields


def _finish(
    allocator: FeatureAllocator, fields: list[FieldType], target: Target, index: SparseIndex | None
) -> Encoder:
    """Put the fitted parts together, with one hash table for the values of all the fields."""
    keys, features = [np.empty(0, np.uint64)], [np.empty(0, np.uint32)]
    if index is not None and index.keys is not None:
        keys, features = [hashing.pair_keys(0, index.keys)], [np.arange(index.size, dtype="u4")]
    for namespace, field in enumerate(fields):
        if isinstance(field, VocabularyField):
            keys += [field.vocabulary.texts.keys(namespace), StringArray.of([""]).keys(namespace)]
            features += [field.vocabulary.features, np.array([field.missing], np.uint32)]
    table = hashing.build_table(np.concatenate(keys), np.concatenate(features))
    notes, groups, weight = allocator.notes, list(allocator.groups), allocator.weight
    group_of, means = allocator.group_of(), allocator.means()
    return Encoder(fields, target, notes, groups, weight, group_of, means, table, index)
