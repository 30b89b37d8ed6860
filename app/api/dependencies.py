"""What the routes share: the service, the access checks, uploads, and the documenting of bodies."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any, BinaryIO

from fastapi import Depends, Path, Request
from fastapi.requests import HTTPConnection
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.datastructures import UploadFile
from starlette.types import Scope

from app.api.auth import Authorizer
from app.errors import APIError
from app.service import Service
from fm_core.options import ModelName

BODY_SCHEMAS: list[type[BaseModel]] = []
"""The schemas that `documented_body` has referred to. `app.api.openapi` publishes them."""


async def _get_service(request: Request) -> Service:
    return request.app.service


ServiceDep = Annotated[Service, Depends(_get_service)]
NamePath = Annotated[ModelName, Path(examples=["default"])]


class _KeyCheck(HTTPBearer):
    """A dependency that applies one of the `Authorizer`'s rules, and shows the key in OpenAPI."""

    def __init__(self, rule: Callable[[Authorizer, Scope], None]) -> None:
        description = "The admin key, or FM_API_KEY for scoring."
        super().__init__(scheme_name="HTTPBearer", description=description)
        self._rule = rule

    async def __call__(self, request: HTTPConnection) -> None:
        self._rule(request.app.runtime.auth, request.scope)


ADMIN = [Depends(_KeyCheck(Authorizer.require_admin))]
SCORER = [Depends(_KeyCheck(Authorizer.require_scorer))]
LISTER = [Depends(_KeyCheck(Authorizer.require_lister))]


def is_upload(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def read_upload(
    request: Request, max_files: int = 100, extra_parts: tuple[str, ...] = ()
) -> AsyncIterator[tuple[Any, ...]]:
    """Yield a multipart form's `options` as JSON, and the name and content of each `file`.

    A list of files follows for each of `extra_parts`. All are spooled to disk, and removed when the
    block ends.
    """
    usage = APIError(422, "invalid_request", "Upload a `file`, and any `options` as one JSON part.")
    if not is_upload(request):
        raise usage
    async with request.form(max_files=max_files + 1, max_fields=10) as form:

        def files_of(name: str) -> list[tuple[str, BinaryIO]]:
            parts = [part for part in form.getlist(name) if isinstance(part, UploadFile)]
            if name in extra_parts and len(parts) < len(form.getlist(name)):
                raise APIError(422, "invalid_request", f"The part `{name}` must be a file.")
            return [(part.filename or "", part.file) for part in parts]

        files = files_of("file")
        if not 0 < len(files) <= max_files or form.keys() - {"file", "options", *extra_parts}:
            raise usage
        options = form.get("options") or "{}"
        text = options.encode() if isinstance(options, str) else await options.read(1 << 20)
        yield text, files, *map(files_of, extra_parts)


def documented_body(
    json: type[BaseModel] | None = None,
    upload: type[BaseModel] | None = None,
    extra_parts: tuple[str, ...] = (),
) -> dict[str, Any]:
    """Return a route's `openapi_extra` for a JSON body, an upload with those options, or either.

    Routes read their own bodies, so that the key is checked first and large bodies are parsed off
    the event loop. FastAPI therefore cannot infer the schemas.
    """

    def reference(schema: type[BaseModel]) -> dict[str, str]:
        BODY_SCHEMAS.append(schema)
        return {"$ref": f"#/components/schemas/{schema.__name__}"}

    content: dict[str, Any] = {}
    if json:
        content["application/json"] = {"schema": reference(json)}
    if upload:
        # Generated clients take the parts by position, so new ones go last.
        file = {"type": "string", "format": "binary"}
        parts = {"file": file, "options": reference(upload)} | dict.fromkeys(extra_parts, file)
        content["multipart/form-data"] = {
            "schema": {"type": "object", "properties": parts, "required": ["file"]},
            "encoding": {"options": {"contentType": "application/json"}},
        }
    return {"requestBody": {"required": True, "content": content}}
