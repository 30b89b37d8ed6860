"""What routes share: the service, the access rules, uploads, and how bodies are documented."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, BinaryIO

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.datastructures import UploadFile

from app.errors import APIError
from app.service import Service

Upload = tuple[bytes, list[tuple[str, BinaryIO]]]  # the options as JSON, and the named files

# Routes that parse their own bodies list the schemas here, for app.openapi to publish.
BODY_SCHEMAS: list[type[BaseModel]] = []

_MOST_FILES = 100
_bearer = HTTPBearer(auto_error=False, description="The admin key, or FM_API_KEY for scoring.")


async def _service(request: Request) -> Service:
    return request.app.service


ServiceDep = Annotated[Service, Depends(_service)]


async def _admin(request: Request, _: Annotated[Any, Depends(_bearer)]) -> None:
    request.app.service.access.require_admin(request.scope)


async def _scorer(request: Request, _: Annotated[Any, Depends(_bearer)]) -> None:
    request.app.service.access.require_scorer(request.scope)


async def _lister(request: Request, _: Annotated[Any, Depends(_bearer)]) -> None:
    request.app.service.access.require_lister(request.scope)


ADMIN, SCORER, LISTER = [Depends(_admin)], [Depends(_scorer)], [Depends(_lister)]


def is_upload(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def uploaded(request: Request, most_files: int = _MOST_FILES) -> AsyncIterator[Upload]:
    """A form's `options` and `file` parts. The files are spooled to disk, and then removed."""
    needs = APIError(422, "invalid_request", "Upload a `file`, and any `options` as one JSON part.")
    if not is_upload(request):
        raise needs
    async with request.form(max_files=most_files + 1, max_fields=10) as form:
        files = [part for part in form.getlist("file") if isinstance(part, UploadFile)]
        if not 0 < len(files) <= most_files or form.keys() - {"file", "options"}:
            raise needs
        options = form.get("options") or "{}"
        text = options.encode() if isinstance(options, str) else await options.read(1 << 20)
        yield text, [(file.filename or "", file.file) for file in files]


def body(
    json: type[BaseModel] | None = None, upload: type[BaseModel] | None = None
) -> dict[str, Any]:
    """The OpenAPI entry for a JSON body, or an upload with those options, or either."""

    def reference(schema: type[BaseModel]) -> dict[str, str]:
        BODY_SCHEMAS.append(schema)
        return {"$ref": f"#/components/schemas/{schema.__name__}"}

    content: dict[str, Any] = {}
    if json:
        content["application/json"] = {"schema": reference(json)}
    if upload:
        parts = {"file": {"type": "string", "format": "binary"}, "options": reference(upload)}
        content["multipart/form-data"] = {
            "schema": {"type": "object", "properties": parts, "required": ["file"]},
            "encoding": {"options": {"contentType": "application/json"}},
        }
    return {"requestBody": {"required": True, "content": content}}
