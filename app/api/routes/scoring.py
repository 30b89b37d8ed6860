"""Predict, rank and explain."""

from fastapi import APIRouter, Request, Response

from app.api import schemas
from app.api.dependencies import SCORER, ServiceDep, body
from app.serving.scorer import Scorer

router = APIRouter(tags=["Scoring"], dependencies=SCORER)
_JSON = "application/json"


@router.post(
    "/predict",
    response_model=schemas.Prediction | schemas.Predictions,
    openapi_extra=body(schemas.PredictRequest),
)
async def predict(request: Request, service: ServiceDep) -> Response:
    """Score one row or many. For a binary task, this is the probability of the positive label."""
    # The gateway takes a short cut to the same call, unless the app has been extended.
    answer = await service.dispatcher.predict(await request.body(), request.receive)
    return Response(answer, media_type=_JSON)


@router.post("/rank", response_model=schemas.Ranking, openapi_extra=body(schemas.RankRequest))
async def rank(request: Request, service: ServiceDep) -> Response:
    """The best candidates for one context, or the best items of the model's catalogue."""
    raw, dispatcher = await request.body(), service.dispatcher
    steps = dispatcher.steps(schemas.RankRequest, Scorer.rank, raw)
    return Response(await dispatcher.run(raw, steps, request.receive), media_type=_JSON)


@router.post(
    "/explain",
    response_model=schemas.Explanation | schemas.Explanations,
    openapi_extra=body(schemas.ExplainRequest),
)
async def explain(request: Request, service: ServiceDep) -> Response:
    """Each field's Shapley contribution against the average training row, and the top pairs."""
    raw, dispatcher = await request.body(), service.dispatcher
    steps = dispatcher.steps(schemas.ExplainRequest, Scorer.explain, raw)
    return Response(await dispatcher.run(raw, steps, request.receive), media_type=_JSON)
