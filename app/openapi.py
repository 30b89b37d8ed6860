"""The OpenAPI document, completed with the rows and examples of the models that now serve."""

from copy import deepcopy
from typing import Any

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic.json_schema import models_json_schema

from app.errors import Error
from app.routes.common import BODY_SCHEMAS, Running
from app.schemas import ROW_TITLE
from app.serving.models import Served
from fm_core.options import DEFAULT_NAME

router = APIRouter(include_in_schema=False)

_SCHEMAS = "#/components/schemas"
_MOST_MODELS = 20
_TRAIN_EXAMPLE = {
    "name": "shop",
    "target": "bought",
    "rows": [
        {
            "colour": colour,
            "cut": cut,
            "price": price,
            "bought": int((colour == "black") == (cut == "slim")),
        }
        for price in (20, 30, 40)
        for colour in ("black", "red")
        for cut in ("slim", "loose")
    ],
}


@router.get("/openapi.json")
def document(request: Request, service: Running) -> JSONResponse:
    serving = service.models.serving() if service.access.may_list(request.scope) else []
    serving.sort(key=lambda served: served.name != DEFAULT_NAME)
    return JSONResponse(_with_models(request.app.openapi(), serving[:_MOST_MODELS]))


@router.get("/docs")
async def docs() -> HTMLResponse:
    return get_swagger_ui_html(openapi_url="openapi.json", title="fm-service")


def complete(found: dict[str, Any]) -> dict[str, Any]:
    """Add what FastAPI cannot see: bodies that routes parse themselves, and our error shape."""
    schemas = found["components"]["schemas"]
    wanted = [(schema, "validation") for schema in dict.fromkeys([*BODY_SCHEMAS, Error])]
    schemas |= models_json_schema(wanted, ref_template=f"{_SCHEMAS}/{{model}}")[1]["$defs"]  # type: ignore[arg-type]
    schemas[ROW_TITLE] = {"type": "object", "description": "A model's fields, by name."}
    for name in ("PredictRequest", "ExplainRequest"):
        properties, row = schemas[name]["properties"], {"$ref": f"{_SCHEMAS}/{ROW_TITLE}"}
        properties["features"] = properties["instances"]["anyOf"][0]["items"] = row
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    content = {"application/json": {"schema": {"$ref": f"{_SCHEMAS}/Error"}}}
    for operations in found["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "An error.", "content": content}
    _json_body(found, "/train")["examples"] = {"rows": {"value": _TRAIN_EXAMPLE}}
    return found


def _json_body(found: dict[str, Any], path: str) -> dict[str, Any]:
    return found["paths"][path]["post"]["requestBody"]["content"]["application/json"]


def _with_models(general: dict[str, Any], serving: list[Served]) -> dict[str, Any]:
    found = deepcopy(general)
    if serving:
        rows = [served.schema.json_schema() | {"title": served.name} for served in serving]
        found["components"]["schemas"][ROW_TITLE] = rows[0] if len(rows) == 1 else {"anyOf": rows}
    for served in serving:
        for path, label, example in _examples(served):
            examples = _json_body(found, path).setdefault("examples", {})
            examples[f"{served.name}: {label}"] = {"value": {"model": served.name} | example}
    return found


def _examples(served: Served) -> list[tuple[str, str, dict[str, Any]]]:
    row, catalogue = served.schema.public_example(), served.predictor.catalogue
    varying = catalogue.fields if catalogue else list(row)[-1:]
    context = {name: cell for name, cell in row.items() if name not in varying}
    candidates = [{name: row.get(name) for name in varying}, dict.fromkeys(varying)]
    ranked = {"context": context} | ({} if catalogue else {"candidates": candidates})
    return [
        ("/predict", "one row", {"features": row}),
        ("/predict", "many rows", {"instances": [row, row]}),
        ("/explain", "one row", {"features": row}),
        ("/rank", "top ten", ranked | {"top": 10}),
    ]
