"""A program that embeds the app can route its logs with the standard `logging` module."""

import json
import subprocess
import sys

import pytest

CONFIGURE = """
import logging.config
logging.config.dictConfig({
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"out": {"class": "logging.StreamHandler", "stream": "ext://sys.stdout"}},
    "loggers": {"fm": {"handlers": ["out"], "level": "INFO"}},
})
"""
IMPORT = "from app.logs import log_event, log_requests\n"
LOG = """
log_event("loaded", model="100%s")
log_requests([("GET", "/health", 200, 0.001, str(number)) for number in range(30)])
"""


@pytest.mark.parametrize(
    ("program", "stream"),
    [(IMPORT, "stderr"), (CONFIGURE + IMPORT, "stdout"), (IMPORT + CONFIGURE, "stdout")],
    ids=["default", "configured first", "configured later"],
)
def test_json_lines_go_where_the_fm_logger_sends_them(program, stream):
    run = subprocess.run([sys.executable, "-c", program + LOG], capture_output=True, check=True)
    assert run.stdout + run.stderr == getattr(run, stream)
    event, *requests = map(json.loads, getattr(run, stream).splitlines())
    assert (event["level"], event["event"], event["model"]) == ("info", "loaded", "100%s")
    assert [line["request_id"] for line in requests] == list(map(str, range(30)))
