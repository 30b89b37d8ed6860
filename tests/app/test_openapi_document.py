import subprocess
import sys

import jsonschema_rs
import pytest
from service_kit import refused


def test_examples_work_and_match_the_schemas(shop):
    document = shop.get("/openapi.json").json()

    def check(content, value):
        schema = content["application/json"]["schema"] | {"components": document["components"]}
        jsonschema_rs.validate(schema, value)

    for path in ("/predict", "/explain", "/rank", "/train"):
        operation = document["paths"][path]["post"]
        content = operation["requestBody"]["content"]
        for example in content["application/json"]["examples"].values():
            check(content, example["value"])
            response = shop.post(path, json=example["value"])
            assert response.is_success, response.text
            check(operation["responses"][str(response.status_code)]["content"], response.json())
        check(operation["responses"]["default"]["content"], shop.post(path).json())
    assert "black" in document["components"]["schemas"]["Row"]["properties"]["colour"]["enum"]
    assert "openapi.json" in shop.get("/docs").text


def test_unknown_routes_and_methods_get_the_same_error_shape(client):
    refused(client.get("/absent"), 404, "not_found")
    refused(client.get("/predict"), 405, "method_not_allowed")
    refused(client.get("/jobs?limit=0"), 422, "invalid_request")


def test_malformed_tensors_are_refused(shop):
    price = {"name": "price", "shape": [1], "datatype": "FP32", "data": [1]}
    binary = {"parameters": {"binary_data_size": 3}}
    for inputs in (
        [], [price, price], [price | {"shape": [2]}], [price | {"datatype": "FP8"}],
        [price | {"shape": [1, 0], "data": []}], [price | binary], [price | {"data": [{}]}],
    ):  # fmt: skip
        request = {"inputs": inputs, "parameters": {"unknown": "fallback"}}
        refused(shop.post("/v2/models/default/infer", json=request), 422)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(serve, registry, shop_model, tmp_path):
    registry.publish(shop_model)
    registry.publish(shop_model, "spare")
    registry.pin("default")
    url = f"{serve(max_queued_jobs=2).url}/openapi.json"
    fuzz = [sys.executable, "-m", "schemathesis.cli", "run", url, "--checks=not_a_server_error"]
    # Deleting comes last, because /ready rightly answers 503 once no model is left.
    for part in ("--exclude-method=DELETE", "--include-method=DELETE"):
        flags = [part, "--max-examples=25", "--seed=0", "--phases=examples,coverage,fuzzing"]
        run = subprocess.run([*fuzz, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout[-6000:]
