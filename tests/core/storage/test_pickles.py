"""A pickle holds a model file's bytes, and those of release 0.1.0 are migrated."""

import io
import json
import pickle
import pickletools
import subprocess
import sys

import joblib
import numpy as np
import polars as pl
import pytest
from locations import RELEASED
from planted import shop

import fm_core
from fm_core.sklearn import FMRegressor
from fm_core.storage.artifact import MAGIC

ROWS = shop(200)
X = ROWS.drop("y")


def test_a_pickle_names_only_public_things_and_holds_the_model_file():
    estimator = FMRegressor(solver="als", epochs=3).fit(X, ROWS["y"])
    dump = pickle.dumps(estimator)
    arguments = [argument for _, argument, _ in pickletools.genops(dump)]
    modules = {text for text in arguments if isinstance(text, str) and text.startswith("fm_core")}
    assert modules == {"fm_core", "fm_core.sklearn"}
    [stored] = [raw for raw in arguments if isinstance(raw, bytes) and raw.startswith(MAGIC)]
    assert np.array_equal(fm_core.load(io.BytesIO(stored)).predict(X), estimator.predict(X))
    assert np.array_equal(pickle.loads(dump).predict(X), estimator.predict(X))


@pytest.mark.parametrize("model", ["linear", "poly2", "fm", "ffm", "fwfm"])
def test_a_released_dump_predicts_the_same_updates_and_is_saved_anew(model, tmp_path):
    recorded = json.loads((RELEASED / "dumps" / "expected.json").read_text())
    rows, estimator = pl.DataFrame(recorded["rows"]), joblib.load(RELEASED / "dumps" / model)
    assert estimator.predict(rows) == pytest.approx(recorded[model], abs=1e-5)
    assert np.isfinite(fm_core.update(estimator.model_, ROWS).predict(rows)).all()
    joblib.dump(estimator, tmp_path / "anew")
    assert np.array_equal(joblib.load(tmp_path / "anew").predict(rows), estimator.predict(rows))


def test_a_released_dump_opens_with_no_import_of_ours():
    script = f"import joblib; print(joblib.load({str(RELEASED / 'dumps' / 'poly2')!r}).model_)"
    assert subprocess.check_output([sys.executable, "-c", script]).startswith(b"<poly2 model")
