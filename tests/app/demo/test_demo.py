"""The demo model, and what `fm serve` prints for a first run."""

import json
import os
import pty
import re
import select
import shlex
import subprocess
from contextlib import contextmanager

import httpx2
import pytest
from service_kit import SERVE, bearer, eventually, shell

import fm_core
from app import demo
from app.api.auth import admin_key
from app.cli.welcome import WelcomeMessage
from app.settings import Settings


def curl_lines(text):
    return re.findall(r"^curl [^\r\n]*", text, re.MULTILINE)


@contextmanager
def on_a_terminal(log, *flags, **variables):
    """Runs `fm serve` with its output on a terminal and its log in a file. Gives that output."""
    screen, terminal = pty.openpty()
    with log.open("w") as errors:
        command = [*SERVE, "--port", "0", *flags]
        process = subprocess.Popen(
            command, env=os.environ | variables, stdout=terminal, stderr=errors
        )
    shown = bytearray()

    def has_finished_printing():
        assert process.poll() is None, log.read_text()
        if select.select([screen], [], [], 0.1)[0]:
            shown.extend(os.read(screen, 4096))
        return re.search(rb"/jobs .*\n", shown)

    try:
        eventually(has_finished_printing)
        yield shown.decode()
    finally:
        process.terminate()
        process.wait()
        os.close(screen)
        os.close(terminal)


@pytest.mark.slow
def test_demo_trains_once_beats_a_constant_and_alone_shows_its_values(registry, connect):
    demo.ensure_model(registry)
    demo.ensure_model(registry)
    model, stranger = registry.load(), connect("127.0.0.1")
    assert registry.entry().numbers == [1]
    assert model.report["metrics"]["log_loss"] < model.report["baselines"]["constant"]["log_loss"]
    assert "EWR" in stranger.get("/openapi.json").text
    mistyped = {"features": model.encoder.example() | {"origin": "EWX"}}
    assert stranger.post("/predict", json=mistyped).json()["detail"][0]["near"] == ["EWR"]
    assert len(curl_lines(WelcomeMessage(Settings(), on_terminal=True).text("http://x"))) == 3
    own_rows = [model.encoder.example() | {"late": number % 2} for number in range(40)]
    registry.publish(fm_core.update(model, own_rows))
    assert "EWR" not in stranger.get("/openapi.json").text
    assert "EWR" not in stranger.post("/predict", json=mistyped).text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "variables", "answers"),
    [
        (["--demo"], {}, ["prediction", "job_id", "jobs"]),
        (
            ["--demo", "--workers=2"],
            {"FM_API_KEY": "scoring", "FM_ROOT_PATH": "/fm"},
            ["prediction", "job_id", "jobs"],
        ),
        ([], {}, ["job_id", "jobs"]),
    ],
)
def test_terminal_gets_a_link_that_signs_in_and_lines_that_work(
    tmp_path, flags, variables, answers
):
    log = tmp_path / "server.log"
    with on_a_terminal(log, *flags, **variables) as shown:
        for line, wanted in zip(curl_lines(shown), answers, strict=True):
            assert wanted in json.loads(shell(line, cwd=tmp_path))
        url, key = re.search(r"(http\S+)#key=(\S+)", shown).groups()
        page = httpx2.get(url, headers=bearer(key), trust_env=False)
        assert page.status_code == 200 and 'id="unlock"' not in page.text
    assert '"event": "request"' in log.read_text() and key not in log.read_text()


def test_output_that_is_not_a_terminal_has_no_key_and_no_training_value(
    serve, registry, shop_model
):
    registry.publish(shop_model)
    server = serve(command=[*SERVE, "--demo"], api_key="scoring-secret")
    [line] = eventually(lambda: curl_lines(server.log.read_text()))
    assert "prediction" in json.loads(shell(line, env={"FM_API_KEY": "scoring-secret"}))
    assert server.client.get("/jobs").is_success
    server.stop()
    assert not re.search(f"{server.key}|scoring-secret|user-|slim|loose", server.log.read_text())


def test_lines_keep_values_as_text_and_never_replace_a_model(registry):
    value = "'; echo $(no) `no` \x1b[2J\""
    rows = [{"a": value, "b": "xy"[n % 2], "y": n} for n in range(8)]
    registry.publish(fm_core.train(rows, target="y"))
    predicting, listing = curl_lines(WelcomeMessage(Settings(), on_terminal=True).text("http://x"))
    assert predicting.isprintable()
    assert json.loads(shlex.split(predicting)[-1])["features"]["a"] == value
    key = admin_key(Settings())
    assert shlex.split(listing) == ["curl", "http://x/jobs", "-H", f"Authorization: Bearer {key}"]
