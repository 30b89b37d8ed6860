"""The service behind a proxy, under a path prefix, and among an orchestrator's variables."""

import subprocess
import sys
from urllib.parse import urljoin

import pytest
from fastapi.testclient import TestClient
from service_kit import QUICK, SERVE, bearer, predict, refused, shop_rows

from app.main import Application
from app.settings import Settings

TRAINING = {"rows": shop_rows(50), **QUICK}
# What Kubernetes sets in each pod of a namespace that has a Service named `fm`.
SERVICE_LINKS = {
    "FM_PORT": "tcp://127.0.0.1:80",
    "FM_PORT_80_TCP": "tcp://127.0.0.1:80",
    "FM_PORT_80_TCP_ADDR": "127.0.0.1",
    "FM_PORT_80_TCP_PORT": "80",
    "FM_PORT_80_TCP_PROTO": "tcp",
    "FM_SERVICE_HOST": "127.0.0.1",
    "FM_SERVICE_PORT": "80",
    "FM_SERVICE_PORT_HTTP": "80",
}


def test_proxy_on_the_same_machine_makes_nobody_the_admin(serve, nginx, registry, shop_model):
    registry.publish(shop_model)
    server = serve()
    proxied = nginx(server.url)
    for client in (proxied, server.keyless):
        refused(client.get("/models/default/export"), 401)
        refused(client.post("/train", json=TRAINING), 401)
        refused(client.delete("/models/default"), 401)
        assert 'id="unlock"' in client.get("/").text
        assert predict(client)["version"] == 1
    assert proxied.get("/models/default/export", headers=bearer(server.key)).is_success


@pytest.mark.slow
@pytest.mark.parametrize("stripped", ["/", ""], ids=["stripped", "kept"])
def test_prefix_behind_nginx(serve, nginx, registry, shop_model, stripped):
    registry.publish(shop_model)
    server = serve(root_path="/tools/fm/")
    client = nginx(server.url + stripped, "/tools/fm/")
    assert predict(client) == predict(server.keyless)
    refused(client.get("/jobs"), 401)
    client.headers.update(bearer(server.key))
    accepted = client.post("/train", json=TRAINING)
    job = client.get(urljoin(str(accepted.url), accepted.headers["location"]))
    assert job.json()["job_id"] == accepted.json()["job_id"]
    assert client.get("/jobs/?limit=1").headers["location"] == "/tools/fm/jobs?limit=1"
    assert '<base href="/tools/fm/">' in client.get("/").text
    assert client.get("/console/static/console.js").is_success
    assert "url: 'openapi.json'" in client.get("/docs").text
    assert client.get("/openapi.json").json()["servers"] == [{"url": "/tools/fm"}]
    assert client.put("/models/default").headers["allow"] == "DELETE, GET, HEAD"
    assert 'route="/predict"' in client.get("/metrics").text


@pytest.mark.parametrize("prefix", ["/fm", "/pre", "/v2", "/models", "/jobs", "/console"])
def test_prefix_may_resemble_a_route(shop, connect, prefix):
    client = connect(root_path=prefix)
    for path in ("/models", "/models/default", "/v2/models/default", "/console/static/api.js"):
        assert client.get(path).content == shop.get(path).content
    assert predict(client) == predict(shop)
    assert "<base" in client.get(f"{prefix}/console/train").text  # with the prefix left on
    accepted = client.post("/train", json=TRAINING)
    assert accepted.headers["location"] == f"{prefix}/jobs/{accepted.json()['job_id']}"


def test_prefix_that_the_asgi_server_sets_works_too():
    with TestClient(Application(), root_path="/fm") as client:
        assert client.get("/fm/openapi.json").json()["servers"] == [{"url": "/fm"}]
        assert client.post("/fm/train", json=TRAINING).headers["location"].startswith("/fm/jobs/")


@pytest.mark.parametrize("prefix", ["https://shop.example/fm", "/a b", "/fm?x", "/../fm", "/a//b"])
def test_prefix_that_is_not_a_plain_path_is_refused(prefix):
    with pytest.raises(ValueError, match="FM_ROOT_PATH"):
        Settings(root_path=prefix)


def test_service_links_stop_no_command(serve, monkeypatch):
    server = serve(command=[*SERVE, "--port", "{port}"], env=SERVICE_LINKS)
    for name, value in SERVICE_LINKS.items():
        monkeypatch.setenv(name, value)
    printed = subprocess.check_output([sys.executable, "-m", "app.cli", "key"], text=True)
    assert printed.strip() == server.key
    assert Settings().port == Settings(port="udp://[::1]:53").port == 8000
    with pytest.raises(ValueError, match="port"):
        Settings(port="eighty")


def test_key_from_a_file_may_end_in_a_newline_but_not_be_blank(connect):
    assert connect("127.0.0.1", admin_key="key\n").get("/jobs", headers=bearer("key")).is_success
    with pytest.raises(ValueError, match="FM_API_KEY is blank"):
        Settings(api_key=" \n")


def test_an_empty_api_key_does_not_open_scoring(monkeypatch):
    monkeypatch.setenv("FM_API_KEY", "")
    with pytest.raises(ValueError, match="FM_API_KEY is blank"):
        Settings()
