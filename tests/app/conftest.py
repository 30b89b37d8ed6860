from contextlib import ExitStack
from itertools import count

import pytest
from fastapi.testclient import TestClient
from service_kit import QUICK, Server, shop_rows

import fm_core
from app.main import Application
from app.settings import Settings
from fm_core.storage.registry import Registry


@pytest.fixture(scope="session")
def shop_model():
    return fm_core.train(shop_rows(), **QUICK)


@pytest.fixture(scope="session")
def other_model():
    return fm_core.train(shop_rows(seed=1), **QUICK)


@pytest.fixture
def registry(fm_home):
    return Registry(fm_home)


@pytest.fixture
def connect(fm_home):
    """Starts the app in this process, with those settings. `peer` is the caller's address."""
    with ExitStack() as stack:

        def start(peer="testclient", url="http://testserver", **settings):
            app = Application(Settings(home=fm_home, **settings))
            return stack.enter_context(TestClient(app, base_url=url, client=(peer, 50000)))

        yield start


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def shop(connect, registry, shop_model):
    """A client of a service whose default model is the shop's."""
    registry.publish(shop_model)
    return connect()


@pytest.fixture
def serve(fm_home, tmp_path):
    """Starts `fm serve` in another process."""
    numbers = count()
    with ExitStack() as stack:

        def start(**settings):
            server = Server(fm_home, tmp_path / f"server-{next(numbers)}.log", **settings)
            stack.callback(server.stop)
            return server

        yield start
