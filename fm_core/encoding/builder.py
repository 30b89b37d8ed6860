"""From a survey to an encoder. Building one is growing it from fields with no features."""

from dataclasses import replace

from fm_core.encoding import inference
from fm_core.encoding.allocator import FeatureAllocator
from fm_core.encoding.curves import extend_curves
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields import Field, FieldKind
from fm_core.encoding.inference import Numbers, dialect_of_survey, numbers_in
from fm_core.encoding.matching import columns_named, listed
from fm_core.encoding.parsing.column_names import pair_up
from fm_core.encoding.parsing.columns import holds_lists
from fm_core.encoding.parsing.numbers import Dialect, Notation
from fm_core.encoding.sparse_building import extend_indices, sparse_encoder
from fm_core.encoding.stats import ColumnStats, CountsByForm, cells_in, entries_in
from fm_core.encoding.task import infer_target
from fm_core.encoding.value_counts import ValueCounts, fair_limit
from fm_core.encoding.vocabularies import Values, extend_vocabulary, gather_values
from fm_core.errors import DataError, OptionError, quoted
from fm_core.options import Options

__all__ = ["build_encoder", "grow_encoder", "sparse_encoder"]

_MOST_FEATURES = 2**31
_FIELD_OPTIONS = ("categorical", "numeric", "multi", "open", "item_features")

Seen = ValueCounts | Numbers  # what a column holds, read as its field's kind


def build_encoder(survey: ColumnStats, options: Options, max_features: int) -> Encoder:
    """Infer the task and each field's kind, and give out about `max_features` features at most."""
    ledger = _start(survey, None)
    target = infer_target(survey, options)
    room = min(max_features, _MOST_FEATURES)
    if survey.sparse:
        for option in (*_FIELD_OPTIONS, "drop", "item_field"):
            if getattr(options, option):
                raise OptionError(f"{option} names columns, but libsvm and libffm rows have none.")
        fields, indices = extend_indices(ledger, None, survey, options.min_count, room)
        return ledger.encoder(fields, target, indices)
    declared, open_names = _declarations(survey, options, target.column)
    dialect = dialect_of_survey(survey)
    known = Notation(options.decimal, survey.decimal_hint, options.day_first)
    columns = []
    for name, kind in declared.items():
        forms = inference.with_booleans_as_bits(survey.columns[name], kind == "numeric")
        if kind is None and name in survey.categorical and inference.are_numbers(forms):
            kind = "categorical"
        kind, seen = _read_column(ledger, name, forms, kind, known, dialect)
        undeclared_id = name in open_names and declared[name] is None and kind == "numeric"
        if undeclared_id and isinstance(seen, Numbers) and not (seen.values % 1).any():
            kind, seen = "categorical", cells_in(forms)
        keeps_na = isinstance(seen, ValueCounts) and inference.are_country_codes(seen)
        field = Field(name, kind, name in open_names, True, keeps_na=keeps_na, notation=known)
        columns.append((field, seen))
    return ledger.encoder(_extend(ledger, columns, options, room), target)


def grow_encoder(
    encoder: Encoder, survey: ColumnStats, options: Options, max_features: int = _MOST_FEATURES
) -> Encoder:
    """The encoder with features for new values appended. Old features keep their ids."""
    ledger = _start(survey, encoder)
    room = max(min(max_features, _MOST_FEATURES) - encoder.features, 0)
    target = replace(encoder.target, weight=options.weight)
    if options.decimal:
        notation = Notation(options.decimal, survey.decimal_hint)
        target = replace(target, notation=notation, weight_decimal=options.decimal)
    if target.bounds and target.column is not None:
        wider = infer_target(
            survey,
            Options(target=target.column, task="regression", clip=True, decimal=options.decimal),
        )
        both = (*target.bounds, *(wider.bounds or ()))
        target = replace(target, bounds=(min(both), max(both)))
    if bool(survey.sparse) != encoder.sparse:
        kinds = ["a table", "libsvm or libffm rows"]
        raise DataError(
            f"The model was trained on {kinds[encoder.sparse]}, not on {kinds[not encoder.sparse]}."
        )
    if encoder.sparse:
        fields, indices = extend_indices(ledger, encoder, survey, options.min_count, room)
        return ledger.encoder(fields, target, indices)

    names = [field.name for field in encoder.fields]
    present = pair_up(names, survey.columns)
    needed = [f.name for f in encoder.fields if f.required and f.name not in present]
    if needed or not present:
        raise DataError(f"The new rows lack the model's fields {listed(needed or names)}.")
    used = {*present.values(), *pair_up([target.column or ""], survey.columns).values()}
    if extra := [name for name, forms in survey.columns.items() if forms and name not in used]:
        ledger.notes.append(f"The model has no field for {listed(extra)}, which it ignores.")
    open_names, dialect = columns_named("open", options.open, names), dialect_of_survey(survey)
    columns = []
    for field in encoder.fields:
        forms = survey.columns[present[field.name]] if field.name in present else {}
        if field.number_for("true") == 1:
            forms = inference.with_booleans_as_bits(forms, numeric=True)
        known = field.notation
        if options.decimal:
            known = known._replace(decimal=options.decimal, hint=survey.decimal_hint)
        if options.day_first is not None:
            known = known._replace(day_first=options.day_first)
        seen = _read_as(field.kind, field.name, forms, known, dialect)
        columns.append((replace(field, open=field.open or field.name in open_names), seen))
    return ledger.encoder(_extend(ledger, columns, options, room), target)


