"""Only what the product made is deleted, moved or replaced, and only where the user asked."""

import os
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from locations import FIXTURES
from service_kit import QUICK, ROW, as_csv, eventually, predict, shop_rows, trained, upload

import fm_core
from app.main import Application
from fm_core.errors import ArtifactError, ConflictError, NotFoundError, OptionError
from fm_core.sklearn import FMRegressor
from fm_core.storage.registry import Registry

OWN_FILES = [
    "models/README.md",
    "models/draft.partial",
    "models/.notes.0123abcd.partial",
    "models/resnet/weights.pt",
    "models/resnet/best.fm",
    "models/resnet/1.fm",
    "models/resnet/checkpoints/epoch-1.pt",
    "models/default/notes.txt",
    "models/default/x.fm",
    "models/default/2.fm",
    "models/default/01.fm",
    "models/default/1.partial",
    "models/default/old/1.fm",
    "jobs/nightly.sh",
    "jobs/etl/run.py",
    f"jobs/{'0123456789abcdef' * 2}/rows.csv",
    f"metrics/{socket.gethostname()}.sqlite",
    "metrics/auc.csv",
    "tmp/scratch.txt",
    "unlisted/notes.txt",
    "admin.key",
    "runner.lock",
]
URLS = [
    "s3://bucket/fm",
    "S3://bucket",
    "gs://bucket/fm/",
    "abfss://box@account.example/fm",
    "https://user:secret@host.example/fm",
    "file:///srv/fm",
    "dbfs:/mnt/fm",
    "simplecache::s3://bucket/fm",
    '"s3://bucket/fm"',
    "s3://",
]


def snapshot(folder):
    """Each file's bytes, and each link's target."""
    return {
        path: path.readlink() if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture(params=["new home", "home in use"])
def own(request, fm_home, tmp_path, registry, shop_model):
    """Fills FM_HOME with a user's project, and gives a check that all of it is as it was."""
    if request.param == "home in use":
        registry.publish(shop_model, "earlier")
        registry.delete("earlier")
    for name in OWN_FILES:
        (fm_home / name).parent.mkdir(parents=True, exist_ok=True)
        (fm_home / name).write_text(f"the user's {name}")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "7.fm").write_text("behind a link")
    for name in ("models/linked", "models/default/3.fm", f"jobs/{'f' * 32}"):
        (fm_home / name).symlink_to(elsewhere)
    (fm_home / "models/default/4.fm").symlink_to("nowhere")
    before = snapshot(fm_home) | snapshot(elsewhere)
    for ours in (registry.state_path, registry.state.copy_path):
        before.pop(ours, None)

    def check():
        now = snapshot(fm_home) | snapshot(elsewhere)
        assert {path: now.get(path) for path in before} == before

    return check


@pytest.fixture
def cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def fm(*arguments, **variables):
    package = str(Path(fm_core.__file__).parents[1])
    return subprocess.run(
        [sys.executable, "-m", "app.cli", *arguments],
        env=os.environ | {"PYTHONPATH": package} | variables,
        capture_output=True,
        text=True,
        timeout=60,
    )


def test_project_folder_as_home_keeps_every_file(own, connect, fm_home):
    client = connect()
    job = trained(client, rows=shop_rows(), **QUICK)
    assert predict(client)["version"] == job["version"]
    assert client.post("/preview", **upload(as_csv(shop_rows()))).is_success
    assert 'fm_rows_total{model="default"} 1.0' in client.get("/metrics").text
    assert client.delete("/models/default").is_success
    client.app.close()
    own()
    assert not (fm_home / f"models/default/{job['version']}.fm").exists()
    assert not (fm_home / "jobs" / job["job_id"]).exists()


@pytest.mark.parametrize("seed", range(2))
def test_users_files_survive_any_sequence_of_changes(own, registry, shop_model, seed):
    chance, before = random.Random(seed), snapshot(registry.folder).keys()
    for _ in range(30):
        name, version = chance.choice(["default", "resnet"]), chance.choice([None, 1, 2, 3, 5])
        change = chance.choice([registry.promote, registry.pin, registry.delete, None, None])
        if change:
            with suppress(NotFoundError, ConflictError):
                change(name, version)
        else:
            registry.publish(shop_model, name)
    own()
    listed = {registry.path(e.name, n) for e in registry.entries().values() for n in e.numbers}
    made = snapshot(registry.folder).keys() - before
    assert (
        made - {registry.state_path, registry.state.copy_path, registry.state.lock_path} == listed
    )


def test_model_that_the_user_saved_among_the_versions_stays(registry, shop_model, other_model):
    for _ in range(2):
        registry.publish(shop_model)
    registry.delete("default", 1)
    (registry.folder / "mine").mkdir()
    saved = [registry.path(*place) for place in [("default", 1), ("default", 3), ("mine", 1)]]
    for path in saved:
        other_model.save(path)
    assert registry.publish(shop_model) == 4
    registry.delete("default")
    assert {fm_core.load(path).predict(ROW)[0] for path in saved} == {*other_model.predict(ROW)}


def test_folder_of_an_ended_job_is_swept_without_a_marker(connect, fm_home):
    """Release 0.1.0 wrote no marker, so there the job's record shows whose the folder is."""
    shutil.copy(FIXTURES / "release-0.1.0/home/jobs.sqlite", fm_home)
    with closing(sqlite3.connect(fm_home / "jobs.sqlite")) as database, database:
        database.execute("DELETE FROM jobs WHERE status = 'queued'")
        [ended] = database.execute("SELECT job_id FROM jobs WHERE status = 'cancelled'").fetchone()
    for name in (ended, "a" * 32):
        (fm_home / "jobs" / name).mkdir(parents=True)
    client = connect()
    eventually(lambda: not (fm_home / "jobs" / ended).exists())
    client.app.close()
    assert (fm_home / "jobs" / ("a" * 32)).exists()


