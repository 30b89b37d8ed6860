"""An FM_HOME that release 0.1.0 wrote opens whole. Its fixture's record.py says what it holds."""

import json
import shutil
import socket

import joblib
import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient
from locations import RELEASED
from service_kit import ended, eventually, upload

import fm_core
from app.main import Application
from app.settings import Settings
from fm_core.storage.registry import Registry

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")

EXPECTED = json.loads((RELEASED / "expected.json").read_text())
QUEUED = [job for job in EXPECTED["jobs"] if job["status"] == "queued"]
VERSIONS = list(EXPECTED["reports"])  # as NAME:NUMBER


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = shutil.copytree(RELEASED / "home", tmp_path_factory.mktemp("released") / "home")
    (home / "metrics/HOST.sqlite").rename(home / "metrics" / f"{socket.gethostname()}.sqlite")
    return home


@pytest.fixture(scope="module")
def service(home):
    with TestClient(Application(Settings(home=home, access_log=False))) as client:
        yield client


def assert_holds(found, recorded):
    """Newer releases may add keys, and another processor may round float32 differently."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value)
    elif isinstance(recorded, list):
        for ours, theirs in zip(found, recorded, strict=True):
            assert_holds(ours, theirs)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-5, abs=1e-4)
    else:
        assert found == recorded


def answers_of(version):
    answers = [
        answer
        for answer in EXPECTED["answers"]
        if "{model}:{version}".format(**answer["request"]) == version
    ]
    assert answers
    return answers


def load(home, version):
    name, number = version.split(":")
    return Registry(home).load(name, int(number))


def test_released_versions_keep_their_history(fm_home, connect):
    shutil.copytree(RELEASED / "home/models", fm_home / "models")
    client = connect()
    assert_holds(client.get("/models").json()["models"], EXPECTED["models"])
    assert client.post("/models/default/rollback").json()["serving"] == 1
    assert client.delete("/models/default/versions/3").is_success
    assert {path.name for path in (fm_home / "models/default").iterdir()} == {
        "1.fm",
        "2.fm",
        "5.fm",
    }


def test_released_jobs_and_counters_open(service):
    for job in EXPECTED["jobs"]:
        if job not in QUEUED:
            assert_holds(service.get(f"/jobs/{job['job_id']}").json(), job)
        assert service.get(f"/console/jobs/{job['job_id']}").status_code == 200
    assert 'fm_jobs_finished_total{status="failed"} 1.0' in service.get("/metrics").text
    assert service.get("/").status_code == 200


@pytest.mark.parametrize("version", VERSIONS)
def test_released_version_answers_the_same_over_http(service, version):
    name, number = version.split(":")
    details = service.get(f"/models/{name}", params={"version": number}).json()
    assert_holds(details["report"], EXPECTED["reports"][version])
    assert service.get(f"/console/models/{name}/{number}").status_code == 200
    for answer in answers_of(version):
        response = service.post(answer["path"], json=answer["request"])
        assert response.status_code == 200, response.text
        assert_holds(response.json(), answer["response"])


@pytest.mark.parametrize("version", VERSIONS)
def test_released_version_answers_the_same_in_python(home, version, tmp_path):
    load(home, version).save(tmp_path / "again.fm")
    for model in (load(home, version), fm_core.load(tmp_path / "again.fm")):
        for answer in answers_of(version):
            request, response = answer["request"], answer["response"]
            rows = request.get("instances")
            if answer["path"] == "/rank":
                found = model.rank(request["context"], request.get("candidates"), request["top"])
                assert_holds(found, response["results"])
            elif answer["path"] == "/explain":
                assert_holds(model.explain(rows, request["pairs"]), response["explanations"])
            elif "interval" in request:
                assert_holds(model.interval(rows, request["interval"]), response["intervals"])
            else:
                assert_holds(model.predict(rows), response["predictions"])


@pytest.mark.parametrize("name", EXPECTED["updates"])
def test_released_model_can_be_updated(home, name, tmp_path):
    (data := tmp_path / "rows.txt").write_text(text := EXPECTED["updates"][name])
    base = load(home, f"{name}:1")
    updated = fm_core.update(base, data)
    assert updated.report["rows"] == len(text.splitlines()) - (not base.encoder.sparse)
    before, after = base.predict(data), updated.predict(data)
    assert not np.allclose(before, after)
    assert np.corrcoef(before, after)[0, 1] > 0.3


def test_released_queue_runs_and_a_pinned_model_takes_an_update(service, home):
    for queued in QUEUED:
        job = ended(service, queued["job_id"])
        assert (job["status"], job["version"], job["rows"]) == ("succeeded", 1, 60)
    accepted = service.post("/train", **upload(EXPECTED["updates"]["default"], base="default"))
    job = ended(service, accepted.json()["job_id"])
    assert (job["status"], job["version"], job["promoted"]) == ("succeeded", 6, False)
    eventually(lambda: not any((home / "jobs").iterdir()))


def test_released_estimators_load_and_predict_the_same(registry):
    recorded = EXPECTED["estimators"]
    X = pl.DataFrame(recorded["rows"])
    classifier, regressor = (
        joblib.load(RELEASED / f"{name}.joblib") for name in ("classifier", "regressor")
    )
    assert_holds(classifier.predict_proba(X)[:, 1], recorded["classifier"])
    assert classifier.predict(X).tolist() == recorded["labels"]
    assert_holds(regressor.predict(X), recorded["regressor"])
    assert regressor.get_params()["rank"] == 3
    published = registry.load(version=regressor.publish())
    assert_holds(published.predict(recorded["rows"]), recorded["regressor"])
