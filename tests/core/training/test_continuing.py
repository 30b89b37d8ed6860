"""Updates, and challenges to a serving model."""

import numpy as np
import polars as pl
import pytest
from planted import loss_of, shop

import fm_core
from fm_core.errors import OptionError
from fm_core.options import Options
from fm_core.training import run

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
IS_NEW = pl.col("user") == "u0"


@pytest.mark.parametrize("solver", ["gibbs", "als", "adagrad", "ftrl"])
def test_a_new_user_is_learned_and_the_others_keep_their_state(solver):
    rows, unseen = shop(5000), shop(3000, seed=1)
    base = fm_core.train(rows.filter(~IS_NEW), target="y", solver=solver, epochs=50)
    updated = fm_core.update(base, rows.filter(IS_NEW))
    assert loss_of(updated, unseen.filter(IS_NEW)) < 0.9 * loss_of(base, unseen.filter(IS_NEW))
    assert loss_of(updated, unseen.filter(~IS_NEW)) < 1.15 * loss_of(base, unseen.filter(~IS_NEW))

    old = base.encoder.field("user").vocabulary.features
    before, after = base.parameters, updated.parameters
    assert np.array_equal(after.linear[old], before.linear[old])
    assert np.array_equal(after.factors[old], before.factors[old])
    if "cells" in before.state:
        assert np.array_equal(after.state["cells"][old], before.state["cells"][old])
    else:
        certainties = (side.state["factor_certainty"][:, old] for side in (before, after))
        assert np.array_equal(*certainties)


def test_an_update_cannot_change_the_form_of_the_model():
    base = fm_core.train(shop(200), target="y", solver="als", rank=4)
    with pytest.raises(OptionError, match="keeps the base's rank, which is 4"):
        fm_core.update(base, shop(50), rank=8)


def challenge(rival, rows, **options):
    options = Options(target="y", epochs=40, promote="if_better", **options)
    return run(rows, options, rival=rival).report["challenge"]


def test_a_challenge_is_judged_only_on_rows_new_to_both():
    old, new = shop(1500), shop(1500, seed=1)
    rival = fm_core.train(old, target="y", solver="als", l2=5)
    assert not challenge(rival, old)["rows"]
    worse = challenge(rival, pl.concat([old, new]), model="linear")
    assert not worse["better"] and 200 < worse["rows"] < 400
    weak = fm_core.train(old, target="y", model="linear", epochs=20)
    assert challenge(weak, new)["better"]
    other = fm_core.train(shop(100, binary=True), target="y", epochs=5)
    assert "something else" in challenge(other, new)["reason"]


def test_the_fingerprint_follows_the_rows_but_not_the_seed():
    def fingerprint(rows, seed=0):
        return fm_core.train(rows, target="y", epochs=2, seed=seed).report["fingerprint"]

    rows = shop(300)
    assert fingerprint(rows) == fingerprint(rows, seed=1)
    changed = (
        rows[1:],
        rows.with_columns(pl.col("user") + "x"),
        rows.with_columns(rows["y"].reverse()),
    )
    assert len({fingerprint(rows), *map(fingerprint, changed)}) == 4
