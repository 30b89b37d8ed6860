"""The console's routes."""

from collections.abc import Callable
from importlib.metadata import distribution
from typing import Any, get_args

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse

from app.api.dependencies import ServiceDep
from app.console import charts
from app.console.rendering import render
from app.errors import to_api_error
from app.service import Service
from fm_core.baselines import baseline_warning
from fm_core.options import ModelKind, Solver

router = APIRouter(include_in_schema=False)

Page = tuple[str, dict[str, Any]]  # a template and its values

_LISTED_JOBS = 20
_SUGGESTED_VALUES = 100
_TRAINING = {"kinds": get_args(ModelKind), "solvers": get_args(Solver)}


@router.get("/")
def overview(request: Request, service: ServiceDep) -> HTMLResponse:
    return _show(request, lambda: _overview(service), is_entrance=True)


@router.get("/console/train")
def train(request: Request) -> HTMLResponse:
    return _show(request, lambda: ("train", _TRAINING))


@router.get("/console/jobs/{job_id}")
def job(job_id: str, request: Request, service: ServiceDep) -> HTMLResponse:
    return _show(request, lambda: ("job", {"job": service.jobs.get(job_id)}))


@router.get("/console/models/{name}/{number}")
def version(name: str, number: int, request: Request, service: ServiceDep) -> HTMLResponse:
    return _show(request, lambda: _version(service, name, number))


@router.get("/console/plotly.js")
def plotly() -> FileResponse:
    path = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return FileResponse(str(path), headers={"Cache-Control": "max-age=86400"})


def _show(request: Request, page: Callable[[], Page], is_entrance: bool = False) -> HTMLResponse:
    """Pages reveal stored data, so they are the admin's. Anyone else is asked for the key."""
    if not request.app.service.access.is_admin(request.scope):
        # A browser sends no key when it follows a link. The page's script then asks again with it.
        if is_entrance or "text/html" in request.headers.get("accept", ""):
            return render(request, "locked")
        response = render(request, "locked", 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    try:
        template, values = page()
    except Exception as error:
        if (refusal := to_api_error(error)) is None:
            raise
        return render(request, "refused", refusal.status, reason=str(refusal))
    return render(request, template, **values)


def _overview(service: Service) -> Page:
    models = [entry for _, entry in sorted(service.registry.entries().items())]
    jobs = service.jobs.newest(_LISTED_JOBS, None)
    active = any(job.status in ("queued", "running") for job in jobs)
    if not models and not active:
        return "train", {**_TRAINING, "first": True, "jobs": jobs}
    return "overview", {"models": models, "jobs": jobs, "active": active}


def _version(service: Service, name: str, number: int) -> Page:
    loaded = service.loaded(name, number)
    model, encoder = loaded.predictor, loaded.predictor.encoder
    named = [field for field in encoder.fields if field.kind in ("categorical", "multi")]
    return "version", {
        "entry": service.registry.entry(name),
        "version": number,
        "report": model.report,
        "warning": baseline_warning(model.report),
        "target": encoder.target,
        "charts": charts.of_report(model.report, encoder.target.task),
        "fields": [field.describe() for field in encoder.fields],
        "sparse": encoder.sparse,
        "example": encoder.example(),
        "values": {field.name: encoder.values(field.name, _SUGGESTED_VALUES) for field in named},
        "has_intervals": model.has_intervals,
        "needs_key": service.settings.api_key is not None,
    }
