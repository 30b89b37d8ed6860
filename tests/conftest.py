"""What every test shares: repeatable Hypothesis runs, and no contact with the user's models."""

import os

import pytest
from hypothesis import HealthCheck, settings

# No deadline, because a test's first example may compile a kernel.
settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")

# Done on import, because test modules may read the settings as they are collected.
for name in [name for name in os.environ if name.startswith("FM_")]:
    del os.environ[name]


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory):
    """The FM_HOME that module and session fixtures see."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FM_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def fm_home(tmp_path_factory, monkeypatch):
    """An empty FM_HOME for each test."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("FM_HOME", str(home))
    return home
