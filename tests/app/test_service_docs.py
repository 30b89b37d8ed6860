"""The manual names real tests, and every setting."""

import re
from pathlib import Path

from app.settings import Settings

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"


def test_each_promise_names_a_test_that_exists():
    sources = "".join(path.read_text() for path in HERE.parent.rglob("*.py"))
    named = set(re.findall(r"`(test_\w+)`", (DOCS / "promises.md").read_text()))
    assert named and named <= set(re.findall(r"def (test_\w+)", sources))


def test_every_setting_is_documented():
    documented = set(re.findall(r"`FM_(\w+)`", (DOCS / "operations.md").read_text()))
    assert documented == {name.upper() for name in Settings.model_fields}
