"""The routes that start, follow and cancel training jobs."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from app.api.dependencies import ADMIN, ServiceDep, documented_body, is_upload, read_upload
from app.api.schemas import Accepted
from app.jobs.file_tasks import run_on_upload
from app.jobs.schemas import JobRecord, JobStatus, TrainOptions, TrainRequest
from app.serving.parsing import parse_request
from fm_core.options import Options

router = APIRouter(tags=["Training"], dependencies=ADMIN)
_EXTRA_PARTS = ("validation",)


@router.post(
    "/train",
    status_code=202,
    openapi_extra=documented_body(TrainRequest, TrainOptions, _EXTRA_PARTS),
)
async def train(request: Request, response: Response, service: ServiceDep) -> Accepted:
    """Queue a job that trains on `rows`, on a `path` inside FM_DATA_DIR, or on an upload."""
    await asyncio.to_thread(service.jobs.require_room)  # Refuse before a long upload.
    if is_upload(request):
        async with read_upload(request, extra_parts=_EXTRA_PARTS) as upload:
            job_id = await asyncio.to_thread(service.queue.submit_upload, *upload)
    else:
        body = await request.body()
        job_id = await service.dispatcher.parse_admin_body(service.queue.submit_json, body)
    response.headers["Location"] = f"/jobs/{job_id}"
    return Accepted(job_id=job_id)


@router.post("/preview", openapi_extra=documented_body(upload=TrainOptions))
async def preview(request: Request, service: ServiceDep) -> dict[str, Any]:
    """Return a file's columns, first rows and inferred field types, judging from its start."""
    async with read_upload(request, max_files=1) as (text, [file]):
        wanted = set(Options.model_fields) - {"cluster"}
        options = parse_request(TrainOptions, text).model_dump(mode="json", include=wanted)
        return await run_on_upload(service.jobs.folders, file, "preview", options=options)


@router.get("/jobs")
def list_jobs(
    service: ServiceDep,
    status: JobStatus | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> dict[str, list[JobRecord]]:
    """List the jobs, newest first."""
    return {"jobs": service.jobs.newest(limit, status)}


@router.get("/jobs/{job_id}")
def get_job(job_id: str, service: ServiceDep) -> JobRecord:
    """Return a job's progress or result. Once it has succeeded, a promoted version serves."""
    return service.jobs.get(job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, service: ServiceDep) -> JobRecord:
    """Stop a queued or running job, and remove its files."""
    return service.queue.cancel(job_id)
