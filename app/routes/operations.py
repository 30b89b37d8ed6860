"""Liveness, readiness and metrics."""

import sqlite3
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from app.errors import Refusal
from app.routes.common import Running
from app.service import TICK

router = APIRouter(tags=["Operations"])
RELEASE = version("fm-service")


@router.get("/health")
async def health() -> dict[str, str]:
    """200 while the process lives, with or without a model."""
    return {"status": "ok", "release": RELEASE}


@router.get("/ready")
def ready(service: Running) -> dict[str, Any]:
    """200 when a model is loaded and warm, and 503 until then."""
    if not (serving := service.models.serving()):
        raise Refusal(503, "not_ready", "No model serves yet. Train one with POST /train.")
    return {"status": "ready", "models": {served.name: served.version for served in serving}}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Running) -> PlainTextResponse:
    """Prometheus metrics, summed over this host's workers."""
    time.sleep(1.5 * TICK)  # by then, every worker has saved what it answered before this request
    with suppress(sqlite3.Error):  # a full disk is when the other figures matter most
        service.flush()
    serving = {served.name: served.version for served in service.models.serving()}
    text = service.metrics.render(service.jobs.counts(), serving)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
