"""The OpenAPI document, completed with the rows and examples of the models that now serve."""

import json
from copy import deepcopy
from typing import Any

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic.json_schema import models_json_schema

from app.api.dependencies import BODY_SCHEMAS, ServiceDep
from app.api.schemas import ErrorResponse
from app.demo import is_demo
from app.serving.model_cache import LoadedModel
from app.serving.schemas import ROW_TITLE
from fm_core.options import DEFAULT_NAME

router = APIRouter(include_in_schema=False)

_SCHEMAS = "#/components/schemas"
_MAX_MODELS = 20
_REQUEST_ID_HEADER = {
    "name": "X-Request-ID",
    "in": "header",
    "description": "Your own id for this request, which the response and the log repeat.",
    "schema": {"type": "string"},
}
_SALES = ("black", "slim", 1), ("black", "loose", 0), ("red", "slim", 0), ("red", "loose", 1)
_TRAIN_ROWS = [
    {"colour": colour, "cut": cut, "price": price, "bought": bought}
    for price in (20, 30, 40)
    for colour, cut, bought in _SALES
]
_TRAIN_EXAMPLE = {"name": "shop", "target": "bought", "rows": _TRAIN_ROWS}


@router.get("/openapi.json")
def get_document(request: Request, service: ServiceDep) -> JSONResponse:
    """Return the document. It must not be cached, because it depends on the caller's key."""
    auth = request.app.runtime.auth
    serving = service.models.serving() if auth.may_list(request.scope) else []
    serving.sort(key=lambda loaded: loaded.name != DEFAULT_NAME)
    has_key = auth.may_see_values(request.scope)
    document = _with_models(request.app.openapi(), serving[:_MAX_MODELS], has_key)
    if prefix := request.scope.get("root_path"):
        document["servers"] = [{"url": prefix}]
    return JSONResponse(document, headers={"Cache-Control": "no-store"})


@router.get("/docs")
async def docs() -> HTMLResponse:
    return get_swagger_ui_html(openapi_url="openapi.json", title="fm-service")


def complete_document(document: dict[str, Any]) -> dict[str, Any]:
    """Add what FastAPI cannot infer: the bodies that routes parse themselves, and our errors.

    Two changes are for generated clients. Those send every default, which would override what a
    `base` model passes on, so training defaults move into the descriptions. And for a route with
    two kinds of body and no optional parameter, openapi-python-client omits an import, so /train
    documents the request id header.
    """
    schemas = document["components"]["schemas"]
    wanted = [(schema, "validation") for schema in dict.fromkeys([*BODY_SCHEMAS, ErrorResponse])]
    schemas |= models_json_schema(wanted, ref_template=f"{_SCHEMAS}/{{model}}")[1]["$defs"]  # type: ignore[arg-type]
    schemas[ROW_TITLE] = {"type": "object", "description": "A model's fields, by name."}
    for name in ("PredictRequest", "ExplainRequest"):
        properties, row = schemas[name]["properties"], {"$ref": f"{_SCHEMAS}/{ROW_TITLE}"}
        properties["features"] = properties["instances"]["anyOf"][0]["items"] = row
    for name in ("TrainRequest", "TrainOptions"):
        for option in schemas[name]["properties"].values():
            if (default := option.pop("default", None)) not in (None, []):
                note = f"Default: {json.dumps(default)}."
                option["description"] = f"{option.get('description', '')} {note}".strip()
    document["paths"]["/train"]["post"]["parameters"] = [_REQUEST_ID_HEADER]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    content = {"application/json": {"schema": {"$ref": f"{_SCHEMAS}/ErrorResponse"}}}
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "An error.", "content": content}
    _json_body(document, "/train")["examples"] = {"rows": {"value": _TRAIN_EXAMPLE}}
    return document


def _json_body(document: dict[str, Any], path: str) -> dict[str, Any]:
    return document["paths"][path]["post"]["requestBody"]["content"]["application/json"]


def _with_models(base: dict[str, Any], serving: list[LoadedModel], has_key: bool) -> dict[str, Any]:
    """Return a copy of the document with each model's row schema and examples.

    Generators name a class after a schema's title. The model's name alone will not do as a title,
    because a model may be called `job` or `error`.
    """
    document, rows = deepcopy(base), []
    for loaded in serving:
        with_values = has_key or is_demo(loaded.predictor)
        title = ROW_TITLE if len(serving) == 1 else f"{ROW_TITLE} of {loaded.name}"
        rows.append(loaded.schema.json_schema(with_values) | {"title": title})
        for path, label, example in _examples(loaded, with_values):
            examples = _json_body(document, path).setdefault("examples", {})
            examples[f"{loaded.name}: {label}"] = {"value": {"model": loaded.name} | example}
    if rows:
        schemas = document["components"]["schemas"]
        schemas[ROW_TITLE] = rows[0] if len(rows) == 1 else {"anyOf": rows}
    return document


def _examples(loaded: LoadedModel, with_values: bool) -> list[tuple[str, str, dict[str, Any]]]:
    """Return the route, the label and the body of each example request for a model."""
    row, catalogue = loaded.schema.example(with_values), loaded.predictor.catalogue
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
