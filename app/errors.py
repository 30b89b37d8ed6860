"""The one shape of an error response, and the one place where failures become statuses."""

import errno
import json
import sqlite3
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from fm_core import errors
from fm_core.errors import did_you_mean, quoted

_MOST_PROBLEMS_READ = 20_000  # Pydantic lists all of its errors or none, and listing is slow
_STATUSES: dict[type, tuple[int, str]] = {
    errors.NotFoundError: (404, "not_found"),
    errors.ConflictError: (409, "conflict"),
    errors.OptionError: (422, "invalid_option"),
    errors.ArtifactError: (422, "invalid_model"),
    errors.FMError: (422, "invalid_data"),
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
    """A fault whose hint quotes training values, so only a caller with a key gets `hinted`."""

    hinted: ErrorDetail = Field(exclude=True)


class Error(BaseModel):
    error: str = Field(description="What went wrong, and what to do about it.")
    code: str
    detail: list[ErrorDetail]
    request_id: str


class APIError(Exception):
    def __init__(
        self, status: int, code: str, message: str, problems: Sequence[ErrorDetail] = ()
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.problems = status, code, problems
        self.headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}}.get(status)

    @classmethod
    def of(cls, problems: Sequence[ErrorDetail]) -> "APIError":
        more = " See detail for more." if len(problems) > 1 else ""
        return cls(422, problems[0].code, problems[0].message + more, problems)

    def with_hints(self) -> "APIError":
        if not any(isinstance(problem, HintedErrorDetail) for problem in self.problems):
            return self
        return APIError.of([getattr(problem, "hinted", problem) for problem in self.problems])

    def response(self, request_id: str, max_errors: int) -> Response:
        detail = [problem.model_dump(exclude_none=True) for problem in self.problems[:max_errors]]
        body = {"error": str(self), "code": self.code, "detail": detail, "request_id": request_id}
        return Response(json.dumps(body), self.status, self.headers, "application/json")


def shortened(text: object) -> str:
    """Text from a request, fit to be sent back: short, and valid Unicode."""
    return str(text)[:200].encode(errors="replace").decode()


def listed(error: ValidationError, most: int) -> list[Any]:
    if (count := error.error_count()) > _MOST_PROBLEMS_READ:
        raise APIError(422, "invalid_request", f"The request has {count} unknown or invalid keys.")
    return error.errors(include_url=False, include_input=False)[:most]


def invalid_request(found: Sequence[Any], keys: Sequence[str] = ()) -> APIError:
    """Pydantic's errors in our words. Its own would echo the input, whatever its size."""
    problems = []
    for error in found:
        place = shortened(".".join(str(step) for step in error["loc"] if step != "body"))
        if error["type"] == "extra_forbidden":
            message = f"Unknown key {quoted(place)}.{did_you_mean(place, keys)}"
        else:
            reason = error["msg"].removeprefix("Value error, ").rstrip(".")
            message = f"{place}: {reason}." if place else f"{reason}."
        problems.append(ErrorDetail(code="invalid_request", message=message, field=place or None))
    return APIError.of(problems)


def to_api_error(error: Exception) -> APIError | None:
    """The answer to a failure, or None when the failure is a fault of ours."""
    if isinstance(error, APIError):
        return error
    for kind, (status, code) in _STATUSES.items():
        if isinstance(error, kind):
            return APIError(status, code, str(error))
    if isinstance(error, RequestValidationError):
        return invalid_request(error.errors()[:100])
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        refusal = APIError(error.status_code, code, f"{error.detail.rstrip('.')}.")
        refusal.headers = dict(error.headers or {})
        return refusal
    if isinstance(error, ClientDisconnect):
        return APIError(400, "disconnected", "The caller left before the body ended.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return APIError(507, "disk_full", "The disk under FM_HOME is full.")
    if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.EACCES, errno.ENOLCK):
        return APIError(503, "storage_unavailable", f"FM_HOME cannot be used: {error.strerror}.")
    if isinstance(error, sqlite3.OperationalError):
        return APIError(503, "storage_unavailable", f"The database cannot be used: {error}.")
    return None
