"""Jobs from their submission to their end, also across crashes."""

import fcntl
import shutil
import sqlite3
import uuid
from contextlib import closing

import pytest
from locations import FIXTURES
from service_kit import (
    ENDLESS,
    QUICK,
    ROW,
    as_csv,
    ended,
    eventually,
    is_gone,
    predict,
    refused,
    shop_rows,
    submit,
    trained,
    trainers,
    upload,
)

from app.jobs.folders import JobFolders
from app.jobs.schemas import JobSpec
from app.jobs.store import JobStore
from app.settings import Settings
from fm_core.errors import ArtifactError

ROWS = shop_rows()


def leftovers(home):
    return list((home / "jobs").iterdir())


def test_rows_upload_and_path_train_the_same_model(connect, fm_home, tmp_path, shop_model):
    (tmp_path / "a.csv").write_bytes(as_csv(ROWS))
    client = connect(data_dir=tmp_path)
    requests = [
        {"json": QUICK | {"rows": ROWS}},
        upload(as_csv(ROWS), "../a.csv", **QUICK),
        {"json": QUICK | {"path": "*.csv"}},
    ]
    for version, request in enumerate(requests, 1):
        accepted = client.post("/train", **request)
        assert (accepted.status_code, accepted.json()["status"]) == (202, "queued")
        job = ended(client, accepted.json()["job_id"])
        assert (job["status"], job["version"], job["promoted"]) == ("succeeded", version, True)
        assert job["metrics"] == pytest.approx(shop_model.report["metrics"])
        assert predict(client)["version"] == version
    assert not leftovers(fm_home)
    assert [job["version"] for job in client.get("/jobs").json()["jobs"]] == [3, 2, 1]


def test_divergence_fails_the_job_and_the_old_model_keeps_serving(shop, fm_home):
    wild = QUICK | {"target": "price", "solver": "sgd", "learning_rate": 1e6}
    job = ended(shop, submit(shop, rows=ROWS, **wild))
    assert job["status"] == "failed"
    assert "learning_rate" in job["error"]
    assert predict(shop)["version"] == 1
    assert not leftovers(fm_home)


def test_bad_requests_are_refused_before_they_queue(client):
    assert (
        "'epochs'" in refused(client.post("/train", json={"rows": ROWS, "epoch": 3}), 422)["error"]
    )
    for request in (
        {},
        {"rows": []},
        {"rows": [1]},
        {"rows": ROWS, "model": "ffm", "solver": "als"},
    ):
        refused(client.post("/train", json=QUICK | request), 422)
    refused(client.post("/train", files={"file": b"a"}, data={"options": "{"}), 422)
    refused(client.post("/train", files={"file": b"a"}, data={"target": "a"}), 422)
    refused(client.get("/jobs/absent"), 404)


