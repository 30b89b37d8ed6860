"""Start, follow and cancel training jobs."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from app.api import schemas
from app.api.dependencies import ADMIN, ServiceDep, body, is_upload, uploaded
from app.jobs.file_tasks import run_on_upload
from app.jobs.store import JobRecord, JobStatus
from app.serving.parsing import parse_request
from fm_core.options import Options

router = APIRouter(tags=["Training"], dependencies=ADMIN)


@router.post(
    "/train", status_code=202, openapi_extra=body(schemas.TrainRequest, schemas.TrainOptions)
)
async def train(request: Request, response: Response, service: ServiceDep) -> schemas.Accepted:
    """Queue a job that trains on `rows`, on a `path` inside FM_DATA_DIR, or on an upload."""
    await asyncio.to_thread(service.jobs.require_room)  # before a long upload, not only after
    if is_upload(request):
        async with uploaded(request) as upload:
            job_id = await asyncio.to_thread(service.queue.submit_upload, *upload)
    else:
        raw = await request.body()
        job_id = await service.dispatcher.off_loop(len(raw), service.queue.submit_json, raw)
    response.headers["Location"] = f"/jobs/{job_id}"
    return schemas.Accepted(job_id=job_id)


@router.post("/preview", openapi_extra=body(upload=schemas.TrainOptions))
async def preview(request: Request, service: ServiceDep) -> dict[str, Any]:
    """A file's columns, first rows and inferred field types, judged from its start."""
    async with uploaded(request, most_files=1) as (text, [file]):
        options = parse_request(schemas.TrainOptions, text).model_dump(
            mode="json", include=set(Options.model_fields) - {"cluster"}
        )
        return await run_on_upload(service.folders, file, "preview", options=options)


@router.get("/jobs")
def list_jobs(
    service: ServiceDep,
    status: JobStatus | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> dict[str, list[JobRecord]]:
    """The newest jobs first."""
    return {"jobs": service.jobs.newest(limit, status)}


@router.get("/jobs/{job_id}")
def get_job(job_id: str, service: ServiceDep) -> JobRecord:
    """A job's progress, and then its result. Once it has succeeded, what it promoted serves."""
    return service.jobs.get(job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, service: ServiceDep) -> JobRecord:
    """Stop a queued or running job, and remove its files."""
    return service.queue.cancel(job_id)
