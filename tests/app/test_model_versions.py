import pickle
import weakref

import pytest
from service_kit import QUICK, ROW, eventually, predict, refused, shop_rows, upload

from app.publishing import train_version
from fm_core.progress import ignore

DAMAGE = {
    "truncated": lambda whole: whole[: len(whole) // 2],
    "altered": lambda whole: whole[:-200] + bytes(byte ^ 1 for byte in whole[-200:]),
    "pickled": lambda whole: pickle.dumps({"weights": [1.0]}),
}


def test_promote_roll_back_pin_and_delete(shop, registry, other_model):
    def act(action, **body):
        summary = shop.post(f"/models/default/{action}", json=body or None).json()
        assert predict(shop)["version"] == summary["serving"]
        return summary["serving"]

    refused(shop.post("/models/default/rollback"), 409)
    registry.publish(other_model, promote=False)
    assert predict(shop)["version"] == 1
    assert (act("promote"), act("rollback"), act("pin", version=2)) == (2, 1, 2)
    registry.publish(other_model)
    assert act("unpin") == 2
    refused(shop.delete("/models/default/versions/2"), 409)
    refused(shop.delete("/models/default?version=3"), 422)
    assert shop.delete("/models/default/versions/3").is_success
    assert registry.publish(other_model) == 4
    assert shop.delete("/models/default").is_success
    refused(shop.post("/predict", json={"features": ROW}), 404)
    assert not list(registry.folder.glob("*/*"))
    assert registry.publish(other_model) == 5


def test_version_records_options_fingerprint_and_metrics(shop, shop_model):
    [summary] = shop.get("/models").json()["models"][0]["versions"]
    assert summary["fingerprint"] == shop_model.report["fingerprint"]
    assert summary["metrics"] == shop_model.report["metrics"]
    assert shop.get("/models/default").json()["report"]["options"]["rank"] == 4
    schema = shop.get("/models/default/schema").json()
    assert set(schema["properties"]["cut"]["enum"]) == {"slim", "loose", None}
    assert schema["required"] == list(ROW)


def test_exported_version_imports_with_the_same_predictions(shop):
    exported = shop.get("/models/default/export").content
    assert shop.post("/models/copy/import", **upload(exported)).status_code == 201
    assert predict(shop, model="copy")["prediction"] == predict(shop)["prediction"]
    for damage in DAMAGE.values():
        refused(shop.post("/models/copy/import", **upload(damage(exported))), 422, "invalid_model")


def test_text_model_import_asks_for_what_the_file_lacks(client):
    text = b"bias: 0.5\ni_0: 0\ni_1: 2\n"
    assert "task" in refused(client.post("/models/old/import", **upload(text)), 422)["error"]
    client.post("/models/old/import", **upload(text, task="regression", normalised=False))
    assert predict(client, features={"1": 3})["prediction"] == 6.5


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_failed_load_keeps_the_last_good_version(shop, connect, registry, other_model, damage):
    before = predict(shop)
    path = registry.path("default", registry.publish(other_model))
    assert predict(shop)["version"] == 2
    path.write_bytes(damage(path.read_bytes()))
    assert predict(shop) == predict(connect()) == before
    refused(shop.post("/predict", json={"features": ROW, "version": 2}), 503, "model_unavailable")
    refused(shop.post("/models/default/promote", json={"version": 2}), 422, "invalid_model")
    assert shop.get("/ready").json()["models"] == {"default": 1}


def test_damaged_state_file_leaves_the_loaded_version_serving(shop, registry):
    before = predict(shop)
    registry.state_path.write_text("{")
    assert predict(shop) == before


def test_replica_follows_at_once_and_releases_the_old_version(shop, connect, registry, other_model):
    replica = connect()
    old = weakref.ref(replica.app.service.served(None, None).predictor)
    registry.publish(other_model)
    assert predict(shop)["version"] == predict(replica)["version"] == 2
    eventually(lambda: old() is None)


def test_if_better_promotes_only_a_winner(registry):
    def train(rows, promote, **options):
        given = QUICK | {"promote": promote} | options
        return train_version(registry, rows, given, ignore)["promoted"]

    backwards = [row | {"bought": 1 - row["bought"]} for row in shop_rows(3000)]
    assert train(backwards, "if_better")
    assert not train(shop_rows(3000, seed=1), "never")
    assert train(shop_rows(3000, seed=2), "if_better")
    assert not train(shop_rows(3000, seed=3), "if_better", model="linear")
    assert registry.entry().serving == 3
