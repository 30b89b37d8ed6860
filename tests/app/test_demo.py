"""The demo model and the curl line that `fm serve --demo` prints."""

import json
import shlex

from fastapi.testclient import TestClient

import fm_core
from app import demo
from app.main import Application
from fm_core.storage.registry import Registry


def test_demo_trains_once_beats_a_constant_and_answers_its_curl_line():
    registry = Registry()
    demo.ensure_model(registry)
    demo.ensure_model(registry)
    model = registry.load()
    assert registry.entry().numbers == [1]
    assert model.report["metrics"]["log_loss"] < model.report["baselines"]["constant"]["log_loss"]
    _, url, *_, body = shlex.split(demo.curl_line(model, "default", "http://testserver"))
    with TestClient(Application()) as client:
        assert 0 < client.post(url, content=body).json()["prediction"] < 1


def test_curl_line_keeps_values_as_text_in_a_shell():
    value = "'; echo $(no) `no` \x1b[2J\""
    model = fm_core.train([{"a": value, "b": "xy"[n % 2], "y": n} for n in range(8)], target="y")
    line = demo.curl_line(model, "default", "http://127.0.0.1:8000")
    assert line.isprintable()
    assert json.loads(shlex.split(line)[-1])["features"]["a"] == value
