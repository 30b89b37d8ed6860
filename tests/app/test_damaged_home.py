"""Scoring outlives damage to what is stored, and the log says what is wrong."""

import errno
import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from service_kit import QUICK, ROW, SERVE, eventually, predict, refused, shop_rows, trained

import fm_core
from app.jobs.schemas import JobSpec
from app.jobs.store import JobStore
from app.settings import Settings
from fm_core.predictor import Predictor
from fm_core.storage.registry import Registry

DAMAGE = {
    "deleted": lambda whole: None,
    "emptied": lambda whole: b"",
    "overwritten": lambda whole: b"\xffgarbage" * 1000,
    "cut short": lambda whole: whole[: len(whole) // 2],
    "zeroed inside": lambda whole: whole[: len(whole) // 4].ljust(len(whole), b"\0"),
}
each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
running_or_not = pytest.mark.parametrize("restart", [False, True], ids=["running", "stopped"])


def spoil(path, damage):
    """Damage a file in place. Returns what it now holds."""
    content = damage(path.read_bytes())
    if content is None:
        path.unlink()
    else:
        with path.open("r+b") as file:
            file.write(content)
            file.truncate()
    return content


def is_kept(content, folder):
    return not content or content in {path.read_bytes() for path in folder.glob("*.*")}


def errors(log):
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    return " ".join(line.get("reason", "") for line in lines if line["level"] == "error")


@contextmanager
def mounted(folder, *arguments):
    done = subprocess.run(["mount", *arguments, folder], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"Mounting is not allowed here: {done.stderr.strip()}")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def history(registry, shop_model, other_model):
    """Version 2 serves, version 1 served before it, and version 3 never has."""
    registry.publish(shop_model)
    registry.publish(other_model)
    registry.publish(shop_model, promote=False)
    registry.publish(shop_model, "spare")


@pytest.mark.slow
def test_copying_over_the_serving_file_under_load_changes_no_answer(serve, registry, tmp_path):
    registry.publish(fm_core.train(shop_rows(), **QUICK | {"rank": 1024}))
    path = registry.path("default", 1)
    backup = shutil.copy(path, tmp_path / "backup.fm")
    server, stop = serve(), threading.Event()

    def score():
        return server.client.post("/predict", json={"instances": [ROW] * 500}).text

    def load():
        answers = {score()}
        while not stop.is_set():
            answers.add(score())
        return answers

    expected = score()
    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(load) for _ in range(3)]
        try:
            for _ in range(200):
                subprocess.run(["cp", backup, path], check=True)
            os.truncate(path, 0)
            eventually(lambda: server.client.get("/ready").json()["status"] == "degraded")
            assert score() == expected
        finally:
            stop.set()
    assert "predictions" in expected and all(caller.result() == {expected} for caller in callers)
    assert "1.fm" in errors(server.log.read_text())


@pytest.mark.slow
def test_workers_share_one_copy_of_a_version_and_release_it(serve, registry, shop_model):
    registry.publish(shop_model)
    server = serve(workers=2)

    def copies():
        """The inode of each worker's mapped copy."""
        workers = psutil.Process(server.process.pid).children()
        maps = "".join(Path(f"/proc/{worker.pid}/maps").read_text() for worker in workers)
        return [line.split()[4] for line in maps.splitlines() if "/memfd:fm-" in line]

    first, second = copies()
    assert first == second
    registry.publish(shop_model)
    eventually(lambda: len(found := copies()) == 2 and found[0] == found[1] != first)
    os.truncate(registry.path("default", 2), 0)
    assert {predict(server.client)["version"] for _ in range(20)} == {2}


def test_workers_follow_a_file_that_holds_another_whole_model(shop, registry, other_model):
    assert predict(shop) == predict(shop, version=1)
    other_model.save(registry.path("default", 1))
    expected = other_model.predict(ROW)[0]
    for choice in ({}, {"model": "default"}, {"version": 1}):
        eventually(lambda choice=choice: predict(shop, **choice)["prediction"] == expected)


def test_loaded_version_outlives_the_whole_home(shop, fm_home, capsys):
    before = predict(shop)
    fm_home.rename(fm_home.with_name(f"{fm_home.name}-moved"))
    assert predict(shop) == before
    assert shop.get("/metrics").is_success
    assert shop.get("/ready").json()["status"] == "degraded"
    assert "models folder is missing" in errors(capsys.readouterr().err)


@each_damage
@running_or_not
def test_damaged_state_loses_no_model(history, connect, registry, capsys, damage, restart):
    client = connect()
    before, listed = predict(client), client.get("/models").json()
    content = spoil(registry.state_path, damage)
    if restart:
        client.app.close()
        client = connect()
    assert predict(client) == before and client.get("/models").json() == listed
    assert 'fm_serving_version{model="default"} 2.0' in client.get("/metrics").text
    assert "state.json is" in errors(capsys.readouterr().err)
    assert client.post("/models/default/rollback").json()["serving"] == 1
    assert client.get("/ready").json() == {"status": "ready", "models": {"default": 1, "spare": 1}}
    assert is_kept(content, registry.folder)


@each_damage
def test_state_without_a_copy_is_rebuilt_from_the_files(
    history, connect, registry, fm_home, shop_model, capsys, damage
):
    registry.state.copy_path.unlink()
    spoil(registry.state_path, damage)
    (registry.folder / "default/9.fm").write_text("the user's")
    assert predict(connect())["version"] == 3
    assert "promote another" in errors(capsys.readouterr().err)
    for _ in range(3):
        Registry(fm_home, keep_versions=1).publish(shop_model)
    assert registry.names() == ["default", "spare"]
    assert registry.entry().numbers == [1, 2, 3, 5, 6]


@each_damage
@running_or_not
def test_damaged_job_records_start_again(shop, connect, fm_home, capsys, damage, restart):
    before, work = predict(shop), JobSpec(options={}, source="upload", files=[])
    eventually((fm_home / "runner.lock").exists)
    if restart:
        shop.app.close()
    content = spoil(fm_home / "jobs.sqlite", damage)
    client = connect() if restart else shop
    assert predict(client) == before and client.get("/metrics").is_success
    assert client.get("/jobs").json() == {"jobs": []}
    client.app.close()
    assert "jobs.sqlite" in errors(capsys.readouterr().err) and is_kept(content, fm_home)
    JobStore(Settings(home=fm_home)).add("next", "default", work)
    assert JobStore(Settings(home=fm_home)).get("next").status == "queued"


@pytest.mark.parametrize("text", ["'{'", "CAST(x'ff' AS TEXT)"])
def test_unreadable_job_record_does_not_block_the_queue(fm_home, text):
    store = JobStore(Settings(home=fm_home))
    store.add("spoilt", "default", JobSpec(options={}, source="upload", files=[]))
    with closing(sqlite3.connect(fm_home / "jobs.sqlite")) as database, database:
        database.execute(f"UPDATE jobs SET work = {text}")
    with pytest.raises(sqlite3.OperationalError, match="damaged"):
        store.active()
    assert store.active() == [] and list(fm_home.glob("jobs.sqlite.damaged-*"))


@pytest.mark.slow
def test_workers_train_again_after_their_job_records_are_overwritten(serve, fm_home):
    client = serve(workers=2).client
    spoil(fm_home / "jobs.sqlite", DAMAGE["overwritten"])
    assert trained(client, rows=shop_rows(), **QUICK)["version"] == 1
    assert len(list(fm_home.glob("jobs.sqlite.damaged-*"))) == 1


@each_damage
@running_or_not
def test_damaged_counters_start_again(shop, connect, fm_home, capsys, damage, restart):
    shop.get("/health")
    shop.get("/metrics")
    shop.app.service.flush()
    if restart:
        shop.app.close()
    content = spoil(next(fm_home.glob("metrics/*.sqlite")), damage)
    client = connect() if restart else shop
    predict(client)
    assert 'fm_rows_total{model="default"} 1.0' in client.get("/metrics").text
    assert is_kept(content, fm_home / "metrics")
    if content or not restart:  # A new host has no counters either.
        assert ".sqlite" in errors(capsys.readouterr().err)


def test_counters_are_kept_in_memory_while_their_folder_is_unusable(connect, history, fm_home):
    (fm_home / "metrics").write_text("in the way")
    client = connect()
    predict(client)
    assert 'fm_rows_total{model="default"} 1.0' in client.get("/metrics").text
    (fm_home / "metrics").unlink()
    predict(client)
    assert 'fm_rows_total{model="default"} 2.0' in client.get("/metrics").text


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["", "admin.key jobs jobs.sqlite metrics tmp models/state.json"])
def test_read_only_home_serves(history, serve, fm_home, lost):
    first = serve()
    before = predict(first.client)
    first.stop()
    subprocess.run(["rm", "-rf", *lost.split()], cwd=fm_home, check=True)
    with mounted(fm_home, "--bind", "--read-only", fm_home):
        server = serve()
        assert predict(server.keyless) == before
        assert server.keyless.get("/ready").is_success
        assert f'fm_rows_total{{model="default"}} {1 if lost else 2}.0' in (
            server.keyless.get("/metrics").text
        )
        assert server.client.get("/jobs").status_code == (401 if lost else 200)
        if not lost:
            refused(server.client.post("/models/default/rollback"), 503, "storage_unavailable")
        server.stop()
    assert "Read-only file system" in errors(server.log.read_text())


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, setpriv")
def test_home_of_another_user_serves(history, serve, fm_home):
    subprocess.run(["chown", "-R", "12345:0", fm_home], check=True)
    subprocess.run(["chmod", "-R", "g+rX", fm_home], check=True)
    # Without its capabilities, root has only the group's access to these files.
    server = serve(command=("setpriv", "--bounding-set=-all", "--inh-caps=-all", *SERVE))
    assert predict(server.keyless)["version"] == 2 and server.keyless.get("/metrics").is_success
    assert "admin.key cannot be used: Permission denied" in errors(server.log.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("options", ["size=8m", "size=8m,nr_inodes=100"])
def test_rollback_and_delete_work_on_a_full_disk(serve, registry, fm_home, shop_model, options):
    def fill():
        with suppress(OSError), (fm_home / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        if "nr_inodes" in options:
            with suppress(OSError):
                while True:
                    (fm_home / os.urandom(8).hex()).touch()
        assert shutil.disk_usage(fm_home).free == 0

    with mounted(fm_home, "-t", "tmpfs", "-o", options, "tmpfs"):
        for _ in range(4):
            registry.publish(shop_model)
        server = serve()
        client = server.client
        for version in (3, 2):
            fill()
            assert client.post("/models/default/rollback").json()["serving"] == version
            assert predict(client)["version"] == version
        assert 'fm_rows_total{model="default"} 2.0' in client.get("/metrics").text
        assert client.post("/train", json={"rows": shop_rows(), **QUICK}).status_code == 507
        fill()
        assert client.delete("/models/default/versions/4").is_success
        fill()
        subprocess.run([sys.executable, "-m", "app.cli", "delete", "default", "3"], check=True)
        assert {path.name for path in registry.folder.glob("default/*")} == {"1.fm", "2.fm"}
        fill()
        server.stop()
        restarted = serve()
        assert predict(restarted.client)["version"] == 2
        restarted.stop()


@pytest.mark.parametrize("has_copy", [True, False])
def test_rollback_and_delete_need_no_new_file(history, registry, monkeypatch, has_copy):
    """This stands in for a full disk where mounting one is not allowed."""
    real_open = os.open

    def open_existing(path, flags, *mode):
        if flags & os.O_CREAT and not os.path.lexists(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, flags, *mode)

    if not has_copy:
        registry.state.copy_path.unlink()
    monkeypatch.setattr(os, "open", open_existing)
    registry.rollback("default")
    registry.delete("default", 2)
    registry.promote("default", 3)
    assert (registry.entry().numbers, registry.entry().serving) == ([1, 3], 3)
    assert not registry.path("default", 2).exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_worker_catches_up_after_a_lack_of_descriptors(history, serve, registry):
    server = serve()
    worker = psutil.Process(server.process.pid)
    limits = worker.rlimit(resource.RLIMIT_NOFILE)
    worker.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    registry.promote("default", 3)
    eventually(lambda: "Too many open files" in errors(server.log.read_text()))
    worker.rlimit(resource.RLIMIT_NOFILE, limits)
    eventually(lambda: predict(server.client)["version"] == 3)
    assert server.client.get("/ready").json()["status"] == "ready"


@pytest.mark.parametrize(
    ("step", "error"),
    [("load", OSError(errno.EMFILE, "Too many open files")), ("warm", MemoryError())],
)
def test_load_is_tried_again_after_a_passing_error(history, connect, registry, step, error):
    def fail(*arguments):
        raise error

    registry.promote("default", 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Predictor, step, fail)
        client = connect()
        assert "Version 3" in refused(client.get("/ready"), 503, "not_ready")["error"]
    eventually(lambda: client.get("/ready").json().get("status") == "ready")
    assert predict(client)["version"] == 3
