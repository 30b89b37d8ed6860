"""Read JSON bodies strictly, and in a way that lets other requests run meanwhile."""

import json
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from app.errors import Refusal, invalid_request, listed

Schema = TypeVar("Schema", bound=BaseModel)

SMALL_BODY = 128 << 10  # bytes; parsed within a millisecond or two
_MOST_CONTAINERS = 4_000_000  # an empty one takes two bytes to send and sixty to hold
_MOST_KEYS = 100_000  # in one object; Pydantic would build an error for each


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number; null marks a missing value")


def _bounded(found: dict[str, Any]) -> dict[str, Any]:
    if len(found) > _MOST_KEYS:
        raise Refusal(413, "too_many_fields", f"An object has more than {_MOST_KEYS} keys.")
    return found


def parse_json(body: bytes, allow_nan: bool = False) -> Any:
    try:
        if len(body) <= SMALL_BODY:
            return from_json(body, allow_inf_nan=allow_nan, cache_strings="keys")
        if body.count(b"[") + body.count(b"{") > _MOST_CONTAINERS:
            raise Refusal(413, "too_large", "The body holds too many lists and objects.")
        # A parser keeps the GIL throughout, except while it calls Python, as this hook makes it.
        constant = float if allow_nan else _refuse_constant
        return json.loads(body, object_hook=_bounded, parse_constant=constant)
    except (ValueError, RecursionError) as error:
        raise Refusal(422, "invalid_json", f"The body is not valid JSON: {error}.") from None


def parse_request(schema: type[Schema], body: bytes, allow_nan: bool = False) -> Schema:
    content = parse_json(body, allow_nan)
    if not isinstance(content, dict):
        raise Refusal(422, "invalid_request", "The body must be a JSON object.")
    try:
        return schema.__pydantic_validator__.validate_python(content)
    except ValidationError as error:
        raise invalid_request(listed(error, 100), list(schema.model_fields)) from None
