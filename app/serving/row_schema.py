"""The Pydantic schema of one version's rows, built from its fields and vocabularies."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from app.errors import APIError, ErrorDetail, HintedErrorDetail, first_errors, shortened
from app.settings import Settings
from fm_core.encoding.encoder import Encoder
from fm_core.errors import DataError, did_you_mean, quoted

_VALIDATION_BLOCK_ROWS = 1000
"""Training rows are validated in blocks, because other threads wait for the GIL meanwhile."""
_LONG_TEXT_FACTOR = 10
"""Free text, or a vector that is written as text, may be this many times FM_MAX_VALUE_LENGTH."""


def _cell_schemas(settings: Settings) -> dict[str, CoreSchema]:
    """Return the schema of each `FieldType.json_cell`, and of a training cell of any type.

    The encoder decides what a value means. Integers are tried before floats, so that long ids
    stay exact.
    """
    text = core.str_schema(strict=True, max_length=settings.max_value_length)
    longest = _LONG_TEXT_FACTOR * settings.max_value_length
    prose = core.str_schema(strict=True, max_length=longest)
    number = core.float_schema(strict=True, allow_inf_nan=False)
    integer = core.int_schema(strict=True, ge=-(10**80), le=10**80)
    boolean = core.bool_schema(strict=True)
    short_text = f"text of at most {settings.max_value_length} characters"
    long_text = f"text of at most {longest} characters"
    short_list = f"a list of at most {settings.max_fields} values"

    def one_of(expected: str, *choices: CoreSchema) -> CoreSchema:
        union = core.union_schema(list(choices), mode="left_to_right")
        union["custom_error_type"] = "invalid_value"
        union["custom_error_message"] = f"expected {expected} or null"
        return core.nullable_schema(union)

    value = one_of(f"{short_text}, a finite number", text, integer, number, boolean)
    list_of = partial(core.list_schema, max_length=settings.max_fields, fail_fast=True, strict=True)
    values = list_of(value)
    numbers = list_of(one_of("a number", core.float_schema(strict=True), text, boolean))
    return {
        "scalar": value,
        "number": one_of("a finite number", number, text, boolean),
        "list": one_of(f"{short_list}, {short_text}", values, value),
        "text": one_of(long_text, prose, integer, number, boolean),
        "vector": one_of(f"a list of numbers, {long_text}", numbers, prose, number, boolean),
        "training": one_of(f"{short_list}, {long_text}", values, prose, value),
    }


def describe_location(row: int | None, field: str | None = None) -> str:
    """Name a row or a cell in an error message. A row of None is the context of /rank."""
    where = "The context" if row is None else f"Row {row}"
    return where if field is None else f"{where}, field {quoted(field)}"


def _invalid_rows(
    error: ValidationError, first_row: int | None, fields: Sequence[str], limit: int
) -> APIError:
    """Reword the errors in a block of rows. `first_row` is None for the context of /rank."""
    details = []
    for fault in first_errors(error, limit):
        row = None if first_row is None else first_row + fault["loc"][0]
        field = shortened(fault["loc"][1]) if len(fault["loc"]) > 1 else None
        code, near = "invalid_value", None
        if field is None:
            reason = fault["msg"].replace("dictionary", "JSON object")
            message = f"{describe_location(row)}: {reason}."
        elif fault["type"] == "extra_forbidden":
            code = "unknown_field"
            near = get_close_matches(field, fields) or get_close_matches(field, fields, 1, cutoff=0)
            hint = did_you_mean(field, fields) or f" The nearest is {quoted(near[0])}."
            message = f"{describe_location(row)}: the model has no field {quoted(field)}.{hint}"
        else:
            message = f"{describe_location(row, field)}: {fault['msg']}."
        details.append(ErrorDetail(code=code, message=message, row=row, field=field, near=near))
    return APIError.from_details(details)


def validate_training_rows(rows: list[Any], settings: Settings) -> None:
    """Check the JSON rows of /train, which may have any fields, against the limits on size."""
    if not rows:
        raise DataError("There are no rows to train on.")
    name = core.str_schema(max_length=settings.max_value_length)
    row = core.dict_schema(name, _cell_schemas(settings)["training"], fail_fast=True)
    validator, columns = SchemaValidator(core.list_schema(row, fail_fast=True)), set[str]()
    for first in range(0, len(rows), _VALIDATION_BLOCK_ROWS):
        try:
            columns.update(*validator.validate_python(rows[first : first + _VALIDATION_BLOCK_ROWS]))
        except ValidationError as error:
            raise _invalid_rows(error, first, [], settings.max_errors) from None
        if len(columns) > (limit := settings.max_fields):
            raise APIError(413, "too_many_fields", f"Send at most {limit} fields (FM_MAX_FIELDS).")


class RowSchema:
    """Validates one version's rows, words their errors, and describes them as JSON Schema.

    Hints and documents quote only small, closed vocabularies, so they never reveal ids. Even those
    need a key, unless `public` says that the training values are no secret, as with the demo.
    """

    def __init__(self, encoder: Encoder, settings: Settings, public: bool = False) -> None:
        self._encoder, self._max_errors, self._public = encoder, settings.max_errors, public
        self.names = [field.name for field in encoder.fields]
        self._known = set(self.names)
        self._open = {field.name for field in encoder.fields if field.open}
        closed = [field for field in encoder.fields if field.has_vocabulary and not field.open]
        small = [field.name for field in closed if 0 < field.size <= settings.max_listed_values]
        self._vocabularies = {name: encoder.values(name) for name in small}
        cells = _cell_schemas(settings)
        self._row: CoreSchema
        if encoder.sparse:  # A row holds libsvm entries, such as {"3": 1, "17": 0.5}.
            index, limit = core.str_schema(max_length=20), settings.max_fields
            self._row = core.dict_schema(index, cells["number"], max_length=limit, fail_fast=True)
        else:
            by_name = {f.name: core.typed_dict_field(cells[f.json_cell]) for f in encoder.fields}
            self._row = core.typed_dict_schema(by_name, total=False, extra_behavior="forbid")
        self._validator = SchemaValidator(core.list_schema(self._row, fail_fast=True))

    def validate(self, rows: list[Any], first_row: int | None) -> list[dict[str, Any]]:
        try:
            return self._validator.validate_python(rows)
        except ValidationError as error:
            raise _invalid_rows(error, first_row, self.names, self._max_errors) from None

    def metric_label(self, key: str | None) -> str:
        """Return the label that a key is counted under. Callers must not be able to add any."""
        return key if key in self._known else ""

    def is_open(self, key: str) -> bool:
        """Whether the field accepts values that training did not see."""
        return bool(self._open) if self._encoder.sparse else key in self._open

    def unknown_detail(self, row: int | None, field: str, value: Any, absent: bool) -> ErrorDetail:
        """Describe an absent field or an unseen value.

        A caller with no key gets the same words whether or not a known value is near, so that the
        message reveals nothing.
        """
        allow = 'Send "unknown": "fallback" to score it anyway'
        location = describe_location(row, field)
        cell_detail = partial(ErrorDetail, row=row, field=field)
        if absent:
            message = f"{location} is absent. Send null for a missing value. {allow}."
            return cell_detail(code="absent_field", message=message)
        if self._encoder.sparse:
            message = f"{describe_location(row)}: index {field} was not seen in training. {allow}."
            return cell_detail(code="unknown_value", message=message)
        text, known = shortened(value), self._vocabularies.get(field, [])
        by_folded = {name.casefold(): name for name in known}
        near = [by_folded[name] for name in get_close_matches(text.casefold(), by_folded)]

        def detail(hint: str, near: list[str]) -> ErrorDetail:
            problem = f"{location}: {quoted(value)} was not seen in training."
            message = f"{problem}{hint} {allow}, or train with this field in `open`."
            return cell_detail(code="unknown_value", message=message, value=text, near=near)

        hinted = detail(did_you_mean(text, known), near)
        if self._public or not known:
            return hinted
        plain = detail(" A request with a key also gets the nearest known values.", [])
        return HintedErrorDetail(**dict(plain), hinted=hinted)

    def json_schema(self, with_values: bool) -> dict[str, Any]:
        """Return the JSON Schema of a row. `with_values` lists the small vocabularies."""
        schema = GenerateJsonSchema().generate(self._row)
        if self._encoder.sparse:
            return schema | {"description": "Each index, or field:index, with its value."}
        for field in self._encoder.fields:
            cell = schema["properties"][field.name]
            if with_values and field.name in self._vocabularies:
                cell.clear()
                values = self._vocabularies[field.name]
                if field.json_cell == "list":
                    cell |= {"type": ["array", "string", "null"], "items": {"enum": values}}
                else:
                    cell["enum"] = [*values, None]
            size = f", {field.size} values" if field.has_vocabulary else ""
            if length := field.describe().get("length"):
                size = f", {length} numbers"
            cell |= {"title": field.name, "description": field.kind + size + ", open" * field.open}
        required = [f.name for f in self._encoder.fields if f.required and not f.open]
        return schema | {"required": required}

    def example(self, with_values: bool) -> dict[str, Any]:
        """Return a valid row. It holds null in place of any value that may not be shown."""
        if not with_values:
            return {} if self._encoder.sparse else dict.fromkeys(self.names)
        with_vocabulary = [field.name for field in self._encoder.fields if field.has_vocabulary]
        unlisted = {name: None for name in with_vocabulary if name not in self._vocabularies}
        return self._encoder.example() | unlisted
