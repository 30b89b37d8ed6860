"""Parse JSON bodies strictly, and without keeping other requests waiting for the GIL."""

import json
from codecs import BOM_UTF8
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from app.errors import APIError, first_errors, invalid_request
from app.serving.admission.gil import yield_to_loop

SchemaT = TypeVar("SchemaT", bound=BaseModel)

SMALL_BODY = 128 << 10
"""A body of up to this many bytes is parsed within a millisecond or two."""
_MAX_CONTAINERS = 4_000_000
"""An empty list or object takes two bytes to send, but sixty to hold in memory."""
_WINDOW_BYTES, _MANY_VALUES = 2 << 20, 100_000
_MAX_KEYS = 100_000
"""The limit for one object. Pydantic would build an error for each unknown key."""


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number; null marks a missing value")


def _object_hook(parsed: dict[str, Any]) -> dict[str, Any]:
    yield_to_loop()
    if len(parsed) > _MAX_KEYS:
        raise APIError(413, "too_many_fields", f"An object has more than {_MAX_KEYS} keys.")
    return parsed


def _has_long_list(body: bytes) -> bool:
    """Whether some window of the body has many values but no end of an object."""
    windows = ((start, start + _WINDOW_BYTES) for start in range(0, len(body), _WINDOW_BYTES))
    return any(body.find(b"}", *w) < 0 and body.count(b",", *w) > _MANY_VALUES for w in windows)


def _parse_large(body: bytes, allow_nan: bool) -> Any:
    """Parse with the standard library, in a way that releases the GIL now and then.

    A compiled parser holds the GIL except while it calls Python, which the object hook makes it do.
    A long list of plain values never reaches the hook, so it gets the pure Python parser.
    """
    if body.count(b"[") + body.count(b"{") > _MAX_CONTAINERS:
        raise APIError(413, "too_large", "The body holds too many lists and objects.")
    constant = float if allow_nan else _refuse_constant
    decoder: Any = json.JSONDecoder(object_hook=_object_hook, parse_constant=constant)
    if _has_long_list(body):
        decoder.scan_once = py_make_scanner(decoder)
    return decoder.decode(body.decode())


def parse_request(schema: type[SchemaT], body: bytes, allow_nan: bool = False) -> SchemaT:
    """Parse a JSON object and validate it with a Pydantic model, or raise an `APIError`."""
    body = body.removeprefix(BOM_UTF8)
    try:
        if len(body) <= SMALL_BODY:
            content = from_json(body, allow_inf_nan=allow_nan, cache_strings="keys")
        else:
            content = _parse_large(body, allow_nan)
    except (ValueError, RecursionError) as error:
        raise APIError(422, "invalid_json", f"The body is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise APIError(422, "invalid_request", "The body must be a JSON object.")
    try:
        return schema.__pydantic_validator__.validate_python(content)
    except ValidationError as error:
        raise invalid_request(first_errors(error, 100), list(schema.model_fields)) from None