def test_queue_is_bounded_and_jobs_can_be_cancelled(connect, fm_home):
    client = connect(max_queued_jobs=1)
    running = submit(client, rows=ROWS, **ENDLESS)
    [child] = eventually(trainers)
    eventually(lambda: child.nice() == 19)
    queued = submit(client, rows=ROWS, **QUICK)
    full = client.post("/train", json=QUICK | {"rows": ROWS})
    assert refused(full, 429, "queue_full") and full.headers["retry-after"]
    for job_id in (queued, running):
        assert client.post(f"/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    assert is_gone(child)
    assert not leftovers(fm_home)
    assert client.get("/models").json() == {"models": []}


def test_killed_child_gives_a_failed_job_with_the_reason(client):
    job_id = submit(client, rows=ROWS, **ENDLESS)
    eventually(trainers)[0].kill()
    job = ended(client, job_id)
    assert job["status"] == "failed"
    assert "SIGKILL" in job["error"] and "memory" in job["error"]
    refused(client.post(f"/jobs/{job_id}/cancel"), 409)


def test_base_continues_a_model_and_learns_new_values(client, registry, shop_model):
    registry.publish(shop_model, "shop")
    job = trained(client, base="shop:1", rows=[row | {"colour": "pink"} for row in ROWS[:100]])
    assert (job["model"], job["version"]) == ("shop", 2)
    assert "unknown" not in predict(client, features=ROW | {"colour": "pink"})
    predict(client)


def test_preview_refuses_a_damaged_file(client):
    damaged = upload(b"PAR1" + bytes(64) + b"PAR1", "rows.parquet")
    assert "rows.parquet" in refused(client.post("/preview", **damaged), 422)["error"]


def test_preview_shows_columns_and_inferred_types(client, fm_home):
    seen = client.post("/preview", **upload(as_csv(ROWS), target="bought")).json()
    assert seen["columns"] == [*ROW, "bought"]
    assert {field["name"]: field["kind"] for field in seen["fields"]}["price"] == "numeric"
    assert (seen["task"], seen["rows"][0]["cut"]) == ("binary", ROWS[0]["cut"])
    assert "target" in client.post("/preview", **upload(as_csv(ROWS))).json()["problem"]
    assert not leftovers(fm_home)


def interrupted(home, job_id, attempts):
    """A job's record as a killed service leaves it."""
    store = JobStore(Settings(home=home))
    store.add(job_id, "default", JobSpec(options=QUICK, source="upload", files=["rows.csv"]))
    for _ in range(attempts):
        store.start(job_id)


def test_job_that_published_before_a_crash_is_not_run_twice(connect, fm_home, registry, shop_model):
    interrupted(fm_home, "done", 1)
    registry.publish(shop_model, job_id="done")
    job = ended(connect(), "done")
    assert (job["status"], job["version"], registry.entry().numbers) == ("succeeded", 1, [1])


def test_attempts_are_bounded_and_strays_are_swept(connect, fm_home):
    interrupted(fm_home, "cursed", 3)
    with JobFolders(fm_home).create(uuid.uuid4().hex) as never_accepted:
        (never_accepted / "rows.csv").write_bytes(as_csv(ROWS))
    job = ended(connect(), "cursed")
    assert job["status"] == "failed" and "3 attempts" in job["error"]
    eventually(lambda: not leftovers(fm_home))


def test_job_database_of_format_1_opens(fm_home):
    shutil.copy(FIXTURES / "jobs-format-1.sqlite", fm_home / "jobs.sqlite")
    queued, failed, succeeded = JobStore(Settings(home=fm_home)).newest(10)
    assert (queued.status, queued.work.base) == ("queued", ("shop", 1))
    assert (failed.status, failed.error) == ("failed", "There are no rows.")
    assert (succeeded.version, succeeded.metrics) == (1, {"log_loss": 0.5})


def test_job_database_of_format_2_opens(fm_home):
    shutil.copy(FIXTURES / "jobs-format-2.sqlite", fm_home / "jobs.sqlite")
    [job] = JobStore(Settings(home=fm_home)).newest(10)
    assert (job.work.validation_files, job.split["kind"]) == (["1-later.csv"], "validation_data")


def test_newer_job_database_is_refused(fm_home):
    with closing(sqlite3.connect(fm_home / "jobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(ArtifactError, match="Upgrade"):
        JobStore(Settings(home=fm_home))


def test_other_users_cannot_read_the_files_of_jobs(connect, fm_home):
    (fm_home / "jobs").mkdir()
    (fm_home / "jobs").chmod(0o755)  # as the user's own folder may be
    client = connect()
    submit(client, rows=ROWS, **ENDLESS)
    client.post("/train", **upload(as_csv(ROWS), **QUICK))
    eventually(trainers)
    private = [*leftovers(fm_home), *fm_home.glob("jobs/*/[!.]*"), *fm_home.glob("jobs/*/.scratch")]
    assert len(private) == 5
    assert not [path for path in private if path.stat().st_mode & 0o077]


def test_cleanup_waits_for_an_upload_that_holds_the_lock_file(fm_home):
    """NFS keeps a lock on a folder to one host, so the lock has to be on a regular file."""
    folders, store = JobFolders(fm_home), JobStore(Settings(home=fm_home))
    with folders.create(uuid.uuid4().hex) as arriving, (fm_home / "jobs.lock").open("r+") as lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        JobFolders(fm_home).remove_stale(store.statuses)
        assert arriving.exists()
    folders.remove_stale(store.statuses)
    assert not arriving.exists()
