"""The routes of the Open Inference Protocol."""

import pytest
from service_kit import predict, refused


@pytest.mark.parametrize("damaged", [1, 2], ids=["earlier", "serving"])
def test_truncated_version_is_not_ready(connect, registry, shop_model, damaged):
    for _ in range(2):
        registry.publish(shop_model)
    path = registry.path("default", damaged)
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    client = connect("127.0.0.1", api_key="scoring")

    def ready(version):
        return client.get(f"/v2/models/default/versions/{version}/ready")

    refused(ready(damaged), 400, "not_ready")
    refused(ready(3), 404)
    assert ready(3 - damaged).is_success and client.get("/v2/models/default/ready").is_success
    path.write_bytes(whole)
    assert ready(damaged).is_success


def test_malformed_tensors_are_refused(shop):
    price = {"name": "price", "shape": [1], "datatype": "FP32", "data": [1]}
    binary = {"parameters": {"binary_data_size": 3}}
    for inputs in (
        [],
        [price, price],
        [price | {"shape": [2]}],
        [price | {"datatype": "FP8"}],
        [price | {"shape": [1, 0], "data": []}],
        [price | binary],
        [price | {"data": [{}]}],
    ):
        request = {"inputs": inputs, "parameters": {"unknown": "fallback"}}
        refused(shop.post("/v2/models/default/infer", json=request), 422)
    request = {"inputs": [price], "parameters": {"unknown": "fallback"}}
    [output] = shop.post("/v2/models/default/infer", json=request).json()["outputs"]
    assert output["data"] == [
        predict(shop, features={"price": 1}, unknown="fallback")["prediction"]
    ]
