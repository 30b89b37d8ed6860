"""What Docker Compose makes of docker-compose.yml. Its `config` command needs no engine."""

import json
import os
import shutil
import subprocess

import pytest
from locations import ROOT

COMPOSE = shutil.which("docker-compose")
pytestmark = pytest.mark.skipif(not COMPOSE, reason="docker-compose is not on PATH")


@pytest.fixture
def config(tmp_path):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)

    def run(**variables):
        command = [COMPOSE, "--profile", "dask", "config", "--format", "json"]
        variables |= {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("given", ["", "data", "state", "./logs/2024", "/srv/my data", "a:b"])
def test_data_dir_is_always_a_read_only_folder_of_the_host(config, tmp_path, given):
    services = json.loads(config(FM_DATA_DIR=given).stdout)["services"]
    for name in ("fm", "worker"):
        [mount] = [mount for mount in services[name]["volumes"] if mount["target"] == "/data"]
        assert (mount["type"], mount["read_only"]) == ("bind", True)
        assert mount["source"] == str(tmp_path / (given or "data"))


def test_empty_api_key_is_refused_from_the_shell_and_from_a_file(config, tmp_path):
    from_shell = config(FM_API_KEY="")
    (tmp_path / ".env").write_text("FM_API_KEY=\n")
    for done in (from_shell, config()):
        assert done.returncode and "FM_API_KEY" in done.stderr and "is empty" in done.stderr


@pytest.mark.parametrize("variables", [{}, {"FM_API_KEY": "a-key"}])
def test_api_key_reaches_the_service_and_may_be_unset(config, variables):
    environment = json.loads(config(**variables).stdout)["services"]["fm"]["environment"]
    assert environment.get("FM_API_KEY") == variables.get("FM_API_KEY")