def _start(survey: ColumnStats, base: Encoder | None) -> FeatureAllocator:
    if not survey.rows:
        if survey.skipped or survey.weightless:
            cause = "a weight above zero" if survey.weightless else "a target"
            raise DataError(f"There are no rows to train on: none has {cause}.")
        raise DataError("There are no rows to train on.")
    ledger = FeatureAllocator(survey.weight, base)
    for count, cause in ((survey.skipped, "an empty target"), (survey.weightless, "weight zero")):
        if count:
            ledger.notes.append(
                f"Skipped {count:,} {'row' if count == 1 else 'rows'} with {cause}."
            )
    return ledger


def _declarations(
    survey: ColumnStats, options: Options, target: str | None
) -> tuple[dict[str, FieldKind | None], set[str]]:
    """The columns that become fields, each with its declared kind, and those that are open."""

    def named(option: str) -> list[str]:
        given = getattr(options, option) or []
        return columns_named(option, [given] if isinstance(given, str) else given, survey.columns)

    if target in named("weight"):
        raise OptionError(f"Column {quoted(target)} cannot be both the target and the weight.")
    others = {target, *named("weight"), *named("drop")}
    kinds: dict[str, FieldKind | None] = dict.fromkeys(n for n in survey.columns if n not in others)
    if not kinds:
        raise DataError("There is no column to learn from, beside the target and those dropped.")
    declarations: dict[str, FieldKind] = {
        "categorical": "categorical", "numeric": "numeric", "multi": "multi",
        "item_field": "categorical",
    }  # fmt: skip
    for option, kind in declarations.items():
        for name in named(option):
            if kinds.get(name) not in (None, kind):
                raise OptionError(f"Column {quoted(name)} is given two types.")
            if name in kinds:
                kinds[name] = kind
    for name in (*named("item_field"), *named("item_features")):
        if name not in kinds:
            raise OptionError(f"Column {quoted(name)} describes the item, so it must be a field.")
    return kinds, set(named("open"))


def _read_as(
    kind: FieldKind, name: str, forms: CountsByForm, known: Notation, dialect: Dialect
) -> Seen:
    if kind == "multi":
        return entries_in(forms)
    if kind != "categorical":
        return numbers_in(name, forms, kind, known, dialect)
    if "entries" in forms:
        raise holds_lists(name)
    return cells_in(forms)


def _read_column(
    ledger: FeatureAllocator,
    name: str,
    forms: CountsByForm,
    declared: FieldKind | None,
    known: Notation,
    dialect: Dialect,
) -> tuple[FieldKind, Seen]:
    if declared is None and inference.are_lists(forms):
        declared = "multi"
    if declared in ("categorical", "multi"):
        return declared, _read_as(declared, name, forms, known, dialect)
    if kind := inference.measure_kind(forms) or declared:
        numbers = numbers_in(name, forms, kind, known, dialect)
        words = listed(inference.commonest(numbers.strays))
        if declared:
            if numbers.strays and not len(numbers.values):
                raise DataError(f"Column {quoted(name)} is listed in numeric, but holds {words}.")
            return kind, numbers
        if len(numbers.values) and not (
            kind == "numeric" and inference.are_identifiers(name, forms, numbers)
        ):
            if inference.strays_are_few(numbers):
                return kind, numbers
            ledger.notes.append(
                f"Column {quoted(name)} is taken as categories, because it also holds {words}. "
                "List it in numeric to take those as missing."
            )
    return "categorical", cells_in(forms)


def _extend(
    ledger: FeatureAllocator, columns: list[tuple[Field, Seen]], options: Options, room: int
) -> list[Field]:
    names = [field.name for field, _ in columns]
    items = pair_up([options.item_field] if options.item_field else [], names).values()
    gathered: list[Values | Numbers] = [
        seen if isinstance(seen, Numbers)
        else gather_values(field, seen, 1 if field.name in items else options.min_count)
        for field, seen in columns
    ]  # fmt: skip
    fields = [field for field, _ in columns]
    first = ledger.features
    # Numbers go first, since they need few features. Vocabularies share what is left.
    for at, seen in enumerate(gathered):
        if isinstance(seen, Numbers):
            fields[at] = extend_curves(ledger, at, fields[at], seen, options, room // len(fields))
    vocabularies = {at: seen for at, seen in enumerate(gathered) if isinstance(seen, Values)}
    left = room - (ledger.features - first) - 2 * len(vocabularies)
    limit = fair_limit([len(values.deserving) for values in vocabularies.values()], left)
    for at, values in vocabularies.items():
        fields[at] = extend_vocabulary(ledger, at, fields[at], values, limit)
    return fields
