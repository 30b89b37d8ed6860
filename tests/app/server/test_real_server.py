"""Promises that need real processes and sockets."""

import json
import random
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tritonclient.http as triton
from gate import PATIENT, Gate
from service_kit import (
    ENDLESS,
    QUICK,
    ROW,
    as_csv,
    ended,
    eventually,
    is_gone,
    predict,
    refused,
    shop_rows,
    submit,
    trained,
    trainers,
    upload,
)

from app.jobs.store import JobStore
from app.settings import Settings

ROWS = shop_rows()


@pytest.mark.slow
def test_four_workers_switch_together_and_share_their_metrics(serve, registry, shop_model):
    registry.publish(shop_model)
    server = serve(workers=4)
    client, answers = server.client, []
    job_id = submit(client, rows=shop_rows(seed=1), **QUICK)
    with ThreadPoolExecutor(8) as pool:

        def burst():
            answers.extend(found := list(pool.map(lambda _: predict(client), range(16))))
            return {answer["version"] for answer in found}

        eventually(lambda: burst() and client.get(f"/jobs/{job_id}").json()["finished"])
        assert burst() == {2}
        client.post("/models/default/rollback")
        assert burst() == {1}
    truth = {version: registry.load(version=version).predict(ROW)[0] for version in (1, 2)}
    assert all(answer["prediction"] == truth[answer["version"]] for answer in answers)
    counted = f'fm_rows_total{{model="default"}} {len(answers)}.0'
    eventually(lambda: counted in client.get("/metrics").text)
    workers = psutil.Process(server.process.pid).children()
    server.process.kill()
    eventually(lambda: all(map(is_gone, workers)))


def test_child_dies_with_the_service_and_its_job_runs_again(serve, connect):
    server = serve()
    job_id = submit(server.client, rows=ROWS, **ENDLESS)
    [child] = eventually(lambda: trainers(server.process.pid))
    server.process.kill()
    eventually(lambda: is_gone(child))
    client = connect()
    eventually(lambda: client.get(f"/jobs/{job_id}").json()["attempts"] == 2)
    eventually(trainers)
    assert client.get(f"/jobs/{job_id}").json()["status"] == "running"


def test_sigterm_drains_requests_and_requeues_the_job(serve, registry, shop_model):
    registry.publish(shop_model)
    server, body = serve(**PATIENT), json.dumps({"features": ROW}).encode()
    job_id = submit(server.client, rows=ROWS, **ENDLESS)
    [child] = eventually(lambda: trainers(server.process.pid))
    with socket.create_connection(("127.0.0.1", server.port)) as caller:
        head = f"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
        caller.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert b"100 Continue" in caller.recv(100)
        server.process.terminate()
        eventually(lambda: "Waiting for connections" in server.log.read_text())
        caller.sendall(body)
        assert b'"prediction"' in caller.makefile("rb").read()
    assert server.process.wait() == 0
    job = JobStore(Settings()).get(job_id)
    assert (job.status, job.attempts, is_gone(child)) == ("queued", 0, True)
    assert all(json.loads(line)["event"] for line in server.log.read_text().splitlines())


def test_oversized_body_is_refused_in_bounded_memory(serve):
    server, piece = serve(max_body_bytes="1MB"), b" " * 1_000_000
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    for headers in ({}, {"Content-Length": str(200 * len(piece))}):
        response = server.client.post("/predict", content=iter([piece] * 200), headers=headers)
        refused(response, 413, "too_large")
    assert process.memory_info().rss - before < 50e6


def test_small_requests_overtake_a_large_batch_and_a_fit(serve, registry, shop_model, tmp_path):
    registry.publish(shop_model)
    large = json.dumps({"instances": [ROW] * 100_000})
    with ThreadPoolExecutor(1) as pool, Gate(tmp_path) as gate:
        client = serve(command=gate.command, **PATIENT).client
        submit(client, rows=ROWS, **ENDLESS)
        batch = pool.submit(client.post, "/predict", content=large)
        gate.wait_for_rows()
        assert predict(client) and client.get("/health").is_success and not batch.done()
    assert len(batch.result().json()["predictions"]) == 100_000


