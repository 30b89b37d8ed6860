import shutil
import subprocess
from contextlib import ExitStack, suppress
from itertools import count

import httpx2
import pytest
from fastapi.testclient import TestClient
from service_kit import QUICK, ServerProcess, eventually, free_port, shop_rows

import fm_core
from app.main import Application
from app.settings import Settings
from fm_core.storage.registry import Registry

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
  access_log access.log;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
  server {{ listen 127.0.0.1:{port}; location {location} {{ proxy_pass {upstream}; }} }}
}}
"""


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
            server = ServerProcess(fm_home, tmp_path / f"server-{next(numbers)}.log", **settings)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def nginx(tmp_path):
    """Starts nginx with a bare `proxy_pass`, and gives a keyless client of it."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    if not program:
        pytest.skip("needs nginx")
    with ExitStack() as stack:

        def start(upstream, location="/"):
            port, folder = free_port(), tmp_path / "nginx"
            folder.mkdir()
            text = NGINX.format(port=port, location=location, upstream=upstream)
            (folder / "nginx.conf").write_text(text)
            command = [program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)
            url = f"http://127.0.0.1:{port}{location}"
            client = stack.enter_context(httpx2.Client(base_url=url, timeout=180, trust_env=False))

            def answers():
                assert process.poll() is None, (folder / "error.log").read_text()
                with suppress(httpx2.TransportError):
                    return client.get("health").is_success

            eventually(answers, 30)
            return client

        yield start
