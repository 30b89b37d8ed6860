"""Read JSON bodies strictly, and in a way that lets other requests run meanwhile."""

import json
from codecs import BOM_UTF8
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from app.errors import APIError, invalid_request, listed
from app.serving.admission.gil import give_way

Schema = TypeVar("Schema", bound=BaseModel)

SMALL_BODY = 128 << 10  # bytes; parsed within a millisecond or two
_MOST_CONTAINERS = 4_000_000  # an empty one takes two bytes to send and sixty to hold
_STRETCH, _MANY = 2 << 20, 100_000  # bytes, and values in them
_MOST_KEYS = 100_000  # in one object; Pydantic would build an error for each


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number; null marks a missing value")


def _bounded(found: dict[str, Any]) -> dict[str, Any]:
    give_way()
    if len(found) > _MOST_KEYS:
        raise APIError(413, "too_many_fields", f"An object has more than {_MOST_KEYS} keys.")
    return found


def _has_long_list(body: bytes) -> bool:
    """Whether a long stretch of the body has many values, and ends no object."""
    return any(
        body.find(b"}", at, at + _STRETCH) < 0 and body.count(b",", at, at + _STRETCH) > _MANY
        for at in range(0, len(body), _STRETCH)
    )


def _parse_large(body: bytes, allow_nan: bool) -> Any:
    if body.count(b"[") + body.count(b"{") > _MOST_CONTAINERS:
        raise APIError(413, "too_large", "The body holds too many lists and objects.")
    # A parser keeps the GIL throughout, except while it calls Python, as this hook makes it.
    constant = float if allow_nan else _refuse_constant
    decoder: Any = json.JSONDecoder(object_hook=_bounded, parse_constant=constant)
    if _has_long_list(body):  # the hook would not be reached, so take the parser that is Python
        decoder.scan_once = py_make_scanner(decoder)
    return decoder.decode(body.decode())


def parse_json(body: bytes, allow_nan: bool = False) -> Any:
    body = body.removeprefix(BOM_UTF8)
    try:
        if len(body) <= SMALL_BODY:
            return from_json(body, allow_inf_nan=allow_nan, cache_strings="keys")
        return _parse_large(body, allow_nan)
    except (ValueError, RecursionError) as error:
        raise APIError(422, "invalid_json", f"The body is not valid JSON: {error}.") from None


def parse_request(schema: type[Schema], body: bytes, allow_nan: bool = False) -> Schema:
    content = parse_json(body, allow_nan)
    if not isinstance(content, dict):
        raise APIError(422, "invalid_request", "The body must be a JSON object.")
    try:
        return schema.__pydantic_validator__.validate_python(content)
    except ValidationError as error:
        raise invalid_request(listed(error, 100), list(schema.model_fields)) from None