@pytest.mark.parametrize(
    "text",
    ['{"epoch": 3}', "[]", '{"format": 1, "models": [], "mine": 2}', '{"format": 0, "models": {}}'],
)
def test_another_programs_state_is_refused_and_kept(registry, shop_model, text):
    registry.folder.mkdir()
    registry.state_path.write_text(text)
    with pytest.raises(ArtifactError, match=r"state\.json.*another program"):
        registry.publish(shop_model)
    assert registry.state_path.read_text() == text


def test_file_in_the_place_of_a_models_folder_is_named(registry, shop_model):
    registry.folder.mkdir()
    (registry.folder / "shop").write_text("mine")
    with pytest.raises(ConflictError, match=r"models/shop .*not a folder"):
        registry.publish(shop_model, "shop")


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE tasks (name)",
        "CREATE TABLE jobs (name)",
        "CREATE TABLE jobs (number, job_id, status); PRAGMA user_version = 1",
    ],
)
def test_another_programs_job_database_is_refused_and_kept(connect, fm_home, script):
    path = fm_home / "jobs.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    before = path.read_bytes()
    with pytest.raises(ArtifactError, match=r"jobs\.sqlite.*another program"):
        connect()
    assert path.read_bytes() == before


def test_another_programs_database_gets_no_counters(connect, fm_home):
    (fm_home / "metrics").mkdir()
    path = fm_home / "metrics" / f"{socket.gethostname()}.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE runs (auc)")
    before = path.read_bytes()
    assert connect().get("/metrics").is_success
    assert path.read_bytes() == before


@pytest.mark.slow
def test_export_replaces_only_a_file_that_it_was_told_to(cwd, registry, shop_model):
    registry.publish(shop_model)
    (backup := cwd / "default-1.fm").write_text("from another home")
    assert "default-1.fm exists" in fm("export").stderr
    assert backup.read_text() == "from another home"
    assert fm("export", "-o", backup.name).returncode == fm("export").returncode == 0
    assert backup.read_bytes() == registry.path("default", 1).read_bytes()


def test_saving_writes_through_a_link_and_a_pipe(tmp_path, shop_model):
    (link := tmp_path / "latest.fm").symlink_to("real.fm")
    shop_model.save(link)
    assert link.is_symlink()
    assert fm_core.load(tmp_path / "real.fm").predict(ROW) == shop_model.predict(ROW)
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(shop_model.save, pipe)
        assert pipe.read_bytes() == link.read_bytes()
        saving.result()
    assert pipe.is_fifo()


@pytest.mark.parametrize("variable", ["FM_HOME", "FM_DATA_DIR"])
@pytest.mark.parametrize("url", URLS)
def test_url_as_a_folder_is_refused_by_the_service(cwd, monkeypatch, variable, url):
    monkeypatch.setenv(variable, url)
    refusal = pytest.raises(ValueError, match=f"{variable} must be a local path, not a URL")
    with refusal as caught, TestClient(Application()):
        pass
    assert "secret" not in str(caught.value)
    assert not list(cwd.iterdir())


@pytest.mark.parametrize("url", URLS)
def test_url_is_refused_in_python(cwd, monkeypatch, shop_model, url):
    estimator = FMRegressor(solver="als", epochs=1).fit([[0], [1], [2]], [0, 1, 3])
    monkeypatch.setenv("FM_HOME", url)
    for attempt in (
        estimator.publish,
        lambda: estimator.publish(home=url),
        lambda: estimator.publish(home=Path(url)),
        lambda: shop_model.save(f"{url}/shop.fm"),
        lambda: fm_core.load(f"{url}/shop.fm"),
    ):
        with pytest.raises(OptionError, match="must be a local path, not a URL"):
            attempt()
    assert not list(cwd.iterdir())


@pytest.mark.parametrize(
    ("command", "variable", "named"),
    [
        ("train rows.csv --target bought", "FM_HOME", "FM_HOME"),
        ("key", "FM_DATA_DIR", "FM_DATA_DIR"),
        ("predict rows.csv -o s3://bucket/out.csv", "UNUSED", "The output file"),
        ("export -o s3://bucket/shop.fm", "UNUSED", "The output file"),
    ],
)
def test_url_is_refused_by_the_command(cwd, registry, shop_model, command, variable, named):
    registry.publish(shop_model)
    (cwd / "rows.csv").write_bytes(as_csv(shop_rows()))
    done = fm(*command.split(), **{variable: "s3://bucket/fm"})
    assert done.returncode == 1
    assert done.stderr == f"Error: {named} must be a local path, not a URL such as 's3://...'.\n"
    assert [path.name for path in cwd.iterdir()] == ["rows.csv"]


def test_home_may_hold_a_colon_or_start_with_a_tilde(cwd, monkeypatch, shop_model):
    monkeypatch.setenv("HOME", str(cwd / "user"))
    for given, folder in {"run-12:30/fm": "run-12:30/fm", "~/fm": "user/fm"}.items():
        Registry(given).publish(shop_model)
        assert (cwd / folder / "models/default/1.fm").is_file()
