"""The service goes on when nobody reads its log."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress

import httpx2
import pytest
from service_kit import QUICK, SERVE, bearer, eventually, free_port, predict, shop_rows, trained

FLOOD = """
import logging.config, sys, tracemalloc, warnings
from app.logs import SERVER_LOGGING, log_event, log_requests

logging.config.dictConfig(SERVER_LOGGING)
tracemalloc.start()
for _ in range(100):
    log_requests([("POST", "/predict", 200, 0.001, "x" * 100)] * 600)
log_event("model_loaded")
logging.getLogger("uvicorn.error").info("Shutting down")
logging.getLogger("asyncio").error("A library's line")
warnings.warn("A library's warning")
print(tracemalloc.get_traced_memory()[1], flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("blocking", [True, False])
def test_lines_are_dropped_in_bounded_memory_and_all_are_accounted_for(blocking):
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": writing}
    with (
        subprocess.Popen([sys.executable, "-c", FLOOD], **pipes) as child,
        os.fdopen(reading) as log,
    ):
        os.close(writing)
        assert int(child.stdout.readline()) < 4 << 20
        events, dropped = [], 0
        while len(events) + dropped < 60_004:
            line = json.loads(log.readline())
            if line["event"] == "log_dropped":
                dropped += line["lines"]
            else:
                events.append(line["event"])
        child.stdin.close()
        assert not log.read()
    assert dropped > 0 and len(events) + dropped == 60_004
    assert events[-4:] == ["model_loaded", "server", "server", "server"]


def start(workers, log):
    port = free_port()
    variables = {"FM_PORT": str(port), "FM_WORKERS": str(workers), "FM_ADMIN_KEY": "key"}
    variables |= {"FM_JOB_NICENESS": "0"}
    process = subprocess.Popen(SERVE, env=os.environ | variables, stdout=log, stderr=log)
    client = httpx2.Client(
        base_url=f"http://127.0.0.1:{port}", headers=bearer("key"), timeout=120, trust_env=False
    )

    def answers():
        with suppress(httpx2.TransportError):
            return client.get("/health").is_success

    try:
        eventually(answers)
    except BaseException:
        process.kill()
        raise
    return process, client


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_scoring_promotions_jobs_and_shutdown_go_on(registry, shop_model, workers):
    registry.publish(shop_model)
    process, client = start(workers, subprocess.PIPE)
    try:
        for _ in range(1000):  # several times what a pipe holds
            client.get("/health", headers={"X-Request-ID": "x" * 128})
        assert trained(client, rows=shop_rows(), **QUICK)["version"] == 2
        assert predict(client)["version"] == 2
        assert client.post("/models/default/rollback").is_success
        assert predict(client)["version"] == 1
        client.close()
        process.terminate()
        assert process.wait(60) == 0
    finally:
        process.kill()


@pytest.mark.slow
def test_a_pipe_that_is_read_gets_every_worker_s_last_line():
    reading, writing = os.pipe()
    process, client = start(2, writing)
    os.close(writing)
    lines = []
    with os.fdopen(reading) as log:
        reader = threading.Thread(target=lambda: lines.extend(log), daemon=True)
        reader.start()
        try:
            eventually(lambda: "".join(lines).count("startup complete") == 2)
            client.get("/health", headers={"X-Request-ID": "the-last"})
        finally:
            process.terminate()
        reader.join(60)
    assert process.wait() == 0 and all(json.loads(line)["event"] for line in lines)
    assert "the-last" in "".join(lines) and "".join(lines).count("Finished server process") == 2
