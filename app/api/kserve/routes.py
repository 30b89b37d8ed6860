"""The REST routes of the Open Inference Protocol (KServe V2).

A path parameter cannot be optional in OpenAPI, so a route with a version has its own function.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response

from app.api.dependencies import SCORER, NamePath, ServiceDep, documented_body
from app.api.kserve import tensors
from app.api.kserve.infer import answer_tensors
from app.api.kserve.readiness import require_ready
from app.api.routes.operations import RELEASE, ready

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
JsonLength = Annotated[int | None, Header(alias=tensors.JSON_LENGTH, ge=0)]


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "fm-service", "version": RELEASE, "extensions": ["binary_tensor_data"]}


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready")
def server_ready(service: ServiceDep) -> dict[str, bool]:
    return {"ready": bool(ready(service))}


@router.get("/models/{name}/ready")
def model_ready(name: NamePath, service: ServiceDep) -> dict[str, Any]:
    require_ready(service, name, None)
    return {"name": name, "ready": True}


@router.get("/models/{name}/versions/{version}/ready", name="model_ready")
def version_ready(name: NamePath, version: int, service: ServiceDep) -> dict[str, Any]:
    require_ready(service, name, version)
    return {"name": name, "ready": True}


@router.get("/models/{name}", dependencies=SCORER)
def model_metadata(name: NamePath, service: ServiceDep) -> dict[str, Any]:
    return tensors.metadata(service.models.get(name), service.registry.entry(name).numbers)


@router.get("/models/{name}/versions/{version}", dependencies=SCORER, name="model_metadata")
def version_metadata(name: NamePath, version: int, service: ServiceDep) -> dict[str, Any]:
    return tensors.metadata(service.models.get(name, version), service.registry.entry(name).numbers)


_INFER_BODY = documented_body(tensors.InferRequest)
_INFER: dict[str, Any] = {"name": "infer", "dependencies": SCORER, "openapi_extra": _INFER_BODY}


@router.post("/models/{name}/infer", **_INFER)
async def infer(
    name: NamePath, request: Request, service: ServiceDep, json_length: JsonLength = None
) -> Response:
    """Predict from one input tensor for each field, as JSON or binary."""
    return await answer_tensors(request, service, name, None, json_length)


@router.post("/models/{name}/versions/{version}/infer", **_INFER)
async def infer_version(
    name: NamePath,
    version: int,
    request: Request,
    service: ServiceDep,
    json_length: JsonLength = None,
) -> Response:
    """Predict from tensors with that version."""
    return await answer_tensors(request, service, name, version, json_length)
