"""Standard clients, compressed bodies and added middleware get the usual answers."""

import gzip
import json
import shutil
import subprocess
import sys
import zlib
from codecs import BOM_UTF8

import pytest
from fastapi.middleware.cors import CORSMiddleware
from fastapi.testclient import TestClient
from service_kit import ROW, predict, refused
from socket_kit import SocketClient, post

from app.main import Application
from app.settings import Settings

BODY = json.dumps({"features": ROW}).encode()
UPGRADE = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
JAVA = """
import java.net.URI;
import java.net.http.*;

public class Post {
    public static void main(String[] given) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(given[0]))
            .POST(HttpRequest.BodyPublishers.ofString(given[1])).build();
        var client = HttpClient.newHttpClient();
        for (int turn = 0; turn < 2; turn++)
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


@pytest.fixture
def three_versions(registry, shop_model):
    for _ in range(3):
        registry.publish(shop_model)
    registry.promote("default", 2)
    return registry


def test_an_offer_to_upgrade_is_ignored(serve, three_versions):
    server = serve(admin_key="key")
    wanted = predict(server.client)
    chunked = post("/predict", b"", UPGRADE).replace(
        b"Content-Length: 0", b"Transfer-Encoding: chunked"
    )
    with SocketClient(server) as caller:
        for pieces in (
            [post("/predict", BODY, UPGRADE)],
            [post("/predict", BODY, UPGRADE).removesuffix(BODY), BODY],
            [chunked, b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)],
            [post("/predict", BODY + b" " * 300_000, UPGRADE)],
        ):
            assert caller.ask(*pieces).json == wanted
        headers = f"{UPGRADE}Authorization: Bearer key\r\n"
        promoted = caller.ask(post("/models/default/promote", b'{"version": 1}', headers))
        assert promoted.json["serving"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("program", ["curl", "java"])
def test_clients_that_offer_http_2_can_predict(serve, three_versions, tmp_path, program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    server = serve()
    (source := tmp_path / "Post.java").write_text(JAVA)
    url = f"{server.url}/predict"
    arguments = {"curl": ["-s", "--noproxy", "*", "--http2", url, "-d"], "java": [source, url]}
    lines = subprocess.check_output([program, *arguments[program], BODY]).splitlines()
    assert lines and all(json.loads(line) == predict(server.client) for line in lines)


def test_a_body_that_stock_uvicorn_drops_never_means_a_default(serve, three_versions):
    stock = "import os, uvicorn; uvicorn.run('app.main:app', port=int(os.environ['FM_PORT']))"
    server = serve(admin_key="key", command=[sys.executable, "-c", stock])
    with SocketClient(server) as caller:
        headers = f"{UPGRADE}Authorization: Bearer key\r\n"
        reply = caller.ask(post("/models/default/promote", b'{"version": 1}', headers))
    assert (reply.status, reply.json["code"]) == (400, "invalid_body")
    assert three_versions.entry().serving == 2


@pytest.mark.parametrize("padding", [0, 600_000])
@pytest.mark.parametrize("route", ["/predict", "/explain"])
def test_compression_and_a_byte_order_mark_change_nothing(shop, route, padding):
    body, wanted = BODY + b" " * padding, shop.post(route, content=BODY).json()
    for coding, content in [
        ("identity", BOM_UTF8 + body),
        ("gzip", gzip.compress(BOM_UTF8 + body)),
        ("GZIP", gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress(body)),
    ]:
        assert (
            shop.post(route, content=content, headers={"Content-Encoding": coding}).json() == wanted
        )
    refused(shop.post(route, content=body.decode().encode("utf-16")), 422, "invalid_json")


def test_bad_compressed_bodies_are_refused_by_their_cause(connect, three_versions):
    client = connect(max_body_bytes="1MB")

    def send(content, coding="gzip"):
        return client.post("/predict", content=content, headers={"Content-Encoding": coding})

    refused(send(gzip.compress(b" " * 50_000_000)), 413, "too_large")
    refused(send(gzip.compress(BODY)[:-5]), 400, "invalid_body")
    refused(send(BODY), 400, "invalid_body")
    assert "gzip" in refused(send(BODY, "br"), 415, "unsupported_encoding")["error"]


def test_middleware_runs_for_every_route_and_sees_refusals(three_versions):
    app = Application()
    app.add_middleware(CORSMiddleware, allow_origins=["https://shop.example"])
    with TestClient(app, headers={"Origin": "https://shop.example"}) as client:
        for route, body, status in [
            ("/predict", BODY, 200),
            ("/explain", BODY, 200),
            ("/predict", b"{}", 422),
            ("/nowhere", BODY, 404),
        ]:
            response = client.post(route, content=body)
            assert response.status_code == status and response.headers["x-request-id"]
            assert response.headers["access-control-allow-origin"] == "https://shop.example"


def test_failures_in_routes_and_in_added_middleware_get_the_usual_error(three_versions):
    app = Application(Settings(max_body_bytes="1KB"))

    @app.get("/broken")
    def broken():
        raise KeyError

    @app.middleware("http")
    async def stamp(request, call_next):
        if await request.body() == b"fail":
            raise KeyError
        response = await call_next(request)
        response.headers["x-stamp"] = "yes"
        return response

    with TestClient(app) as client:
        response = client.get("/broken")
        assert refused(response, 500, "internal_error") and response.headers["x-stamp"] == "yes"
        refused(client.post("/predict", content=b"fail"), 500, "internal_error")
        refused(client.post("/predict", content=BODY.ljust(2000)), 413, "too_large")
        assert predict(client)["version"] == 2


def test_the_short_cut_of_fm_serve_steps_aside_for_middleware(serve, three_versions):
    program = """
import app.cli, app.main

@app.main.app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["x-stamp"] = "yes"
    return response

app.cli.main()
"""
    server = serve(command=[sys.executable, "-c", program, "serve"])
    with SocketClient(server) as caller:
        for route in ("/predict", "/predict", "/explain"):
            reply = caller.ask(post(route, BODY))
            assert reply.status == 200 and "x-stamp: yes" in reply.head


@pytest.mark.parametrize(
    "change",
    [
        "del httptools_impl.RequestResponseCycle",
        "del httptools_impl.HttpToolsProtocol.on_body",
        "httptools_impl.STATUS_LINE[200] = b'HTTP/1.1 200 Fine\\r\\n'",
    ],
)
def test_a_uvicorn_that_fails_the_self_test_serves_as_it_is(serve, three_versions, change):
    program = f"import app.cli; from uvicorn.protocols.http import httptools_impl; {change}; "
    server = serve(command=[sys.executable, "-c", f"{program}app.cli.main()", "serve"])
    assert "fast_path_disabled" in server.log.read_text()
    with SocketClient(server) as caller:
        assert caller.ask(post("/predict", BODY, UPGRADE)).json == predict(server.client)


def test_the_fast_path_sends_the_headers_that_the_route_sends(serve, three_versions):
    server = serve()
    predict(server.client)
    request = post("/predict", BODY, "X-Request-ID: same\r\n")
    with SocketClient(server) as caller:
        replies = caller.ask(request), caller.ask(request.replace(b"/predict", b"/predict?"))
    fast, ordinary = ([f for f in r.head.splitlines() if not f.startswith("date")] for r in replies)
    assert fast == ordinary and replies[0].json == replies[1].json
    assert "fast_path_disabled" not in server.log.read_text()
