"""Training gives the predictions that were recorded for its seeds."""

import json

import golden
import pytest


@pytest.mark.parametrize("case", golden.CASES)
def test_predictions_are_the_recorded_ones(case):
    recorded = json.loads(golden.RECORDED.read_text())[case]
    # Processors differ in their vector width and in their approximate square roots.
    assert golden.predictions(case) == pytest.approx(recorded, abs=2e-3)
