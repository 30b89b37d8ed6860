"""Answer a V2 infer request as /predict would answer its rows."""

from typing import Any

from fastapi import Request, Response

from app.api.kserve import tensors
from app.service import Service
from app.serving.admission.work import Steps
from app.serving.schemas import ScoringRequest


async def answer_tensors(
    request: Request, service: Service, name: str, version: int | None, json_length: int | None
) -> Response:
    """Score the request. `json_length` is the size of the JSON before any binary tensors."""
    body = await request.body()
    steps = _infer_steps(service, name, version, body, json_length)
    return await service.dispatcher.run(steps, body, request.receive)


def _infer_steps(
    service: Service, name: str, version: int | None, body: bytes, json_length: int | None
) -> Steps[Response]:
    request, columns = tensors.read_request(body, json_length, service.settings.max_rows)
    unknown = request.parameters.unknown if request.parameters else "reject"
    choice = ScoringRequest.model_construct(model=name, version=version, unknown=unknown)
    scorer = yield from service.dispatcher.create_scorer(choice)

    def get_rows(block: slice) -> list[Any]:
        rows = tensors.block_rows(columns, block)
        is_sparse = scorer.loaded.predictor.encoder.sparse
        return list(map(tensors.parse_sparse_row, rows)) if is_sparse else rows

    predictions, _ = yield from scorer.predict_rows(request.inputs[0].shape[0], get_rows)
    answer = scorer.with_metadata({"predictions": predictions})
    text, binary = tensors.write_response(request, answer)
    if not binary:
        return Response(text, media_type="application/json")
    headers = {tensors.JSON_LENGTH: str(len(text))}
    return Response(text + binary, headers=headers, media_type="application/octet-stream")
