"""The same values train the same model and get the same predictions, whichever way they come."""

import csv
import json
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from service_kit import ROW, refused, trained
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import triton_to_np_dtype

import fm_core

# A value that fell back was not recognised.
pytestmark = pytest.mark.filterwarnings("error::fm_core.errors.DataWarning")

# Each column's values. A few are frequent, so that numbers have features of their own.
VALUES = {
    "colour": ["black", "São Paulo blue", "7", None],
    "price": [19.99, 0.1, 1234.56, None] * 8 + [round(1.37 * n, 2) for n in range(1, 20)],
    "stars": [4.7, 0.1, 3.0, None] * 8 + [n / 10 for n in range(10, 30)],
    "count": [0, 3, 100] * 8 + list(range(4, 24)),
    "user_id": [1, 2, 77, 120],
    "hash": [-(2**62) - 1, -(2**62) - 2, -(2**62) - 3],
    "serial": [2**53 + 1, 2**53 + 2, 2**53 + 3],
    "member": [True, False],
    "flag": [0, 1],
    "zip": ["02134", "00501", "90210"],
    "device": [str(UUID(int=n)) for n in (2**127, 2**127 + 1)],
    "day": [date(2024, 1, 31), date(2024, 2, 29), date(2024, 7, 4), None],
    "launch": [date(2023, 1, 2), date(2023, 11, 12)],
    "seen": [datetime(2024, 1, 31, 9, 30), datetime(2024, 3, 2, 23, 59, 1), None],
    "opens": [time(9, 30), time(17, 0, 15), time(0, 5)],
    "wait": [1.1, 90.0, 86_401.0],
    "tags": [["a", "b"], ["b"], ["c", "a"], []],
}
OPTIONS = {
    "target": "y",
    "categorical": ["launch"],
    "model": "fm",
    "solver": "adagrad",
    "rank": 4,
    "epochs": 3,
    "validation": 0,
    "threads": 1,
}
KINDS = (
    dict.fromkeys(VALUES, "categorical")
    | dict.fromkeys(["price", "stars", "count", "flag", "wait"], "numeric")
    | dict.fromkeys(["day", "seen", "opens"], "datetime")
    | {"tags": "multi"}
)
_chance = random.Random(0)
ROWS = [
    {name: _chance.choice(values) for name, values in VALUES.items()} | {"y": _chance.randrange(2)}
    for _ in range(200)
]


def converted(**by_name):
    """The rows, with a function applied to each named column's values."""
    return [
        row | {name: to(row[name]) for name, to in by_name.items() if row[name] is not None}
        for row in ROWS
    ]


def json_rows():
    return json.loads(json.dumps(ROWS, default=str))


def as_csv(path):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ROWS[0])
        writer.writeheader()
        writer.writerows(converted(tags="|".join))
    return path


def as_workbook(path):
    formats = {"day": "yyyy-mm-dd", "launch": "d mmm yyyy", "seen": "yyyy-mm-dd hh:mm:ss"}
    formats |= {"opens": "hh:mm:ss", "zip": "00000"}
    rows = converted(tags="|".join, zip=int, hash=str, serial=str)  # Excel keeps 15 digits
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for at, name in enumerate(ROWS[0]):
            style = book.add_format({"num_format": formats.get(name, "General")})
            sheet.write(0, at, name)
            sheet.write_column(1, at, [row[name] for row in rows], style)
    return path


def as_json(path):
    path.write_text("\n".join(map(json.dumps, json_rows())))
    return path


def as_parquet(path):
    narrow_polars().write_parquet(path)
    return path


