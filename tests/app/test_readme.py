"""The manual's examples run, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from locations import ROOT
from service_kit import ended

from app import demo
from fm_core.options import Options
from fm_core.storage.registry import Registry

README = ROOT / "README.md"


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_readme_examples_work(serve, tmp_path):
    demo.ensure_model(Registry())
    server = serve()
    (tmp_path / "app").symlink_to(ROOT / "app")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(*command):
        variables = os.environ | {"PATH": path, "no_proxy": "*"}
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)

    _, *scripts = examples(README, "sh")  # the first is `make`, which is running this
    predicted, queued, _ = (
        run("sh", "-ec", script.replace("localhost:8000", server.url)) for script in scripts
    )
    assert 0.3 < json.loads(predicted)["prediction"] < 0.8
    assert ended(server.client, json.loads(queued)["job_id"])["status"] == "succeeded"
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 5001
    assert "log_loss" in run(sys.executable, "-c", *examples(README, "python"))


def test_links_lead_to_files():
    for page in [README, *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_option_is_documented():
    text = (ROOT / "docs/options.md").read_text()
    assert not [name for name in Options.model_fields if f"`{name}`" not in text]
