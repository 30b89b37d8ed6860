"""The user's own validation rows and the split's report, over HTTP and on the command line."""

import json
import subprocess
import sys

import pytest
from service_kit import QUICK, as_csv, ended, refused, shop_rows, trained

ROWS, LATER = shop_rows(), shop_rows(150, seed=1)


def with_validation(**options):
    files = [("file", ("rows.csv", as_csv(ROWS))), ("validation", ("later.csv", as_csv(LATER)))]
    return {"files": files, "data": {"options": json.dumps(QUICK | options)}}


def test_an_uploaded_part_and_a_path_validate_alike(connect, registry, tmp_path):
    (tmp_path / "later.csv").write_bytes(as_csv(LATER))
    client = connect(data_dir=tmp_path)
    uploaded = ended(client, client.post("/train", **with_validation()).json()["job_id"])
    by_path = trained(client, rows=ROWS, validation_data="later.csv", **QUICK)
    assert uploaded["split"]["kind"] == "validation_data" and uploaded["rows"] == len(ROWS)
    assert uploaded["metrics"] == pytest.approx(registry.load(None, 1).evaluate(LATER))
    assert by_path["metrics"] == pytest.approx(uploaded["metrics"])
    assert 0 < uploaded["standard_errors"]["log_loss"] < 0.1


def test_bad_validation_data_is_refused_at_once(connect, tmp_path):
    client = connect(data_dir=tmp_path / "data")
    (tmp_path / "secret.csv").write_bytes(as_csv(LATER))
    for path, status in (
        ("../secret.csv", 403),
        (str(tmp_path / "secret.csv"), 403),
        ("no.csv", 422),
    ):
        refused(
            client.post("/train", json={"rows": ROWS, "validation_data": path, **QUICK}), status
        )
    refused(client.post("/train", **with_validation(split="random")), 422)
    refused(client.post("/train", **with_validation(validation_data="later.csv")), 422)
    assert client.get("/jobs").json() == {"jobs": []}


def test_the_command_prints_the_split_and_the_uncertainty(tmp_path):
    (tmp_path / "rows.csv").write_bytes(as_csv(ROWS))
    (tmp_path / "later.csv").write_bytes(as_csv(LATER))
    flags = [f"--{name}={value}" for name, value in QUICK.items()]
    command = [sys.executable, "-m", "app.cli", "train", tmp_path / "rows.csv", *flags]
    command += ["--validation-data", tmp_path / "later.csv", "--no-keep-rows"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "standard error" in printed and "The rows of validation_data validate" in printed