def narrow_polars():
    frame = pl.DataFrame(converted(wait=lambda seconds: timedelta(seconds=seconds)))
    return frame.cast(
        {
            "colour": pl.Categorical,
            "price": pl.Float32,
            "stars": pl.Float16,
            "count": pl.UInt8,
            "serial": pl.Decimal(38, 9),
            "zip": pl.Enum(VALUES["zip"]),
            "device": pl.Binary,
            "launch": pl.Datetime("ns"),
            "wait": pl.Duration("ms"),
        }
    ).with_columns(pl.col("seen").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"))


def nullable_pandas():
    frame = pd.DataFrame(converted(wait=lambda seconds: timedelta(seconds=seconds), device=UUID))
    return frame.astype(
        {
            "colour": "category",
            "price": "Float32",
            "stars": "float16",
            "count": "Int8",
            "user_id": "category",
            "hash": "Int64",
            "member": "boolean",
            "zip": "string",
            "day": "datetime64[s]",
            "launch": "datetime64[ns]",
        }
    )


def numpy_dicts():
    rows = converted(
        colour=np.str_,
        price=np.float32,
        stars=np.float16,
        count=np.uint8,
        user_id=np.float32,
        hash=np.int64,
        serial=np.uint64,
        member=np.bool_,
        zip=np.bytes_,
        day=np.datetime64,
        launch=lambda day: np.datetime64(day, "h"),
        seen=lambda moment: np.datetime64(moment, "ns"),
        wait=lambda seconds: np.timedelta64(round(seconds * 1000), "ms"),
        tags=np.array,
    )
    missing = {"colour": np.nan, "price": np.float32("nan"), "day": np.datetime64("NaT", "D")}
    return [row | {name: na for name, na in missing.items() if row[name] is None} for row in rows]


def object_dicts():
    rows = converted(
        price=lambda price: Decimal(f"{price:.3f}"),
        hash=Decimal,
        serial=lambda serial: Decimal(f"{serial}.00"),
        device=UUID,
        zip=str.encode,
        day=pd.Timestamp,
        seen=lambda moment: moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=-5))),
        wait=lambda seconds: timedelta(seconds=seconds),
        tags=set,
    )
    missing = {"colour": pd.NA, "price": pd.NA, "stars": Decimal("NaN"), "seen": pd.NaT}
    return [row | {name: na for name, na in missing.items() if row[name] is None} for row in rows]


FILES = {"csv": as_csv, "workbook": as_workbook, "parquet": as_parquet, "json": as_json}
IN_MEMORY = {
    "dicts": lambda: ROWS,
    "dicts of NumPy values": numpy_dicts,
    "dicts of other objects": object_dicts,
    "dicts with padded keys": lambda: [{f" {k} ": cell for k, cell in r.items()} for r in ROWS],
    "tuple of mappings": lambda: tuple(map(MappingProxyType, ROWS)),
    "pandas": lambda: pd.DataFrame(ROWS),
    "nullable pandas": nullable_pandas,
    "polars": lambda: pl.DataFrame(ROWS),
    "narrow polars": narrow_polars,
}
WAYS = [*FILES, *IN_MEMORY]

# The types that can hold each column. The others are BYTES.
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
FLOATS = ["FP16", "FP32", "FP64"]
DATATYPES = {
    "price": ["FP32", "FP64"],
    "wait": ["FP32", "FP64"],
    "stars": FLOATS,
    "count": INTEGERS + FLOATS,
    "user_id": INTEGERS + FLOATS,
    "hash": ["INT64"],
    "serial": ["INT64", "UINT64"],
    "member": ["BOOL", *INTEGERS, *FLOATS],
    "flag": ["BOOL", *INTEGERS, *FLOATS],
}


def infer(client, columns, datatypes, binary):
    """Post tensors as tritonclient writes them."""
    inputs = []
    for name, cells in columns.items():
        datatype = datatypes.get(name, "BYTES")
        if datatype == "BYTES":
            cells = ["" if cell is None else str(cell) for cell in cells]
        tensor = InferInput(name, [len(cells)], datatype)
        inputs.append(
            tensor.set_data_from_numpy(np.array(cells, triton_to_np_dtype(datatype)), binary)
        )
    body, length = InferenceServerClient.generate_request_body(inputs)
    headers = {"Inference-Header-Content-Length": str(length)} if length else {}
    return client.post("/v2/models/default/infer", content=body, headers=headers)


def inferred(response):
    assert response.status_code == 200, response.text
    length = int(response.headers["Inference-Header-Content-Length"])
    result = InferenceServerClient.parse_response_body(response.content, header_length=length)
    return result.as_numpy("prediction").tolist()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    made = {way: write(folder / way) for way, write in FILES.items()}
    return made | {way: make() for way, make in IN_MEMORY.items()}


@pytest.fixture(scope="module")
def reference(source):
    return fm_core.train(source["csv"], **OPTIONS)


@pytest.fixture(scope="module")
def expected(reference, source):
    predictions = reference.predict(source["csv"]).tolist()
    assert len(set(predictions)) == len(ROWS)
    return predictions


def requests():
    return [{name: row[name] for name in VALUES} for row in json_rows()]


