"""`APIError`, which any part of the service may raise, and the HTTP status of other exceptions."""

import errno
import sqlite3
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from fm_core import errors
from fm_core.errors import did_you_mean, quoted

_MAX_PYDANTIC_ERRORS = 20_000
"""Pydantic lists all of its errors or none, and listing more than this is too slow."""
_ENGINE_STATUSES: dict[type, tuple[int, str]] = {
    errors.NotFoundError: (404, "not_found"),
    errors.ConflictError: (409, "conflict"),
    errors.OptionError: (422, "invalid_option"),
    errors.ArtifactError: (422, "invalid_model"),
    errors.FMError: (422, "invalid_data"),
}
_HEADERS_BY_CODE = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "queue_full": {"Retry-After": "10"},
    "overloaded": {"Retry-After": "1"},
    "timeout": {"Retry-After": "1"},
}


class ErrorDetail(BaseModel):
    """One fault in a request."""

    code: str
    message: str
    row: int | None = None
    field: str | None = None
    value: str | None = None
    near: list[str] | None = Field(default=None, description="The nearest known fields or values.")


class HintedErrorDetail(ErrorDetail):
    """A detail with a second wording, `hinted`, which quotes training values and needs a key."""

    hinted: ErrorDetail = Field(exclude=True)


class APIError(Exception):
    """A failure that becomes an error response with this HTTP status and machine-readable code."""

    def __init__(
        self, status: int, code: str, message: str, details: Sequence[ErrorDetail] = ()
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.details = status, code, details
        self.headers = _HEADERS_BY_CODE.get(code)

    @classmethod
    def from_details(cls, details: Sequence[ErrorDetail]) -> "APIError":
        """Build a 422 whose code and message are those of the first detail."""
        more = " See detail for more." if len(details) > 1 else ""
        return cls(422, details[0].code, details[0].message + more, details)

    def with_hints(self) -> "APIError":
        """Return the error as it is worded for a caller who may see training values."""
        if not any(isinstance(detail, HintedErrorDetail) for detail in self.details):
            return self
        return self.from_details([getattr(detail, "hinted", detail) for detail in self.details])


def overloaded() -> APIError:
    return APIError(503, "overloaded", "The service has too much work. Try again in a second.")


def shortened(text: object) -> str:
    """Make a caller's text safe to send back: short, and valid Unicode."""
    return str(text)[:200].encode(errors="replace").decode()


def first_errors(error: ValidationError, limit: int) -> list[Any]:
    """Return Pydantic's first errors, without the input that caused them."""
    if (count := error.error_count()) > _MAX_PYDANTIC_ERRORS:
        raise APIError(422, "invalid_request", f"The request has {count} unknown or invalid keys.")
    return error.errors(include_url=False, include_input=False)[:limit]


def invalid_request(pydantic_errors: Sequence[Any], known_keys: Sequence[str] = ()) -> APIError:
    """Reword Pydantic's errors, whose own text would echo the input however large it is."""
    details = []
    for error in pydantic_errors:
        key = shortened(".".join(str(step) for step in error["loc"] if step != "body"))
        if error["type"] == "extra_forbidden":
            message = f"Unknown key {quoted(key)}.{did_you_mean(key, known_keys)}"
        else:
            reason = error["msg"].removeprefix("Value error, ").rstrip(".")
            message = f"{key}: {reason}." if key else f"{reason}."
        details.append(ErrorDetail(code="invalid_request", message=message, field=key or None))
    return APIError.from_details(details)


def to_api_error(error: Exception) -> APIError | None:
    """Translate an exception of the engine or of storage. None means that it was unexpected."""
    if isinstance(error, APIError):
        return error
    for error_class, (status, code) in _ENGINE_STATUSES.items():
        if isinstance(error, error_class):
            return APIError(status, code, str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return APIError(507, "disk_full", "The disk under FM_HOME is full.")
    if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.EACCES, errno.ENOLCK):
        return APIError(503, "storage_unavailable", f"FM_HOME cannot be used: {error.strerror}.")
    if isinstance(error, sqlite3.OperationalError):
        return APIError(503, "storage_unavailable", f"The database cannot be used: {error}.")
    return None
