"""The routes for liveness, readiness and metrics."""

import asyncio
import multiprocessing
import sqlite3
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from app.api.dependencies import ServiceDep
from app.errors import APIError
from app.service import TASK_INTERVAL, Service
from fm_core.errors import ArtifactError

router = APIRouter(tags=["Operations"])
RELEASE = version("fm-service")


@router.get("/health")
async def health() -> dict[str, str]:
    """Answer 200 while the process lives, with or without a model."""
    return {"status": "ok", "release": RELEASE}


@router.get("/ready")
def ready(service: ServiceDep) -> dict[str, Any]:
    """Answer 200 when a model is loaded and warm, and 503 until then.

    The status is `degraded` while a promoted version does not load, or a stored file is damaged.
    """
    serving, problems = service.models.serving(), service.models.problems()
    if not serving:
        reason = problems[0] if problems else "No model serves yet. Train one with POST /train."
        raise APIError(503, "not_ready", reason)
    models = {loaded.name: loaded.version for loaded in serving}
    if problems:
        return {"status": "degraded", "models": models, "problems": problems}
    return {"status": "ready", "models": models}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: ServiceDep) -> PlainTextResponse:
    """Return Prometheus metrics, summed over this host's workers."""
    if multiprocessing.parent_process():
        # This is one of several workers. The others need time to save their latest counts.
        await asyncio.sleep(1.5 * TASK_INTERVAL)
    text = await asyncio.to_thread(_render_metrics, service)
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


def _render_metrics(service: Service) -> bytes:
    from app.monitoring.exposition import TotalsCollector  # Start-up need not wait for it.

    service.flush()
    totals = service.metrics.totals()
    with suppress(sqlite3.OperationalError, ArtifactError):  # The other figures still matter.
        totals |= {("fm_jobs", status): count for status, count in service.jobs.counts().items()}
    totals |= {("fm_serving_version", m.name): m.version for m in service.models.serving()}
    return TotalsCollector(totals).render()
