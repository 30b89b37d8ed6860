"""Promoting, pinning, deleting, exporting and importing versions."""

import os
import pickle
import subprocess
import sys
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st
from service_kit import QUICK, ROW, as_csv, eventually, predict, refused, shop_rows, trained, upload

from app.jobs.publishing import train_version
from fm_core.progress import ignore
from fm_core.storage.entries import ModelEntry
from fm_core.storage.registry import Registry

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
    loaded = predict(shop)
    path.write_bytes(damage(whole := path.read_bytes()))
    eventually(lambda: shop.get("/ready").json()["status"] == "degraded")
    assert predict(shop) == loaded and loaded["version"] == 2
    refused(shop.get("/models/default/export"), 422, "invalid_model")
    restarted = connect()
    assert predict(restarted) == before
    named = restarted.post("/predict", json={"features": ROW, "version": 2})
    refused(named, 503, "model_unavailable")
    refused(shop.post("/models/default/promote", json={"version": 2}), 422, "invalid_model")
    ready = restarted.get("/ready").json()
    assert ready["models"] == {"default": 1} and "Version 2" in ready["problems"][0]
    path.write_bytes(whole)
    eventually(lambda: predict(restarted) == loaded)
    assert shop.get("/ready").json() == {"status": "ready", "models": {"default": 2}}


def test_replica_follows_at_once_and_releases_the_old_version(shop, connect, registry, other_model):
    replica = connect()
    old = weakref.ref(replica.app.service.models.get(None, None).predictor)
    registry.publish(other_model)
    assert predict(shop)["version"] == predict(replica)["version"] == 2
    eventually(lambda: old() is None)


def test_old_versions_are_removed_but_none_that_may_serve(registry, fm_home, shop_model):
    def publish(**how):
        Registry(fm_home, keep_versions=3).publish(shop_model, **how)
        stored = sorted(int(path.stem) for path in registry.folder.glob("default/*"))
        assert stored == registry.entry().numbers
        return stored

    assert [publish() for _ in range(4)][-1] == [2, 3, 4]
    assert [publish(promote=False) for _ in range(2)] == [[3, 4, 5], [3, 4, 6]]
    registry.pin("default", 3)
    assert publish() == [3, 4, 7]
    assert registry.rollback("default").serving == 4


@given(st.integers(1, 4), st.lists(st.sampled_from(["serve", "store", "back"]), max_size=30))
def test_pruning_keeps_the_serving_version_and_the_one_before(keep, steps):
    entry = ModelEntry("shop")
    for number, step in enumerate(steps, 1):
        if step == "back":
            entry.promotions = entry.promotions[:-1] or entry.promotions
            continue
        entry.add({"version": number})
        if step == "serve":
            entry.promote(number)
        last_two, count = entry.promotions[-2:], len(entry.numbers)
        entry.prune(keep, number)
        assert entry.promotions[-2:] == last_two and {number, *last_two} <= set(entry.numbers)
        assert len(entry.numbers) == max(min(count, keep), len({number, *last_two}))


@pytest.mark.slow
def test_keep_versions_holds_for_jobs_and_commands(connect, registry, shop_model, tmp_path):
    def fm(*arguments, keep="2"):
        command = [sys.executable, "-m", "app.cli", *map(str, arguments)]
        variables = os.environ | {"FM_KEEP_VERSIONS": keep}
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=180)

    for _ in range(3):
        registry.publish(shop_model)
    trained(connect(keep_versions=2), rows=shop_rows(), **QUICK)
    assert registry.entry().numbers == [3, 4]
    (rows := tmp_path / "rows.csv").write_bytes(as_csv(shop_rows()))
    fm("train", rows, *(f"--{name}={value}" for name, value in QUICK.items()))
    assert registry.entry().numbers == [4, 5]
    fm("import", registry.path("default", 4))
    assert registry.entry().numbers == [5, 6]
    assert "FM_KEEP_VERSIONS must be" in fm("train", rows, keep="0").stderr


def test_if_better_promotes_only_a_winner(registry):
    def train(rows, promote, **options):
        options = QUICK | {"promote": promote} | options
        return train_version(registry, rows, options, ignore)["promoted"]

    assert train(shop_rows(3000), "if_better", model="linear")
    assert not train(shop_rows(3000, seed=1), "never")
    assert train(shop_rows(3000, seed=2), "if_better")
    assert not train(shop_rows(3000, seed=3), "if_better", model="linear")
    assert registry.entry().serving == 3
