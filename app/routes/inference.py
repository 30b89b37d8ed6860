"""The REST routes of the Open Inference Protocol (KServe V2)."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response

from app.routes.common import SCORER, Running, body
from app.routes.models import Name
from app.routes.operations import RELEASE, ready
from app.serving import tensors
from app.serving.tensor_scoring import answer_tensors

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
JsonLength = Annotated[int | None, Header(alias=tensors.JSON_LENGTH, ge=0)]


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "fm-service", "version": RELEASE, "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
def server_ready(service: Running) -> dict[str, bool]:
    return {"ready": bool(ready(service))}


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready")
def model_ready(name: Name, service: Running, version: int | None = None) -> dict[str, Any]:
    entry = service.registry.entry(name)
    # This route needs no key, so it loads nothing that does not serve.
    if entry.resolve(version) == entry.serving:
        service.served(name, None)
    return {"name": name, "ready": True}


@router.get("/models/{name}", dependencies=SCORER)
@router.get("/models/{name}/versions/{version}", dependencies=SCORER)
def model_metadata(name: Name, service: Running, version: int | None = None) -> dict[str, Any]:
    return tensors.metadata(service.served(name, version), service.registry.entry(name).numbers)


_INFER: dict[str, Any] = {"dependencies": SCORER, "openapi_extra": body(tensors.InferRequest)}


@router.post("/models/{name}/infer", **_INFER)
@router.post("/models/{name}/versions/{version}/infer", **_INFER)
async def infer(
    name: Name, request: Request, service: Running, version: int | None = None,
    json_length: JsonLength = None,
) -> Response:  # fmt: skip
    """/predict with one input tensor for each field, as JSON or binary."""
    return await answer_tensors(request, service, name, version, json_length)
