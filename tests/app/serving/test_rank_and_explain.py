"""/rank, /explain and intervals."""

import pytest
from service_kit import QUICK, ROW, predict, refused, shop_rows

import fm_core

CONTEXT = {"cut": "slim", "price": 30, "user": "user-7"}


def test_rank_equals_predict_on_the_joined_rows(shop):
    candidates = [{"colour": "red"}, {"colour": "black", "price": 80}, {"colour": "green"}]
    request = {"context": CONTEXT, "candidates": candidates, "top": 2}
    results = shop.post("/rank", json=request).json()["results"]
    joined = [predict(shop, features=CONTEXT | row)["prediction"] for row in candidates]
    assert [result["prediction"] for result in results] == pytest.approx(
        sorted(joined)[:0:-1], abs=1e-6
    )
    assert results[0]["index"] == joined.index(max(joined))
    assert shop.post("/rank", json=request | {"candidates": []}).json()["results"] == []


def test_rank_checks_vocabularies_as_predict_does(shop):
    request = {"context": CONTEXT, "candidates": [{"colour": "red"}, {"colour": "pink"}]}
    assert refused(shop.post("/rank", json=request), 422)["detail"][0]["row"] == 1
    assert shop.post("/rank", json=request | {"unknown": "fallback"}).json()["unknown_count"] == 1
    request = {"context": CONTEXT | {"cut": "wide"}, "candidates": [{"colour": "red"}]}
    assert "context" in refused(shop.post("/rank", json=request), 422)["error"]
    assert "item_field" in refused(shop.post("/rank", json={"context": CONTEXT}), 422)["error"]


def test_catalogue_needs_only_the_context(client, registry):
    registry.publish(fm_core.train(shop_rows(), item_field="colour", **QUICK))
    results = client.post("/rank", json={"context": CONTEXT, "exclude": ["red"]}).json()["results"]
    assert {result["item"] for result in results} == {"black", "green"}
    refused(client.post("/rank", json={"context": ROW}), 422)


def test_contributions_add_up_to_the_score(shop):
    answer = shop.post("/explain", json={"features": ROW, "pairs": 2}).json()
    assert answer["baseline"] + sum(answer["contributions"].values()) == pytest.approx(
        answer["score"]
    )
    assert answer["prediction"] == predict(shop)["prediction"]
    assert len(answer["pairs"]) == 2
    assert len(shop.post("/explain", json={"instances": [ROW] * 3}).json()["explanations"]) == 3


def test_only_a_gibbs_model_gives_intervals(shop, registry):
    request = {"features": ROW, "interval": 0.9}
    assert "gibbs" in refused(shop.post("/predict", json=request), 422)["error"]
    registry.publish(fm_core.train(shop_rows(), **QUICK | {"solver": "gibbs", "epochs": 30}))
    answer = predict(shop, interval=0.9)
    assert answer["interval"][0] < answer["prediction"] < answer["interval"][1]
    many = shop.post("/predict", json={"instances": [ROW], "interval": 0.9}).json()
    assert many["intervals"] == [answer["interval"]]
