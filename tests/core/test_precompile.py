"""After `python -m fm_core.precompile`, which the Docker build runs, nothing is left to compile."""

import json
import os
import subprocess
import sys

import pytest
from locations import ROOT

# Trains on other data than the precompiler does, serves over HTTP, and prints what was compiled.
TRAIN_AND_SERVE = """
import json, sys
from fastapi.testclient import TestClient
from numba.core import event

with event.install_recorder("numba:compile") as recorder:
    import fm_core
    from app.main import app
    from fm_core.storage.registry import Registry

    data = "app/demo/flights.csv"
    for options in json.loads(sys.argv[1]):
        model = fm_core.train(data, target="late", **options)
        row = model.encoder.example()
        model.predict(data)
        model.explain(row)
        Registry().publish(fm_core.update(model, data))
        with TestClient(app) as client:
            for body in ({"features": row}, {"instances": [row, row]}):
                client.post("/predict", json=body).raise_for_status()

print(json.dumps(sorted({e.data["dispatcher"].py_func.__qualname__ for _, e in recorder.buffer})))
"""
FITS = [
    {},
    {"model": "fm", "solver": "adagrad", "epochs": 2},
    {"model": "ffm", "solver": "adagrad", "epochs": 2},
    {"model": "linear", "solver": "ftrl", "epochs": 2},
]


@pytest.mark.slow
def test_after_precompiling_a_new_process_trains_and_serves_without_compiling(tmp_path):
    def run(*arguments, cache):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def compiled_functions(fits, cache):
        return json.loads(run("-c", TRAIN_AND_SERVE, json.dumps(fits), cache=cache))

    # With an empty cache, even importing the package compiles, so the recorder does work.
    assert compiled_functions([], cache="empty") == ["_probe"]
    run("-m", "fm_core.precompile", cache="filled")
    assert compiled_functions(FITS, cache="filled") == []