def columns():
    rows = converted(tags="|".join)
    return {name: [row[name] for row in rows] for name in VALUES}


@pytest.mark.parametrize("way", WAYS)
def test_a_model_trained_one_way_predicts_the_same_every_way(
    way, source, expected, registry, client
):
    model = fm_core.train(source[way], **OPTIONS)
    assert {field["name"]: field["kind"] for field in model.report["fields"]} == KINDS
    for other in WAYS:
        assert model.predict(source[other]).tolist() == expected, other
    registry.publish(model)
    answer = client.post("/predict", json={"instances": requests()}).json()
    assert answer.get("predictions") == expected, answer
    narrowest = {name: datatypes[0] for name, datatypes in DATATYPES.items()}
    assert inferred(infer(client, columns(), narrowest, binary=True)) == expected


def test_rows_posted_to_train_give_the_same_model(client, expected):
    trained(client, rows=json_rows(), **OPTIONS)
    assert client.post("/predict", json={"instances": requests()}).json()["predictions"] == expected


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
@pytest.mark.parametrize("datatype", ["BYTES", "BOOL", *INTEGERS, *FLOATS])
def test_tensors_of_each_type_predict_the_same(
    datatype, binary, reference, expected, registry, client
):
    registry.publish(reference)
    datatypes = {name: datatype for name, allowed in DATATYPES.items() if datatype in allowed}
    assert inferred(infer(client, columns(), datatypes, binary)) == expected


def test_a_json_tensor_keeps_numbers_that_were_typed_with_more_digits(registry, client):
    ids = [123456789.0, 123456790.0]  # FP32 holds neither
    rows = [{"user_id": ids[at % 2], "y": at % 2} for at in range(40)]
    model = fm_core.train(rows, **OPTIONS | {"categorical": []})
    registry.publish(model)
    tensor = {"name": "user_id", "shape": [2], "datatype": "FP32", "data": ids}
    answer = client.post("/v2/models/default/infer", json={"inputs": [tensor]}).json()
    assert answer["outputs"][0]["data"] == model.predict(rows[:2]).tolist()


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
def test_an_infinite_tensor_is_refused(binary, reference, registry, client):
    registry.publish(reference)
    infinite = columns() | {"price": [np.inf] * len(ROWS)}
    refused(infer(client, infinite, {"price": "FP32"}, binary), 422)


@pytest.mark.parametrize("padding", ["", " " * 200_000], ids=["small", "large"])
def test_nan_is_a_gap_in_a_json_tensor_and_an_error_elsewhere(padding, shop, shop_model):
    def post(price=np.nan, shape=(1,), **more):
        inputs = [
            {"name": name, "shape": shape, "datatype": "BYTES", "data": [cell]}
            for name, cell in (ROW | {"price": price}).items()
        ]
        body = json.dumps({"inputs": inputs, **more}) + padding
        return shop.post("/v2/models/default/infer", content=body)

    assert post().json()["outputs"][0]["data"] == shop_model.predict(ROW | {"price": None}).tolist()
    for response in (post(np.inf), post([[np.nan]]), post(shape=[np.nan]), post(id=np.nan)):
        refused(response, 422)
    body = json.dumps({"features": ROW | {"price": np.nan}}) + padding
    refused(shop.post("/predict", content=body), 422)


def test_requests_take_booleans_and_bits_for_each_other(reference, expected, registry, client):
    registry.publish(reference)
    rows = [row | {"member": int(row["member"]), "flag": bool(row["flag"])} for row in requests()]
    assert client.post("/predict", json={"instances": rows}).json()["predictions"] == expected
    for cells in ({"price": True}, {"member": 2}, {"Member": True}):
        refused(client.post("/predict", json={"features": rows[0] | cells}), 422)


def test_rows_read_straight_from_their_bytes_predict_the_same(
    source, registry, client, monkeypatch
):
    monkeypatch.setattr("fm_core.encoding.rows.json_texts.thread_time", float)  # No time limit.
    registry.publish(model := fm_core.train(source["parquet"], **OPTIONS))
    rows = [{name: row[name] for name in VALUES} for row in json_rows()]
    client.app.service.models.get(None, None)
    body = json.dumps({"instances": rows}, ensure_ascii=False).encode()
    [answer] = client.app.runtime.fast_path.predictor.answer([body])
    assert json.loads(answer)["predictions"] == model.predict(source["csv"]).tolist()
