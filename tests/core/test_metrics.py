import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as theirs

from fm_core.losses import Logistic, Squared


@given(st.integers(0, 999))
def test_weighted_metrics_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    predictions, weights = random.uniform(0.1, 0.9, 50).round(1), random.uniform(0.1, 5, 50)
    targets = np.arange(50) % 2
    ours = Logistic().evaluate(predictions, targets, weights) | Squared().evaluate(
        predictions, targets, weights
    )
    for name, function in {
        "log_loss": theirs.log_loss,
        "auc": theirs.roc_auc_score,
        "rmse": theirs.root_mean_squared_error,
        "mae": theirs.mean_absolute_error,
        "r2": theirs.r2_score,
    }.items():
        assert ours[name] == pytest.approx(function(targets, predictions, sample_weight=weights))


def test_measures_without_a_meaning_are_none():
    found = Logistic().evaluate(np.array([0.2, 0.4]), np.zeros(2), np.ones(2))
    assert found["auc"] is None and found["calibration"] is None
