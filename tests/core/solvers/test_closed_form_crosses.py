"""The closed form needs few iterations on crosses, however many rows there are."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder

import fm_core


@pytest.mark.parametrize("n_rows", [1000, 10_000])
def test_sixty_iterations_reach_the_ridge_solution(n_rows):
    random = np.random.default_rng(0)
    ids = random.integers([n_rows // 20, 30, 12, 7, 2], size=(n_rows, 5))
    y = np.sin(ids[:, 0]) * np.cos(ids[:, 1]) + ids[:, 2] + random.normal(size=n_rows)
    rows = pl.DataFrame(np.char.add("v", ids.astype(str))).with_columns(y=y)
    options = {"model": "poly2", "solver": "closed_form", "min_count": 1, "validation": 0}
    model = fm_core.train(rows, target="y", l2=4, epochs=60, **options)

    first, second = np.triu_indices(5, 1)
    x = OneHotEncoder().fit_transform(np.hstack([ids, 1000 * ids[:, first] + ids[:, second]]))
    expected = Ridge(4.0, solver="lsqr", tol=1e-12).fit(x, y).predict(x)
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-4)
