"""The routes that list, inspect, promote, pin, delete, export and import model versions."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import FileResponse

from app.api.dependencies import ADMIN, LISTER, NamePath, ServiceDep, documented_body, read_upload
from app.api.schemas import ImportOptions, ModelDetails, ModelSummary, VersionChoice
from app.jobs.file_tasks import run_on_upload
from app.serving.parsing import parse_request
from fm_core.baselines import baseline_warning
from fm_core.errors import OptionError

router = APIRouter(prefix="/models", tags=["Models"])

VersionQuery = Annotated[int | None, Query(description="The serving version if omitted.")]


async def _chosen_version(
    request: Request, service: ServiceDep, version: int | None = None
) -> int | None:
    """Return the version in the body or the query. As a dependency, it runs after the key check."""
    parse = partial(parse_request, VersionChoice)
    choice = await service.dispatcher.parse_admin_body(parse, await request.body() or b"{}")
    return choice.version or version


ChosenVersion = Annotated[int | None, Depends(_chosen_version)]
_OPTIONAL_BODY = documented_body(VersionChoice)["requestBody"] | {"required": False}
_CHANGES_MODEL: dict[str, Any] = {"dependencies": ADMIN, "response_model": ModelSummary}
_TAKES_VERSION: dict[str, Any] = _CHANGES_MODEL | {"openapi_extra": {"requestBody": _OPTIONAL_BODY}}
_IMPORT_BODY = documented_body(upload=ImportOptions)


@router.get("", dependencies=LISTER, response_model=dict[str, list[ModelSummary]])
def list_models(service: ServiceDep) -> Any:
    """List every model, with its versions and their metrics."""
    return {"models": [entry.describe() for _, entry in sorted(service.registry.entries().items())]}


@router.get("/{name}", dependencies=ADMIN, response_model=ModelDetails)
def get_model(name: NamePath, service: ServiceDep, version: VersionQuery = None) -> Any:
    """Return one version's report: options, fields, metrics, field importance and interactions."""
    entry = service.registry.entry(name)
    loaded = service.models.get(name, version or (None if entry.serving else entry.numbers[-1]))
    report = loaded.predictor.report
    details = {"warning": baseline_warning(report), "version": loaded.version, "report": report}
    return entry.describe() | details


@router.get("/{name}/schema", dependencies=ADMIN)
def get_schema(name: NamePath, service: ServiceDep, version: VersionQuery = None) -> dict[str, Any]:
    """Return the JSON Schema of a row, with a valid example. It lists small vocabularies."""
    loaded = service.models.get(name, version)
    about = {"title": name, "model": name, "version": loaded.version}
    examples = {"examples": [loaded.schema.example(with_values=True)]}
    return about | loaded.schema.json_schema(with_values=True) | examples


@router.get("/{name}/values", dependencies=ADMIN)
def get_values(
    name: NamePath,
    field: str,
    service: ServiceDep,
    version: VersionQuery = None,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
) -> dict[str, list[str]]:
    """Return a field's vocabulary, most frequent first."""
    return {"values": service.models.get(name, version).predictor.encoder.values(field, limit)}


@router.post("/{name}/promote", **_TAKES_VERSION)
def promote(name: NamePath, service: ServiceDep, version: ChosenVersion) -> Any:
    """Serve that version, or the newest."""
    return service.registry.promote(name, version).describe()


@router.post("/{name}/rollback", **_CHANGES_MODEL)
def rollback(name: NamePath, service: ServiceDep) -> Any:
    """Serve the version that served before this one."""
    return service.registry.rollback(name).describe()


@router.post("/{name}/pin", **_TAKES_VERSION)
def pin(name: NamePath, service: ServiceDep, version: ChosenVersion) -> Any:
    """Keep that version, or the serving one, serving while new ones are stored."""
    return service.registry.pin(name, version).describe()


@router.post("/{name}/unpin", **_CHANGES_MODEL)
def unpin(name: NamePath, service: ServiceDep) -> Any:
    """Let new versions serve again."""
    return service.registry.unpin(name).describe()


@router.delete("/{name}", **_CHANGES_MODEL)
def delete_model(name: NamePath, request: Request, service: ServiceDep) -> Any:
    """Remove a model with all of its versions."""
    if request.query_params:  # `?version=2` must never delete every version.
        raise OptionError("To delete one version, use DELETE /models/NAME/versions/VERSION.")
    return service.registry.delete(name).describe()


@router.delete("/{name}/versions/{version}", **_CHANGES_MODEL)
def delete_version(name: NamePath, version: int, service: ServiceDep) -> Any:
    """Remove a version that does not serve."""
    return service.registry.delete(name, version).describe()


@router.get("/{name}/export", dependencies=ADMIN, response_class=FileResponse)
def export(name: NamePath, service: ServiceDep, version: VersionQuery = None) -> FileResponse:
    """Download the version as one file, for `fm import`, /import or `fm_core.load`."""
    loaded = service.models.get(name, version)
    service.registry.open(name, loaded.version)  # A damaged file must not pass for a backup.
    filename = f"{name}-{loaded.version}.fm"
    return FileResponse(loaded.path, media_type="application/octet-stream", filename=filename)


@router.post("/{name}/import", dependencies=ADMIN, status_code=201, openapi_extra=_IMPORT_BODY)
async def import_model(name: NamePath, request: Request, service: ServiceDep) -> dict[str, Any]:
    """Store an exported file, or xLearn's or libFM's text model, as a new version."""
    async with read_upload(request, max_files=1) as (text, [file]):
        options = parse_request(ImportOptions, text).model_dump()
        options |= {"home": str(service.settings.home), "name": name}
        return await run_on_upload(service.jobs.folders, file, "import", **options)
