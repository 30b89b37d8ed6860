"""Other users cannot read what the service stores, and the user's own files keep their modes."""

import os
import shutil
import socket
import stat

import pytest
from locations import FIXTURES
from service_kit import QUICK, ServerProcess, predict, shop_rows, trained

from fm_core.storage.registry import Registry

RELEASED = FIXTURES / "release-0.1.0" / "home"


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_to_others(paths):
    return [path for path in paths if path.stat().st_mode & 0o077]


def test_new_home_and_saved_model_are_private(tmp_path, shop_model):
    Registry(tmp_path / "new" / "home").publish(shop_model)
    shop_model.save(tmp_path / "saved.fm")
    assert (tmp_path / "new/home/models/default/1.fm").exists()
    assert not open_to_others(tmp_path.rglob("*"))


@pytest.mark.slow
def test_home_that_the_service_makes_is_private(tmp_path):
    server = ServerProcess(home := tmp_path / "home", tmp_path / "log")
    try:
        trained(server.client, rows=shop_rows(), **QUICK)
    finally:
        server.stop()
    assert not open_to_others([home, *home.rglob("*")])


def test_databases_are_private_and_the_users_folder_is_unchanged(connect, fm_home):
    fm_home.chmod(0o755)
    client = connect()
    client.get("/metrics")
    assert not open_to_others([fm_home / "jobs.sqlite", *fm_home.glob("metrics/*")])
    assert not open_to_others([fm_home / "metrics"])
    assert stat.S_IMODE(fm_home.stat().st_mode) == 0o755


def test_files_of_the_first_release_become_private(connect, fm_home):
    shutil.copytree(RELEASED / "models", fm_home / "models", copy_function=shutil.copyfile)
    shutil.copyfile(RELEASED / "jobs.sqlite", fm_home / "jobs.sqlite")
    (fm_home / "metrics").mkdir()
    counters = fm_home / "metrics" / f"{socket.gethostname()}.sqlite"
    shutil.copyfile(RELEASED / "metrics/HOST.sqlite", counters)
    ours = [path for path in fm_home.rglob("*") if path.is_file()]
    assert open_to_others(ours) == ours
    (own := fm_home / "models/default/9.fm").write_text("the user's")
    folders = {path: path.stat().st_mode for path in fm_home.rglob("*") if path.is_dir()}
    connect()
    assert open_to_others([*ours, own]) == [own]
    assert {path: path.stat().st_mode for path in folders} == folders


def test_group_of_a_setgid_home_can_read(registry, fm_home, shop_model):
    fm_home.chmod(0o2770)
    registry.publish(shop_model)
    assert {path.stat().st_mode & 0o047 for path in fm_home.rglob("*")} == {0o040}


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file to another user.")
def test_what_root_stores_belongs_to_the_owner_of_the_home(connect, registry, fm_home, shop_model):
    os.chown(fm_home, 12345, -1)
    registry.publish(shop_model)
    assert {path.stat().st_uid for path in fm_home.rglob("*")} == {12345}
    assert predict(connect())["version"] == 1
