"""Who may call which route, and which files and addresses a request may name."""

import stat
import sys

import pytest
from service_kit import ROW, bearer, predict, refused

STRANGER = "203.0.113.9"  # only a label in the in-process client; nothing connects to it
PUBLIC = {"/health", "/ready", "/metrics", "/v2", "/v2/health/live", "/v2/health/ready"}
SCORING = {"/predict", "/rank", "/explain", "/models"}


def operations(client):
    for template, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            yield method, template.format(name="default", version=1, job_id="x")


def test_every_route_that_is_not_for_scoring_needs_the_admin_key(shop, connect):
    stranger = connect(STRANGER)
    for method, path in operations(stranger):
        is_open = path in PUBLIC | SCORING or path.startswith("/v2/models")
        assert (stranger.request(method, path).status_code == 401) != is_open, path


def test_generated_key_is_private_and_survives_a_restart(connect, fm_home):
    connect()
    assert stat.S_IMODE((fm_home / "admin.key").stat().st_mode) == 0o600
    key, stranger = (fm_home / "admin.key").read_text().strip(), connect(STRANGER)
    assert stranger.get("/jobs", headers=bearer(key)).status_code == 200
    for wrong in (bearer(key[:-1]), {"Authorization": "Bearer"}, {"Authorization": key}):
        refused(stranger.get("/jobs", headers=wrong), 401, "unauthorized")


@pytest.mark.parametrize("peer", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_loopback_earns_nothing(connect, peer):
    client = connect(peer, "http://localhost:8000", admin_key="secret")
    refused(client.get("/jobs"), 401)
    assert client.get("/jobs", headers=bearer("secret")).status_code == 200


@pytest.mark.parametrize("url", ["http://testserver", "http://localhost", "https://shop.example"])
def test_in_process_client_needs_no_admin_key(connect, url):
    assert connect(url=url).get("/jobs").status_code == 200


def test_no_socket_passes_for_the_in_process_client(serve):
    uvicorn = [sys.executable, "-m", "uvicorn", "app.main:app", "--port", "{port}"]
    server = serve(command=[*uvicorn, "--proxy-headers", "--forwarded-allow-ips", "*"])
    for name in ("testclient", "testclient:50000", "127.0.0.1"):
        headers = {"X-Forwarded-For": name, "Host": "testserver", "User-Agent": "testclient"}
        refused(server.keyless.get("/jobs", headers=headers), 401)
    assert "testclient:50000" in server.log.read_text()  # uvicorn did believe the header
    assert server.client.get("/jobs").status_code == 200


def test_401_says_what_to_send(connect):
    stranger = connect(STRANGER, api_key="scoring")
    for route, source in (("/train", "`fm key`"), ("/predict", "FM_API_KEY")):
        for headers, reason in (({}, "This route needs"), (bearer("a-guess"), "That is not")):
            response = stranger.post(route, headers=headers)
            message = refused(response, 401)["error"]
            assert message.startswith(reason) and source in message and "a-guess" not in message
            assert "Authorization: Bearer KEY" in message
            assert response.headers["www-authenticate"] == "Bearer"


def test_api_key_guards_scoring_and_grants_nothing_more(shop, connect):
    keys = {"api_key": "scoring", "admin_key": "admin"}
    refused(connect(**keys).post("/predict", json={"features": ROW}), 401)
    stranger = connect(STRANGER, **keys)
    for method, path in operations(stranger):
        is_open = path in PUBLIC or path.endswith("/ready")
        assert (stranger.request(method, path).status_code == 401) != is_open, path
    assert "green" not in stranger.get("/openapi.json").text
    refused(stranger.get("/jobs", headers=bearer("scoring")), 401)
    for key in keys.values():
        stranger.headers.update(bearer(key))
        predict(stranger)


def test_large_vocabularies_appear_in_no_hint_or_document(shop, connect):
    stranger = connect(STRANGER)
    hint = stranger.post("/predict", json={"features": ROW | {"user": "usr-7"}})
    keyed_hint = shop.post("/predict", json={"features": ROW | {"user": "usr-7"}})
    assert refused(keyed_hint, 422)["detail"][0]["near"] == []
    for response in (
        hint,
        keyed_hint,
        shop.get("/openapi.json"),
        shop.get("/models/default/schema"),
    ):
        assert "user-" not in response.text
    assert len(shop.get("/models/default/values", params={"field": "user"}).json()["values"]) == 60


def test_path_reads_only_inside_the_data_folder(connect, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (tmp_path / "private.csv").write_text("a,b\n1,2\n")
    (data / "link.csv").symlink_to(tmp_path / "private.csv")
    (data / "up").symlink_to(tmp_path)
    client = connect(data_dir=data)
    outside = [
        "../private.csv",
        str(tmp_path / "private.csv"),
        "link.csv",
        "up/private.csv",
        "*.csv",
    ]
    for path in [*outside, f"{data}/../private.csv", "up/absent.csv"]:
        refused(client.post("/train", json={"target": "a", "path": path}), 403, "path_refused")
    for path in ("", ".", "a\0", "x" * 4000, "**x", "file:///private.csv"):
        refused(client.post("/train", json={"target": "a", "path": path}), 422)
    assert client.get("/jobs").json() == {"jobs": []}


def test_request_chooses_neither_a_folder_nor_a_scheduler(client):
    for option in ({"name": "../x"}, {"name": "a/b"}, {"name": "x\n"}, {"cluster": "scheduler"}):
        refused(client.post("/train", json={"target": "cut", "rows": [ROW]} | option), 422)
    refused(client.post("/train", json={"base": "../x", "rows": [ROW]}), 404)
