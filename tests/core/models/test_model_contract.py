"""What every ModelSpec must do. tests/core/solvers/test_kernels.py holds each to its equation."""

from typing import get_args

import numpy as np
import pytest
from random_models import random_model

import fm_core
from fm_core.errors import ArtifactError
from fm_core.models import ModelSpec
from fm_core.models.parameters import SCORE
from fm_core.options import ModelKind
from fm_core.solver_names import Solver
from fm_core.storage import artifact

ROWS = [{"a": f"a{at % 3}", "b": f"b{at % 4}", "c": f"c{at % 5}", "y": at} for at in range(120)]


@pytest.fixture(params=ModelSpec.by_name.values(), ids=ModelSpec.by_name)
def model(request):
    spec = request.param
    return random_model(ROWS, spec.name, 5 * spec.has_factors, 1, spec.crosses_features, target="y")


def test_the_options_name_every_model():
    assert set(get_args(ModelKind)) == set(ModelSpec.by_name)


def test_tables_are_whole_cache_lines_and_costs_grow(model):
    spec = model.parameters.spec
    assert spec.width % 16 == 0 and spec.factor_mask().shape == (spec.width,)
    assert spec.factor_mask().any() == spec.has_factors
    assert set(spec.solvers) <= set(get_args(Solver)) and "adagrad" in spec.solvers
    assert 0 < spec.cache_lines(5) <= spec.learning_cost(5) < spec.learning_cost(50)


def test_a_context_scores_as_if_each_row_held_it(model):
    encode, score = model.encoder.encode_rows, model.parameters.score
    context, items = encode(ROWS[:1], ["a"])[0], encode(ROWS[:20], ["b", "c"])[0]
    joined = encode([row | {"a": ROWS[0]["a"]} for row in ROWS[:20]])[0]
    assert score(items, context=context)[SCORE] == pytest.approx(score(joined)[SCORE], abs=1e-5)


def test_pair_terms_are_what_the_kernel_scores(model):
    for row, prediction in zip(model.explain(ROWS[:20]), model.predict(ROWS[:20]), strict=True):
        assert row["score"] == pytest.approx(prediction, abs=1e-3)
        assert bool(row["pairs"]) == (model.parameters.spec.name != "linear")


def test_it_is_stored_by_name_and_an_unknown_name_is_refused(model, tmp_path):
    model.save(path := tmp_path / "model.fm")
    loaded = fm_core.load(path)
    assert loaded.parameters.spec == model.parameters.spec
    assert np.array_equal(loaded.predict(ROWS), model.predict(ROWS))
    manifest, arrays = artifact.read(path)
    manifest["parameters"]["kind"] = "deep"
    artifact.write(path, manifest, arrays)
    with pytest.raises(ArtifactError, match="kind is unknown"):
        fm_core.load(path)
