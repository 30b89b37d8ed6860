"""The routes that predict, rank and explain."""

from fastapi import APIRouter, Request, Response

from app.api import schemas
from app.api.dependencies import SCORER, ServiceDep, documented_body
from app.serving.schemas import ExplainRequest, PredictRequest, RankRequest
from app.serving.scorer import Scorer

router = APIRouter(tags=["Scoring"], dependencies=SCORER)
_JSON = "application/json"
_Predicted = schemas.Prediction | schemas.Predictions
_Explained = schemas.Explanation | schemas.Explanations


@router.post("/predict", response_model=_Predicted, openapi_extra=documented_body(PredictRequest))
async def predict(request: Request, service: ServiceDep) -> Response:
    """Score one row or many. For a binary task, this is the probability of the positive label."""
    answer = await service.dispatcher.predict(await request.body(), request.receive)
    return Response(answer, media_type=_JSON)


@router.post("/rank", response_model=schemas.Ranking, openapi_extra=documented_body(RankRequest))
async def rank(request: Request, service: ServiceDep) -> Response:
    """Return the best candidates for one context, or the best items of the model's catalogue."""
    body = await request.body()
    steps = service.dispatcher.scoring_steps(RankRequest, Scorer.rank, body)
    return Response(await service.dispatcher.run(steps, body, request.receive), media_type=_JSON)


@router.post("/explain", response_model=_Explained, openapi_extra=documented_body(ExplainRequest))
async def explain(request: Request, service: ServiceDep) -> Response:
    """Return each field's Shapley value against the average training row, and the top pairs."""
    body = await request.body()
    steps = service.dispatcher.scoring_steps(ExplainRequest, Scorer.explain, body)
    return Response(await service.dispatcher.run(steps, body, request.receive), media_type=_JSON)
