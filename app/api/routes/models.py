"""List, inspect, promote, pin, delete, export and import models and their versions."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.responses import FileResponse

from app.api.dependencies import ADMIN, LISTER, ServiceDep, body, uploaded
from app.api.schemas import ImportOptions, ModelDetails, ModelSummary, VersionChoice
from app.jobs.file_tasks import run_on_upload
from app.serving.parsing import parse_request
from fm_core.baselines import baseline_warning
from fm_core.errors import OptionError
from fm_core.options import ModelName

router = APIRouter(prefix="/models", tags=["Models"])

Name = Annotated[ModelName, Path(examples=["default"])]
Version = Annotated[int | None, Query(description="The serving version if omitted.")]


async def _chosen(request: Request, service: ServiceDep, version: int | None = None) -> int | None:
    """The version in the body or the query. Read here, so that the key is checked first."""
    raw = await request.body() or b"{}"
    choice = await service.dispatcher.off_loop(len(raw), parse_request, VersionChoice, raw)
    return choice.version or version


Chosen = Annotated[int | None, Depends(_chosen)]
_CHOOSING: dict[str, Any] = {
    "dependencies": ADMIN,
    "response_model": ModelSummary,
    "openapi_extra": {"requestBody": body(VersionChoice)["requestBody"] | {"required": False}},
}


@router.get("", dependencies=LISTER, response_model=dict[str, list[ModelSummary]])
def list_models(service: ServiceDep) -> Any:
    """Every model, with its versions and their metrics."""
    return {"models": [entry.describe() for _, entry in sorted(service.registry.entries().items())]}


@router.get("/{name}", dependencies=ADMIN, response_model=ModelDetails)
def get_model(name: Name, service: ServiceDep, version: Version = None) -> Any:
    """One version's report: options, fields, metrics, field importance and interactions."""
    entry = service.registry.entry(name)
    loaded = service.loaded(name, version or (None if entry.serving else entry.numbers[-1]))
    report = loaded.predictor.report
    details = {"warning": baseline_warning(report), "version": loaded.version, "report": report}
    return entry.describe() | details


@router.get("/{name}/schema", dependencies=ADMIN)
def get_schema(name: Name, service: ServiceDep, version: Version = None) -> dict[str, Any]:
    """The JSON Schema of a row, with a valid example. It lists small vocabularies."""
    loaded = service.loaded(name, version)
    about = {"title": name, "model": name, "version": loaded.version}
    examples = {"examples": [loaded.schema.example(with_values=True)]}
    return about | loaded.schema.json_schema(with_values=True) | examples


@router.get("/{name}/values", dependencies=ADMIN)
def get_values(
    name: Name,
    field: str,
    service: ServiceDep,
    version: Version = None,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
) -> dict[str, list[str]]:
    """A field's vocabulary, most frequent first."""
    return {"values": service.loaded(name, version).predictor.encoder.values(field, limit)}


@router.post("/{name}/promote", **_CHOOSING)
def promote(name: Name, service: ServiceDep, version: Chosen) -> Any:
    """Serve that version, or the newest."""
    return service.registry.promote(name, version).describe()


@router.post("/{name}/rollback", dependencies=ADMIN, response_model=ModelSummary)
def rollback(name: Name, service: ServiceDep) -> Any:
    """Serve the version that served before this one."""
    return service.registry.rollback(name).describe()


@router.post("/{name}/pin", **_CHOOSING)
def pin(name: Name, service: ServiceDep, version: Chosen) -> Any:
    """Keep that version, or the serving one, serving while new ones are stored."""
    return service.registry.pin(name, version).describe()


@router.post("/{name}/unpin", dependencies=ADMIN, response_model=ModelSummary)
def unpin(name: Name, service: ServiceDep) -> Any:
    """Let new versions serve again."""
    return service.registry.unpin(name).describe()


@router.delete("/{name}", dependencies=ADMIN, response_model=ModelSummary)
def delete_model(name: Name, request: Request, service: ServiceDep) -> Any:
    """Remove a model with all of its versions."""
    if request.query_params:  # `?version=2` must never be read as "everything"
        raise OptionError("To delete one version, use DELETE /models/NAME/versions/VERSION.")
    return service.registry.delete(name).describe()


@router.delete("/{name}/versions/{version}", dependencies=ADMIN, response_model=ModelSummary)
def delete_version(name: Name, version: int, service: ServiceDep) -> Any:
    """Remove a version that does not serve."""
    return service.registry.delete(name, version).describe()


@router.get("/{name}/export", dependencies=ADMIN, response_class=FileResponse)
def export(name: Name, service: ServiceDep, version: Version = None) -> FileResponse:
    """The version as one file, for `fm import`, /import or `fm_core.load`."""
    loaded = service.loaded(name, version)
    service.registry.open(name, loaded.version)  # A damaged file must not pass for a backup.
    filename = f"{name}-{loaded.version}.fm"
    return FileResponse(loaded.path, media_type="application/octet-stream", filename=filename)


@router.post(
    "/{name}/import", dependencies=ADMIN, status_code=201, openapi_extra=body(upload=ImportOptions)
)
async def import_model(name: Name, request: Request, service: ServiceDep) -> dict[str, Any]:
    """Store an exported file, or xLearn's or libFM's text model, as a new version."""
    async with uploaded(request, most_files=1) as (text, [file]):
        options = parse_request(ImportOptions, text).model_dump()
        home = str(service.settings.home)
        return await run_on_upload(service.folders, file, "import", home=home, name=name, **options)
