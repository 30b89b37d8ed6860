"""The REST routes of the Open Inference Protocol (KServe V2)."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response

from app.routes.common import SCORER, Running, body
from app.routes.models import Name
from app.routes.operations import RELEASE, ready
from app.schemas import PredictRequest
from app.service import Service
from app.serving import tensors
from app.serving.scoring import Scorer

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
    raw = await request.body()
    return await service.off_loop(len(raw), _infer, service, name, version, raw, json_length)


def _infer(
    service: Service, name: str, version: int | None, raw: bytes, json_length: int | None
) -> Response:
    request, rows = tensors.read(raw, json_length, service.settings.max_rows)
    served = service.served(name, version)
    if served.predictor.encoder.sparse:
        rows = list(map(tensors.as_entries, rows))
    unknown = request.parameters.unknown if request.parameters else "reject"
    same = PredictRequest.model_construct(instances=rows, unknown=unknown)
    answer = Scorer(served, same, service.settings, service.metrics).predict(same)
    text, binary = tensors.write(request, answer)
    if not binary:
        return Response(text, media_type="application/json")
    headers = {tensors.JSON_LENGTH: str(len(text))}
    return Response(text + binary, headers=headers, media_type="application/octet-stream")
