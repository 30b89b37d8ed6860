"""Train, predict and serve with the installed wheel, and call it with kserve's own client.

`make test-kserve` runs this in an environment that holds only the wheel and the newest kserve.
"""

import asyncio
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

import app

FM = Path(sys.executable).with_name("fm")
DATA = Path(app.__file__).with_name("demo") / "flights.csv"


def first_row(path):
    with Path(path).open() as file:
        return next(csv.DictReader(file))


def wait_for_url(server, log):
    """Return the address in the welcome message, which the server prints once it listens."""
    deadline = time.monotonic() + 300
    while not (url := re.search(r"curl (http://127\.0\.0\.1:\d+)/predict", log.read_text())):
        assert server.poll() is None and time.monotonic() < deadline, log.read_text()
        assert "Traceback" not in log.read_text(), log.read_text()
        time.sleep(0.2)
    return url[1]


async def infer_with_kserve(url, row):
    tensors = [InferInput(name, [1], "BYTES") for name in row]
    for tensor, cell in zip(tensors, row.values(), strict=True):
        tensor.set_data_from_numpy(np.array([cell], object))
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    response = await client.infer(url, InferRequest("default", tensors), model_name="default")
    return response.outputs[0].as_numpy().item()


def main():
    assert DATA.is_relative_to(sys.prefix), "The source tree was imported in place of the wheel."
    subprocess.run([FM, "train", DATA, "--target", "late"], check=True)
    subprocess.run([FM, "predict", DATA, "-o", "predictions.csv"], check=True)
    expected = float(first_row("predictions.csv")["prediction"])
    row = {name: cell for name, cell in first_row(DATA).items() if name != "late"}

    log = Path("server.log")
    with log.open("w") as output:
        server = subprocess.Popen([FM, "serve", "--demo"], stdout=output, stderr=output)
    try:
        url = wait_for_url(server, log)
        answer = httpx.post(f"{url}/predict", json={"features": row}, timeout=60).json()
        served = [answer["prediction"], asyncio.run(infer_with_kserve(url, row))]
    finally:
        server.terminate()
        server.wait()
    np.testing.assert_allclose(served, expected, atol=1e-6)
    # Either message means that an extension of Numba or uvicorn no longer fits that library.
    assert not re.search("self-test|fast_path_disabled", log.read_text()), log.read_text()
    print(f"Trained, predicted and served beside kserve {version('kserve')}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in [name for name in os.environ if name.startswith("FM_")]:
            del os.environ[name]
        os.environ.update(FM_HOST="127.0.0.1", FM_PORT="0")
        main()
