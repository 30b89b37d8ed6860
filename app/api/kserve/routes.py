"""The REST routes of the Open Inference Protocol (KServe V2)."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response

from app.api.dependencies import SCORER, ServiceDep, body
from app.api.kserve import tensors
from app.api.kserve.infer import answer_tensors
from app.api.kserve.readiness import require_ready
from app.api.routes.models import Name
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


# A path parameter cannot be optional in OpenAPI, so each form of a path has its own function.


@router.get("/models/{name}/ready")
def model_ready(name: Name, service: ServiceDep) -> dict[str, Any]:
    require_ready(service, name, None)
    return {"name": name, "ready": True}


@router.get("/models/{name}/versions/{version}/ready", name="model_ready")
def version_ready(name: Name, version: int, service: ServiceDep) -> dict[str, Any]:
    require_ready(service, name, version)
    return {"name": name, "ready": True}


@router.get("/models/{name}", dependencies=SCORER)
def model_metadata(name: Name, service: ServiceDep) -> dict[str, Any]:
    return tensors.metadata(service.loaded(name, None), service.registry.entry(name).numbers)


@router.get("/models/{name}/versions/{version}", dependencies=SCORER, name="model_metadata")
def version_metadata(name: Name, version: int, service: ServiceDep) -> dict[str, Any]:
    return tensors.metadata(service.loaded(name, version), service.registry.entry(name).numbers)


_INFER: dict[str, Any] = {"dependencies": SCORER, "openapi_extra": body(tensors.InferRequest)}


@router.post("/models/{name}/infer", **_INFER)
async def infer(
    name: Name, request: Request, service: ServiceDep, json_length: JsonLength = None
) -> Response:
    """/predict with one input tensor for each field, as JSON or binary."""
    return await answer_tensors(request, service, name, None, json_length)


@router.post("/models/{name}/versions/{version}/infer", name="infer", **_INFER)
async def infer_version(
    name: Name, version: int, request: Request, service: ServiceDep, json_length: JsonLength = None
) -> Response:
    """The same, from that version."""
    return await answer_tensors(request, service, name, version, json_length)