def test_tritonclient_infers_with_binary_and_json_tensors(serve, registry, shop_model):
    registry.publish(shop_model)
    rows = [ROW, ROW | {"colour": "red", "price": None}]
    with triton.InferenceServerClient(f"127.0.0.1:{serve().port}") as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("default", "1") and not client.is_model_ready("absent")
        assert client.get_server_metadata()["name"] == "fm-service"

        def inputs(rows, binary):
            for found in client.get_model_metadata("default")["inputs"]:
                kind = object if found["datatype"] == "BYTES" else float
                cells = np.array([row[found["name"]] for row in rows], kind)
                tensor = triton.InferInput(found["name"], [len(rows)], found["datatype"])
                yield tensor.set_data_from_numpy(cells, binary_data=binary)

        result = client.infer("default", list(inputs(rows, True)), request_id="7")
        assert result.as_numpy("prediction").tolist() == shop_model.predict(rows).tolist()
        assert result.get_response()["id"] == "7"
        output = triton.InferRequestedOutput("prediction", binary_data=False)
        result = client.infer("default", list(inputs([ROW], False)), "1", [output])
        assert result.as_numpy("prediction").tolist() == shop_model.predict(ROW).tolist()
        unseen = list(inputs([ROW | {"cut": "wide"}], True))
        with pytest.raises(triton.InferenceServerException, match="wide"):
            client.infer("default", unseen)
        client.infer("default", unseen, parameters={"unknown": "fallback"})


def test_serving_imports_nothing_that_only_training_needs(registry, shop_model):
    registry.publish(shop_model)
    program = "import sys, app.main; app.main.app.service.models.get(None); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"polars", "pandas", "joblib", "sklearn", "rich", "scipy.sparse"} & set(loaded)
    assert not {"psutil", "prometheus_client", "jinja2", "app.jobs.supervisor"} & set(loaded)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.slow
def test_full_disk_refuses_new_work_and_loses_nothing(serve, registry, shop_model):
    registry.publish(shop_model)
    server = serve(access_log=False)
    client, before = server.client, predict(server.client)

    def allow_files_of(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    allow_files_of(100_000)  # room for the job, and none for its model
    job = ended(client, submit(client, rows=ROWS, **QUICK | {"rank": 1024}))
    assert job["status"] == "failed" and "too large" in job["error"]
    job_id = submit(client, rows=ROWS, **QUICK)
    job_url = f"/jobs/{job_id}"
    eventually(lambda: trainers(server.process.pid) or client.get(job_url).json()["finished"])
    allow_files_of(0)
    refused(client.post("/train", **upload(as_csv(ROWS), **QUICK)), 507, "disk_full")
    refused(client.post("/models/default/pin"), 507, "disk_full")
    assert predict(client, version=1) == before
    eventually(lambda: not trainers(server.process.pid))
    allow_files_of(resource.RLIM_INFINITY)
    assert ended(client, job_id)["version"] == predict(client)["version"] == 2


@pytest.mark.slow
def test_fifty_kills_of_the_service_lose_no_accepted_job(serve, registry, fm_home):
    chance, server = random.Random(0), serve()
    began = time.monotonic()
    jobs = [trained(server.client, rows=ROWS, **QUICK)["job_id"]]
    duration, truth = time.monotonic() - began, predict(server.client)["prediction"]
    for _ in range(50):
        if len(jobs) - len(registry.entry().versions) < 2:
            jobs.append(submit(server.client, rows=ROWS, **QUICK))
        time.sleep(chance.uniform(0, 1.2 * duration))
        server.process.kill()
        server = serve(max_attempts=100)
        assert predict(server.client)["prediction"] == truth
    versions = [ended(server.client, job_id)["version"] for job_id in jobs]
    assert versions == registry.entry().numbers == list(range(1, len(jobs) + 1))
    eventually(lambda: not list((fm_home / "jobs").iterdir()))
