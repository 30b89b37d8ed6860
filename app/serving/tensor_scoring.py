"""Answer a V2 infer request as /predict would answer its rows."""

from fastapi import Request, Response

from app.schemas import PredictRequest
from app.service import Service
from app.serving import tensors
from app.serving.scoring import Scorer


async def answer_tensors(
    request: Request, service: Service, name: str, version: int | None, json_length: int | None
) -> Response:
    raw = await request.body()
    return await service.dispatcher.off_loop(
        len(raw), _infer, service, name, version, raw, json_length
    )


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
