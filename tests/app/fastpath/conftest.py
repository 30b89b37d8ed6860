import pytest

from app.fastpath import predictor
from fm_core.encoding.rows import json_texts


@pytest.fixture
def no_deadlines(monkeypatch):
    """Stops the fast path's clocks, so that what it declines does not depend on the machine."""
    for module in (predictor, json_texts):
        monkeypatch.setattr(module, "thread_time", lambda: 0.0)
