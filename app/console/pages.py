"""The routes of the console's pages."""

from collections.abc import Callable
from typing import Any, get_args

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from app.api.dependencies import ServiceDep
from app.console import charts
from app.console.rendering import render
from app.errors import to_api_error
from app.service import Service
from fm_core.baselines import baseline_warning
from fm_core.options import ModelKind, Solver

router = APIRouter(include_in_schema=False)

Page = tuple[str, dict[str, Any]]
"""The name of a template, and the values for it."""

_LISTED_JOBS = 20
_SUGGESTED_VALUES = 100
_TRAINING_CHOICES = {"kinds": get_args(ModelKind), "solvers": get_args(Solver)}


@router.get("/")
def overview(request: Request, service: ServiceDep) -> HTMLResponse:
    return _admin_page(request, lambda: _overview(service), is_home=True)


@router.get("/console/train")
def train(request: Request) -> HTMLResponse:
    return _admin_page(request, lambda: ("train", _TRAINING_CHOICES))


@router.get("/console/jobs/{job_id}")
def job(job_id: str, request: Request, service: ServiceDep) -> HTMLResponse:
    return _admin_page(request, lambda: ("job", {"job": service.jobs.get(job_id)}))


@router.get("/console/models/{name}/{number}")
def version(name: str, number: int, request: Request, service: ServiceDep) -> HTMLResponse:
    return _admin_page(request, lambda: _version(service, name, number))


def _admin_page(request: Request, page: Callable[[], Page], is_home: bool = False) -> HTMLResponse:
    """Render a page for the admin, and a form that asks for the key for anyone else.

    A browser sends no key when it follows a link, so it gets the form with a 200. The form's script
    then requests the page again with the key.
    """
    if not request.app.runtime.auth.is_admin(request.scope):
        if is_home or "text/html" in request.headers.get("accept", ""):
            return render(request, "locked")
        response = render(request, "locked", 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    try:
        template, values = page()
    except Exception as error:
        if (api_error := to_api_error(error)) is None:
            raise
        return render(request, "error", api_error.status, reason=str(api_error))
    return render(request, template, **values)


def _overview(service: Service) -> Page:
    models = [entry for _, entry in sorted(service.registry.entries().items())]
    jobs = service.jobs.newest(_LISTED_JOBS, None)
    active = any(job.status in ("queued", "running") for job in jobs)
    if not models and not active:
        return "train", {**_TRAINING_CHOICES, "first": True, "jobs": jobs}
    return "overview", {"models": models, "jobs": jobs, "active": active}


def _version(service: Service, name: str, number: int) -> Page:
    loaded = service.models.get(name, number)
    model, encoder = loaded.predictor, loaded.predictor.encoder
    named = [field for field in encoder.fields if field.has_vocabulary]
    return "version", {
        "entry": service.registry.entry(name),
        "version": number,
        "report": model.report,
        "warning": baseline_warning(model.report),
        "target": encoder.target,
        "charts": charts.report_charts(model.report, encoder.target.task),
        "fields": [field.describe() | {"json_cell": field.json_cell} for field in encoder.fields],
        "sparse": encoder.sparse,
        "example": encoder.example(),
        "values": {field.name: encoder.values(field.name, _SUGGESTED_VALUES) for field in named},
        "has_intervals": model.has_intervals,
        "needs_key": service.settings.api_key is not None,
    }
