"""As the image runs under another UID: no entry in passwd, and no home or cache to write to."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from locations import ROOT
from service_kit import QUICK, SERVE, ServerProcess, as_csv, ended, predict, shop_rows, upload

UID = 54321
pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid(), reason="Only root can change UID")]


def become_other_user():
    os.setgroups([])
    os.setgid(UID)
    os.setuid(UID)


@pytest.fixture(scope="module")
def image():
    """A copy of the package that only root can write to, and a command that serves from it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for package in ("app", "fm_core"):
            unwanted = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / package, folder / package, ignore=unwanted)
        variables = {
            "PYTHONPATH": f"{folder}:{sysconfig.get_path('purelib')}",
            "HOME": "/",
            "XDG_CACHE_HOME": "/.cache",
            "NUMBA_CACHE_DIR": str(folder / "kernels"),
        }
        for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
            command = ["env", "-C", folder, "-u", "USER", "-u", "LOGNAME", python]
            trial = subprocess.run(
                [*command, "-c", "import numba"],
                env=os.environ | variables,
                preexec_fn=become_other_user,
                capture_output=True,
            )
            if not trial.returncode:
                yield folder, command, variables
                return
        pytest.skip("No other user may run this Python and its libraries")


def train_and_predict(image, log, preexec_fn=None, **variables):
    folder, command, usual = image
    home = Path(tempfile.mkdtemp(dir=folder))
    home.chmod(0o1777)
    server = ServerProcess(
        home,
        log,
        env=usual | variables,
        command=[*command, *SERVE[1:]],
        preexec_fn=preexec_fn,
        job_niceness=0,
    )
    try:
        accepted = server.client.post("/train", **upload(as_csv(shop_rows()), **QUICK))
        assert ended(server.client, accepted.json()["job_id"])["error"] is None
        assert "self-test" not in log.read_text()
        return predict(server.client), home
    finally:
        server.stop()


def test_another_user_trains_and_predicts_without_any_cache(image, tmp_path):
    answer, home = train_and_predict(image, tmp_path / "log", become_other_user, NUMBA_CACHE_DIR="")
    assert answer["version"] == 1 and (home / "jobs").stat().st_uid == UID


def test_another_user_loads_the_kernels_that_root_compiled(image, tmp_path):
    expected, _ = train_and_predict(image, tmp_path / "root.log")
    # This user could store what it compiles, so an empty folder shows that it compiled nothing.
    (own_cache := image[0] / "own").mkdir()
    os.chown(own_cache, UID, UID)
    for variables in ({}, {"XDG_CACHE_HOME": str(own_cache)}):
        log = tmp_path / f"{len(variables)}.log"
        assert train_and_predict(image, log, become_other_user, **variables)[0] == expected
    assert list(own_cache.iterdir()) and not list(own_cache.rglob("*.nbc"))
