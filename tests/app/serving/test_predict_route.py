"""What /predict answers, and how it refuses bad rows."""

import json
import math

import pytest
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from service_kit import QUICK, ROW, predict, refused, shop_rows

import app.main
import fm_core

PADDING = " " * 200_000  # makes a body large enough for the parser that runs in a thread


def features(rows):
    return [{name: row[name] for name in ROW} for row in rows]


def test_plain_test_client_needs_no_lifespan_and_no_key(registry, shop_model):
    registry.publish(shop_model)
    try:
        client = TestClient(app.main.app)
        assert predict(client)["version"] == 1
        assert client.get("/jobs").json() == {"jobs": []}
    finally:
        app.main.app.close()


def test_without_a_model_the_error_says_how_to_train(client):
    assert "/train" in refused(client.post("/predict", json={"features": ROW}), 404)["error"]
    assert client.get("/health").json()["status"] == "ok"
    refused(client.get("/ready"), 503, "not_ready")


@pytest.mark.parametrize("count", [0, 3, 300, 3000])
def test_predictions_equal_the_engines(shop, shop_model, count):
    assert predict(shop) == {
        "prediction": shop_model.predict(ROW)[0],
        "model": "default",
        "version": 1,
    }
    rows = features(shop_rows(count, seed=5))
    answer = shop.post("/predict", json={"instances": rows}).json()
    assert answer["predictions"] == pytest.approx(shop_model.predict(rows).tolist(), abs=1e-6)


def test_unseen_value_names_row_field_value_near_matches_and_the_way_out(shop):
    rows = [ROW] * 300 + [ROW | {"colour": "blak"}]
    body = refused(shop.post("/predict", json={"instances": rows}), 422, "unknown_value")
    wanted = {"row": 300, "field": "colour", "value": "blak", "near": ["black"]}
    assert body["detail"][0].items() >= wanted.items()
    assert "fallback" in body["error"]


def test_unknown_field_names_the_nearest(shop):
    request = {"features": ROW | {"color": "red"}, "unknown": "fallback"}
    assert "'colour'" in refused(shop.post("/predict", json=request), 422, "unknown_field")["error"]


def test_absent_field_is_refused_but_null_is_a_missing_value(shop):
    row = {name: cell for name, cell in ROW.items() if name != "price"}
    body = refused(shop.post("/predict", json={"features": row}), 422, "absent_field")
    assert body["detail"][0]["field"] == "price"
    assert "unknown" not in predict(shop, features=dict.fromkeys(ROW))


def test_fallback_scores_unseen_values_and_absent_fields_and_lists_them(shop):
    answer = predict(
        shop, features={"colour": "pink", "price": 1, "user": "user-7"}, unknown="fallback"
    )
    assert answer["unknown"] == [
        {"row": 0, "field": "colour", "value": "pink"},
        {"row": 0, "field": "cut", "value": None},
    ]


def test_open_field_accepts_unseen_values(client, registry):
    registry.publish(fm_core.train(shop_rows(), open=["user"], **QUICK))
    assert predict(client, features=ROW | {"user": "new"})["unknown"][0]["value"] == "new"
    refused(client.post("/predict", json={"features": ROW | {"cut": "new"}}), 422)


def test_any_field_name_serves_and_numbers_equal_their_text(client, registry):
    names = ["emp.var.rate", "class", "model_config", "_x", "颜色", "model"]
    rows = [dict.fromkeys(names, str(196 + at % 2)) | {"bought": at % 2} for at in range(60)]
    registry.publish(fm_core.train(rows, categorical=names, **QUICK))
    answers = [predict(client, features=dict.fromkeys(names, cell)) for cell in ("196", 196, 196.0)]
    assert answers[0] == answers[1] == answers[2]


def test_libsvm_model_takes_indices_as_keys(client, registry, tmp_path):
    (tmp_path / "rows.libsvm").write_text("1 1:1 3:0.5\n0 2:1 3:0.2\n" * 30)
    registry.publish(fm_core.train(tmp_path / "rows.libsvm", **QUICK | {"target": None}))
    assert predict(client, features={"1": 1, "3": 0.5})["prediction"] > 0.5
    assert predict(client, features={"1": 1, "99": 1})["unknown"][0]["field"] == "99"
    refused(client.post("/predict", json={"features": {"colour": 1}}), 422)


