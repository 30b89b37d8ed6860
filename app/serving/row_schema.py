"""The Pydantic schema of one version's rows, built from its fields and vocabularies."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from app.errors import APIError, ErrorDetail, HintedErrorDetail, listed, shortened
from app.settings import Settings
from fm_core.errors import did_you_mean, quoted

if TYPE_CHECKING:
    from fm_core.encoding.encoder import Encoder


def cell_schemas(settings: Settings) -> dict[str, CoreSchema]:
    """The JSON that each kind of field takes. The encoder decides what it means."""
    text = core.str_schema(strict=True, max_length=settings.max_value_length)
    number = core.float_schema(strict=True, allow_inf_nan=False)
    whole = core.int_schema(strict=True, ge=-(10**80), le=10**80)  # apart, to keep long ids exact
    truth = core.bool_schema(strict=True)
    short = f"text of at most {settings.max_value_length} characters"

    def one_of(expected: str, *choices: CoreSchema) -> CoreSchema:
        return core.nullable_schema(
            core.union_schema(
                list(choices),
                mode="left_to_right",
                custom_error_type="invalid_value",
                custom_error_message=f"expected {expected} or null",
            )
        )

    value = one_of(f"{short}, a finite number", text, whole, number, truth)
    values = core.list_schema(value, max_length=settings.max_fields, fail_fast=True, strict=True)
    return {
        "categorical": value,
        "datetime": value,
        "numeric": one_of("a finite number", number, text, truth),
        "multi": one_of(f"a list of at most {settings.max_fields} values, {short}", values, value),
    }


def place(row: int | None, field: str | None = None) -> str:
    where = "The context" if row is None else f"Row {row}"
    return where if field is None else f"{where}, field {quoted(field)}"


def invalid_rows(
    error: ValidationError, first_row: int | None, fields: Sequence[str], most: int
) -> APIError:
    """The refusal of a list of rows whose first has that number. A context has none."""
    problems = []
    for found in listed(error, most):
        row = None if first_row is None else first_row + found["loc"][0]
        field = shortened(found["loc"][1]) if len(found["loc"]) > 1 else None
        problem = ErrorDetail(code="invalid_value", message="", row=row, field=field)
        if field is None:
            problem.message = f"{place(row)}: {found['msg'].replace('dictionary', 'JSON object')}."
        elif found["type"] == "extra_forbidden":
            problem.code = "unknown_field"
            problem.near = get_close_matches(field, fields) or get_close_matches(
                field, fields, 1, 0
            )
            hint = did_you_mean(field, fields) or f" The nearest is {quoted(problem.near[0])}."
            problem.message = f"{place(row)}: the model has no field {quoted(field)}.{hint}"
        else:
            problem.message = f"{place(row, field)}: {found['msg']}."
        problems.append(problem)
    return APIError.of(problems)


class RowSchema:
    """`public` says that the training values are no secret, as with the demo's."""

    def __init__(self, encoder: "Encoder", settings: Settings, public: bool = False) -> None:
        self._encoder, self._max_errors, self._public = encoder, settings.max_errors, public
        self.names = [field.name for field in encoder.fields]
        self._known = set(self.names)
        self._open = {field.name for field in encoder.fields if field.open}
        # Only these values ever appear in hints and documents, given a key. Ids are large or open.
        self._listed = {
            field.name: encoder.values(field.name)
            for field in encoder.fields
            if field.kind in ("categorical", "multi")
            and not field.open
            and 0 < field.size <= settings.max_listed_values
        }
        cells = cell_schemas(settings)
        self._row: CoreSchema
        if encoder.sparse:  # libsvm's entries, such as {"3": 1, "17": 0.5}
            index, most = core.str_schema(max_length=20), settings.max_fields
            self._row = core.dict_schema(index, cells["numeric"], max_length=most, fail_fast=True)
        else:
            self._row = core.typed_dict_schema(
                {field.name: core.typed_dict_field(cells[field.kind]) for field in encoder.fields},
                total=False,
                extra_behavior="forbid",
            )
        self._validator = SchemaValidator(core.list_schema(self._row, fail_fast=True))

    def validate(self, rows: list[Any], first_row: int | None) -> list[dict[str, Any]]:
        try:
            return self._validator.validate_python(rows)
        except ValidationError as error:
            raise invalid_rows(error, first_row, self.names, self._max_errors) from None

    def label(self, key: str | None) -> str:
        """The field to count a key under. A label of the caller's would let it fill the metrics."""
        return key if key in self._known else ""

    def is_open(self, key: str) -> bool:
        return bool(self._open) if self._encoder.sparse else key in self._open

    def unknown_problem(self, row: int | None, field: str, value: Any, absent: bool) -> ErrorDetail:
        allow = 'Send "unknown": "fallback" to score it anyway'
        if absent:
            message = f"{place(row, field)} is absent. Send null for a missing value. {allow}."
            return ErrorDetail(code="absent_field", message=message, row=row, field=field)
        if self._encoder.sparse:
            message = f"{place(row)}: index {field} was not seen in training. {allow}."
            return ErrorDetail(code="unknown_value", message=message, row=row, field=field)
        text, known = shortened(value), self._listed.get(field, [])
        by_folded = {name.casefold(): name for name in known}
        near = [by_folded[name] for name in get_close_matches(text.casefold(), by_folded)]

        def problem(hint: str, near: list[str]) -> ErrorDetail:
            message = (
                f"{place(row, field)}: {quoted(value)} was not seen in training."
                f"{hint} {allow}, or train with this field in `open`."
            )
            return ErrorDetail(
                code="unknown_value", message=message, row=row, field=field, value=text, near=near
            )

        hinted = problem(did_you_mean(text, known), near)
        if self._public or not known:
            return hinted
        # The same words whether or not a value is near, so that they tell nothing.
        plain = problem(" A request with a key also gets the nearest known values.", [])
        return HintedErrorDetail(**dict(plain), hinted=hinted)

    def json_schema(self, with_values: bool) -> dict[str, Any]:
        schema = GenerateJsonSchema().generate(self._row)
        if self._encoder.sparse:
            return schema | {"description": "Each index, or field:index, with its value."}
        for field in self._encoder.fields:
            cell = schema["properties"][field.name]
            if with_values and field.name in self._listed:
                cell.clear()
                values = self._listed[field.name]
                if field.kind == "multi":
                    cell |= {"type": ["array", "string", "null"], "items": {"enum": values}}
                else:
                    cell["enum"] = [*values, None]
            size = f", {field.size} values" if field.kind in ("categorical", "multi") else ""
            cell |= {"title": field.name, "description": field.kind + size + ", open" * field.open}
        required = [
            field.name for field in self._encoder.fields if field.required and not field.open
        ]
        return schema | {"required": required}

    def example(self, with_values: bool) -> dict[str, Any]:
        """A valid row. It holds null in place of any value that may not be shown."""
        if not with_values:
            return {} if self._encoder.sparse else dict.fromkeys(self.names)
        unlisted = {
            field.name: None
            for field in self._encoder.fields
            if field.kind in ("categorical", "multi") and field.name not in self._listed
        }
        return self._encoder.example() | unlisted
