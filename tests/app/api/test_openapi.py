"""The OpenAPI document, the shape of errors, and clients generated from the document."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
from locations import ROOT
from service_kit import QUICK, ROW, as_csv, refused, shop_rows

# The generator needs an older Typer than ours, so `make test-slow` installs it apart.
GENERATOR = ROOT / ".venv/generator"


@pytest.mark.parametrize("peer", ["testclient", "127.0.0.1"], ids=["admin", "keyless"])
def test_examples_work_and_match_the_schemas(shop, connect, peer):
    document = connect(peer).get("/openapi.json").json()

    def check(content, value):
        schema = content["application/json"]["schema"] | {"components": document["components"]}
        jsonschema_rs.validate(schema, value)

    for path in ("/predict", "/explain", "/rank", "/train"):
        operation = document["paths"][path]["post"]
        content = operation["requestBody"]["content"]
        for example in content["application/json"]["examples"].values():
            check(content, example["value"])
            response = shop.post(path, json=example["value"])
            assert response.is_success, response.text
            check(operation["responses"][str(response.status_code)]["content"], response.json())
        check(operation["responses"]["default"]["content"], shop.post(path).json())
    colour = document["components"]["schemas"]["Row"]["properties"]["colour"]
    assert ("black" in colour.get("enum", [])) == (peer == "testclient")
    assert "openapi.json" in shop.get("/docs").text


def test_unknown_routes_and_methods_get_the_same_error_shape(client):
    refused(client.get("/absent"), 404, "not_found")
    refused(client.get("/predict"), 405, "method_not_allowed")
    refused(client.get("/jobs?limit=0"), 422, "invalid_request")


def test_405_allows_every_method_of_the_path(client):
    for template, operations in client.get("/openapi.json").json()["paths"].items():
        response = client.put(template.format(name="default", version=1, job_id="x"))
        refused(response, 405)
        wanted = {method.upper() for method in operations}
        assert set(response.headers["allow"].split(", ")) == wanted | (
            {"HEAD"} if "GET" in wanted else set()
        )


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(serve, registry, shop_model, tmp_path):
    registry.publish(shop_model)
    registry.publish(shop_model, "spare")
    registry.pin("default")
    server = serve(max_queued_jobs=2)
    url = f"{server.url}/openapi.json"
    fuzz = [sys.executable, "-m", "schemathesis.cli", "run", url, "--checks=not_a_server_error"]
    fuzz += ["--header", f"Authorization: Bearer {server.key}"]
    # Deleting comes last, because /ready rightly answers 503 once no model is left.
    for part in ("--exclude-method=DELETE", "--include-method=DELETE"):
        flags = [part, "--max-examples=25", "--seed=0", "--phases=examples,coverage,fuzzing"]
        run = subprocess.run([*fuzz, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout[-6000:]


@pytest.mark.slow
@pytest.mark.skipif(
    not GENERATOR.exists(), reason="needs the generator that `make test-slow` installs"
)
@pytest.mark.parametrize("stored", [[], ["error"], ["job", "other"]], ids=len)
def test_generated_client_trains_and_predicts(serve, registry, shop_model, tmp_path, stored):
    for name in stored:
        registry.publish(shop_model, name)
    server = serve()
    (tmp_path / "openapi.json").write_bytes(server.client.get("/openapi.json").content)
    (tmp_path / "config.yml").write_text("post_hooks: []")
    (tmp_path / "rows.csv").write_bytes(as_csv(shop_rows()))

    def run(*arguments, **options):
        variables = os.environ | {"PYTHONPATH": f"{GENERATOR}{os.pathsep}.", "no_proxy": "*"}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True, **options)

    flags = ["--path=openapi.json", "--config=config.yml", "--meta=none", "--output-path=generated"]
    run("-m", "openapi_python_client", "generate", *flags, "--fail-on-warning")
    given = {
        "url": server.url,
        "key": server.key,
        "options": QUICK,
        "rows": shop_rows(),
        "row": ROW,
    }
    found = json.loads(
        run(Path(__file__).with_name("generated_caller.py"), input=json.dumps(given))
    )
    assert found["versions"] == [["shop", 1], ["shop", 2], ["shop", 3]]
    assert found["prediction"] == registry.load("shop").predict(ROW)[0]