def test_request_chooses_model_and_version(client, registry, shop_model, other_model):
    registry.publish(shop_model, "shop")
    registry.publish(other_model, "shop")
    assert (predict(client)["model"], predict(client)["version"]) == ("shop", 2)
    assert predict(client, version=1)["prediction"] == shop_model.predict(ROW)[0]
    registry.publish(shop_model, "stall")
    assert "shop, stall" in refused(client.post("/predict", json={"features": ROW}), 422)["error"]
    registry.publish(shop_model)
    assert predict(client)["model"] == "default"
    refused(client.post("/predict", json={"features": ROW, "model": "shoe"}), 404)
    refused(client.post("/predict", json={"features": ROW, "version": 9}), 404)


@pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])
def test_non_finite_numbers_and_broken_text_get_422(shop, padding):
    for cell in ("NaN", "Infinity", "-Infinity", "1e999", '"\\ud800"', "9" * 5000):
        for field in ("price", "colour"):
            row = json.dumps(ROW | {field: "?"}).replace('"?"', cell)
            for route in ("/predict", "/explain"):
                refused(shop.post(route, content=f'{{"features": {row}{padding}}}'), 422)
            refused(
                shop.post("/train", content=f'{{"target": "cut", "rows": [{row}]{padding}}}'), 422
            )
    for body in ('{"\\ud800": 1%s}', '{"features": {"\\ud800": 1}%s}', '{"path": "\\ud800"%s}'):
        for route in ("/predict", "/rank", "/train"):
            refused(shop.post(route, content=body % padding), 422)


def test_huge_number_gives_a_finite_prediction_or_422(shop):
    for route in ("/predict", "/explain"):
        response = shop.post(route, json={"features": ROW | {"price": 1e300}})
        assert response.status_code == 422 or math.isfinite(response.json()["prediction"])


def test_ten_thousand_empty_rows_get_a_short_refusal(shop):
    response = shop.post("/predict", json={"instances": [{}] * 10_000})
    assert len(refused(response, 422)["detail"]) == 20
    assert len(response.content) < 8000
    for keys, status in ((50_000, 422), (150_000, 413)):
        response = shop.post("/predict", json={"features": dict.fromkeys(map(str, range(keys)))})
        assert len(refused(response, status)["error"]) < 200


def test_deep_nesting_is_refused(shop):
    for depth in (10_000, 100_000):
        for route in ("/predict", "/train", "/models/default/promote"):
            nested = '{"features": ' + "[" * depth + "]" * depth + "}"
            response = shop.post(
                route, content=nested, headers={"content-type": "application/json"}
            )
            refused(response, 422, "invalid_json")


def test_limits_are_configurable(connect, registry, shop_model):
    registry.publish(shop_model)
    client = connect(
        max_rows=2,
        max_value_length=8,
        max_body_bytes="1KB",
        max_errors=1,
        max_fields=3,
        max_upload_bytes="1KB",
    )
    refused(client.post("/predict", json={"instances": [ROW] * 3}), 413, "too_many_rows")
    refused(
        client.post("/predict", json={"features": ROW | {"user": "x" * 9}}), 422, "invalid_value"
    )
    assert len(refused(client.post("/predict", json={"features": {}}), 422)["detail"]) == 1
    for route in ("/predict", "/rank", "/models/default/promote"):
        refused(client.post(route, content=PADDING), 413, "too_large")
    refused(client.post("/train", files={"file": PADDING.encode()}), 413, "too_large")
    refused(client.post("/train", json={"target": "cut", "rows": [ROW]}), 413, "too_many_fields")


CELLS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(suppress_health_check=list(HealthCheck))
@given(row=st.dictionaries(st.sampled_from(list(ROW)), CELLS) | CELLS)
def test_any_row_gets_a_number_or_a_clear_error(shop, row):
    for route, request in (("/predict", {"features": row}), ("/rank", {"candidates": [row]})):
        response = shop.post(route, content=json.dumps(request | {"unknown": "fallback"}))
        if response.status_code != 200:
            refused(response, 422)
        assert '"prediction":null' not in response.text
