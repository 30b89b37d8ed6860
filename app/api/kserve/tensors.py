"""Convert between the Open Inference Protocol's tensors, as JSON or binary, and rows."""

import json
import math
import struct
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt

from app.errors import APIError
from app.serving.model_cache import LoadedModel
from app.serving.parsing import parse_request
from app.serving.schemas import Schema
from fm_core.encoding.fields.base import FieldType
from fm_core.encoding.parsing.scalars import NARROW_FLOATS, shortest_decimal, to_scalar
from fm_core.errors import quoted

JSON_LENGTH = "Inference-Header-Content-Length"
"""The header that gives the number of bytes of JSON before the binary tensors."""
OUTPUT = "prediction"
_NUMERIC_TYPES = {
    "BOOL": "?",
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
"""The NumPy dtype for each of the protocol's numeric datatypes."""
_LENGTH_PREFIX = struct.Struct("<I")

Columns = dict[str, list[Any]]


class InferParameters(Schema):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    unknown: Literal["reject", "fallback"] = "reject"


class InferInput(Schema):
    name: str
    shape: Annotated[list[NonNegativeInt], Field(min_length=1, max_length=2)]
    datatype: str
    data: list[Any] | None = None
    parameters: InferParameters | None = None


class InferOutput(Schema):
    name: Literal["prediction"]
    parameters: InferParameters | None = None


class InferRequest(Schema):
    """One input tensor for each field, of shape [rows], or [rows, length] for lists."""

    id: Annotated[str, Field(max_length=1000)] | None = None
    inputs: Annotated[list[InferInput], Field(min_length=1, fail_fast=True)]
    outputs: Annotated[list[InferOutput], Field(fail_fast=True)] | None = None
    parameters: InferParameters | None = None

    @property
    def wants_binary(self) -> bool:
        for output in self.outputs or ():
            if output.parameters and output.parameters.binary_data is not None:
                return output.parameters.binary_data
        return bool(self.parameters and self.parameters.binary_data_output)


def _invalid(message: str) -> APIError:
    return APIError(422, "invalid_tensor", message)


def read_request(
    body: bytes, json_length: int | None, max_rows: int
) -> tuple[InferRequest, Columns]:
    """Parse a request, and return it with each tensor's cells.

    JSON has no NaN, but it is accepted because clients write it for a missing float.
    """
    request = parse_request(InferRequest, body[:json_length], allow_nan=True)
    binary = memoryview(body)[len(body) if json_length is None else json_length :]
    n_rows, columns = request.inputs[0].shape[0], {}
    if n_rows > max_rows:
        raise APIError(413, "too_many_rows", f"Send at most {max_rows} rows (FM_MAX_ROWS).")
    for tensor in request.inputs:
        name = quoted(tensor.name)
        if tensor.name in columns:
            raise _invalid(f"Input {name} is given twice.")
        if tensor.datatype != "BYTES" and tensor.datatype not in _NUMERIC_TYPES:
            raise _invalid(f"Input {name} has the unknown datatype {quoted(tensor.datatype)}.")
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        try:
            cells = _json_cells(tensor) if size is None else _binary_cells(tensor, binary[:size])
        except (ValueError, struct.error):
            raise _invalid(f"Input {name} does not hold {tensor.datatype} data.") from None
        binary, width = binary[size or 0 :], math.prod(tensor.shape[1:])
        if tensor.shape[0] != n_rows or len(cells) != n_rows * width or not width:
            raise _invalid(f"Input {name} must hold {n_rows} rows that fill its shape.")
        if width > 1:
            cells = [cells[at : at + width] for at in range(0, len(cells), width)]
        columns[tensor.name] = cells
    return request, columns


def block_rows(columns: Columns, block: slice) -> list[dict[str, Any]]:
    """Return one block of rows. All rows at once, as dicts, would take too much memory."""
    rows = zip(*(cells[block] for cells in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _json_cells(tensor: InferInput) -> list[Any]:
    cells = [c for row in tensor.data or () for c in (row if isinstance(row, list) else [row])]
    return _normalize_cells(cells, tensor.datatype)


def _normalize_cells(cells: list[Any], datatype: str) -> list[Any]:
    """Turn NaN into None, and FP32 or FP16 numbers back into the decimals that they came from.

    Clients write an FP32 19.99 as 19.989999771118164. A number that the narrow type cannot hold
    exactly, such as 19.99 itself, was written that way on purpose and is left alone.
    """
    cells = [cell if cell == cell else None for cell in cells]
    kind = np.dtype(_NUMERIC_TYPES.get(datatype, object)).type
    if kind not in NARROW_FLOATS:
        return cells
    floats = list({cell for cell in cells if type(cell) is float})
    with np.errstate(over="ignore"):
        pairs = zip(floats, np.array(floats, kind), strict=True)
    decimals = {wide: shortest_decimal(narrow) for wide, narrow in pairs if float(narrow) == wide}
    return [decimals.get(cell, cell) if type(cell) is float else cell for cell in cells]


def _binary_cells(tensor: InferInput, raw: memoryview) -> list[Any]:
    """Decode a binary tensor. In a BYTES tensor, each text follows its length."""
    if tensor.datatype != "BYTES":
        numbers = np.frombuffer(raw, _NUMERIC_TYPES[tensor.datatype])
        return _normalize_cells(numbers.tolist(), tensor.datatype)
    texts, at = [], 0
    while at < len(raw):
        start = at + _LENGTH_PREFIX.size
        at = start + _LENGTH_PREFIX.unpack_from(raw, at)[0]
        texts.append(to_scalar(raw[start:at]))
    if at > len(raw):
        raise ValueError("the last text is cut short")
    return texts


def parse_sparse_row(row: dict[str, Any]) -> dict[str, str]:
    """Parse text such as "3:1 17:0.5", for a model that was trained on libsvm or libffm rows."""
    texts = [str(cell) for cell in row.values() if cell is not None]
    entries = (entry.rpartition(":") for text in texts for entry in text.split())
    return {index: value for index, _, value in entries}


def write_response(request: InferRequest, answer: dict[str, Any]) -> tuple[bytes, bytes]:
    """Turn a /predict answer into the response's JSON and, if asked for, its binary tensor."""
    predictions, binary = answer["predictions"], b""
    output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP64", "shape": [len(predictions)]}
    if request.wants_binary and predictions:
        binary = np.array(predictions, "<f8").tobytes()
        output["parameters"] = {"binary_data_size": len(binary)}
    else:
        output["data"] = predictions
    name, version = answer["model"], str(answer["version"])
    response = {"model_name": name, "model_version": version, "outputs": [output]}
    if request.id is not None:
        response["id"] = request.id
    if "unknown" in answer:
        response["parameters"] = {"unknown_count": answer["unknown_count"]}
    return json.dumps(response).encode(), binary


def _input_metadata(field: FieldType) -> dict[str, Any]:
    if field.json_cell == "vector":
        return {"name": field.name, "datatype": "FP64", "shape": [-1, field.describe()["length"]]}
    datatype = "FP64" if field.json_cell == "number" else "BYTES"
    return {"name": field.name, "datatype": datatype, "shape": [-1]}


def metadata(loaded: LoadedModel, versions: list[int]) -> dict[str, Any]:
    """Describe a model in the protocol's terms, with one input tensor for each field."""
    fields = loaded.predictor.encoder.fields
    return {
        "name": loaded.name,
        "versions": list(map(str, versions)),
        "platform": "fm-service",
        "inputs": list(map(_input_metadata, fields)),
        "outputs": [{"name": OUTPUT, "datatype": "FP64", "shape": [-1]}],
    }
