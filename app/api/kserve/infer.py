"""Answer a V2 infer request as /predict would answer its rows."""

from typing import Any

from fastapi import Request, Response

from app.api.kserve import tensors
from app.api.schemas import ScoringRequest
from app.service import Service
from app.serving.admission.work import Steps


async def answer_tensors(
    request: Request, service: Service, name: str, version: int | None, json_length: int | None
) -> Response:
    raw = await request.body()
    steps = _infer(service, name, version, raw, json_length)
    return await service.dispatcher.run(raw, steps, request.receive)


def _infer(
    service: Service, name: str, version: int | None, raw: bytes, json_length: int | None
) -> Steps[Response]:
    request, columns = tensors.read(raw, json_length, service.settings.max_rows)
    unknown = request.parameters.unknown if request.parameters else "reject"
    choice = ScoringRequest.model_construct(model=name, version=version, unknown=unknown)
    scorer = yield from service.dispatcher.scorer(choice)

    def rows_of(block: slice) -> list[Any]:
        rows = tensors.rows_of(columns, block)
        return list(map(tensors.as_entries, rows)) if scorer.reads_entries else rows

    predictions, _ = yield from scorer.predictions(request.inputs[0].shape[0], rows_of)
    text, binary = tensors.write(request, scorer.signed({"predictions": predictions}))
    if not binary:
        return Response(text, media_type="application/json")
    headers = {tensors.JSON_LENGTH: str(len(text))}
    return Response(text + binary, headers=headers, media_type="application/octet-stream")
