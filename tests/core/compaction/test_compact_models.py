"""A compact model stands in for the draws: in its predictions, its intervals and its updates."""

import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array

import fm_core
from fm_core.errors import ArtifactError, OptionError
from fm_core.models.parameters import FEATURE_VARIANCES
from fm_core.sklearn import FMRegressor

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
TRUTH = np.random.default_rng(3)
USERS, ITEMS = TRUTH.normal(size=(400, 3)), TRUTH.normal(size=(40, 3))
QUICK = {"target": "y", "epochs": 200, "threads": 2}


def ratings(count, seed, users=range(150), rate=None):
    """A user's group follows from the id. With a `rate`, about that share of y is true."""
    random = np.random.default_rng(seed)
    user, item = random.choice(users, count), random.integers(40, size=count)
    pairs = (USERS[user, 1:] * ITEMS[item, 1:]).sum(axis=1)
    score = 0.6 * USERS[user, 0] + 0.5 * ITEMS[item, 0] + 0.5 * pairs + user % 3 / 2
    y = score + random.normal(0, 0.7, count)
    if rate:
        y = score + random.logistic(size=count)
        y = y > np.quantile(y, 1 - rate)
    return pl.DataFrame({"user": user, "group": user % 3, "item": item, "y": y}).cast(
        dict.fromkeys(["user", "group", "item"], pl.String)
    )


def error(model, rows):
    return next(iter(model.evaluate(rows).values()))


def saved(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


def coverage(model, rows):
    (low, high), y = model.interval(rows, 0.9).T, rows["y"].to_numpy()
    return np.mean((low <= y) & (y <= high))


@pytest.fixture(scope="module", params=[None, 0.4, 0.01], ids=["number", "label", "rare label"])
def pair(request):
    rows = ratings(8000, 0, rate=request.param)
    compact, draws = (fm_core.train(rows, **QUICK, compact=flag) for flag in (True, False))
    return compact, draws, request.param


@pytest.mark.parametrize("users", [range(150), range(150, 400)], ids=["known", "unseen"])
def test_it_predicts_as_the_draws_do(pair, users):
    compact, draws, rate = pair
    rows = ratings(20_000, 1, users, rate)
    assert error(compact, rows) < 1.004 * error(draws, rows)
    assert compact.predict(rows).mean() == pytest.approx(draws.predict(rows).mean(), rel=0.04)


@pytest.mark.parametrize("users", [range(150), range(150, 400)], ids=["known", "unseen"])
def test_its_intervals_are_like_those_of_the_draws(pair, users):
    compact, draws, rate = pair
    rows = ratings(500, 1, users, rate)
    ours, theirs = (model.interval(rows) for model in (compact, draws))
    if rate:
        ours, theirs = (np.log(ends / (1 - ends)) for ends in (ours, theirs))
    tolerance = 0.12 if rate == 0.01 else 0.08  # With 80 positives, the draws are noisy too.
    assert np.abs(ours - theirs).mean() < tolerance * np.diff(theirs).mean()


def test_it_is_one_small_fm_that_survives_a_restart(pair):
    compact, draws, rate = pair
    assert (compact.parameters.draws, draws.parameters.draws > 100) == (1, True)
    assert compact.report["chosen"]["compact_rank"] == len(compact.factors("user")["0"])
    assert len(saved(compact)) < len(saved(draws)) / 5
    loaded, rows = fm_core.load(io.BytesIO(saved(compact))), ratings(50, 1, range(300), rate)
    assert np.array_equal(loaded.interval(rows), compact.interval(rows))
    [explained] = loaded.explain(rows[:1])
    score = np.log(explained["prediction"] / (1 - explained["prediction"])) if rate else None
    assert explained["score"] == pytest.approx(score or explained["prediction"], abs=1e-4)


def test_variances_of_the_wrong_length_are_refused(pair):
    parameters = pair[0].parameters
    state = parameters.state | {FEATURE_VARIANCES: np.ones(3, np.float32)}
    damaged = saved(replace(pair[0], parameters=replace(parameters, state=state)))
    with pytest.raises(ArtifactError, match="feature_variances has the wrong shape"):
        fm_core.load(io.BytesIO(damaged))


def test_the_rank_rises_when_the_interactions_need_it():
    random = np.random.default_rng(0)
    a, b = random.integers(60, size=(2, 30_000))
    y = random.normal(size=(60, 60))[a, b] + random.normal(0, 0.3, len(a))
    rows = pl.DataFrame({"a": a, "b": b, "y": y})
    model = fm_core.train(rows, **QUICK | {"epochs": 40}, categorical=["a", "b"], rank=64)
    assert model.report["chosen"]["compact_rank"] > 32
    assert model.report["metrics"]["rmse"] < 0.4


def test_rows_without_fields_are_distilled_too():
    def matrix(rows):
        columns = rows.select("user", "item").cast(pl.Int64).to_numpy() + np.array([0, 150])
        return csr_array((np.ones(columns.size), columns.ravel(), np.arange(len(rows) + 1) * 2))

    rows, later = ratings(6000, 0), ratings(6000, 1)
    compact, draws = (
        FMRegressor(epochs=200, compact=flag).fit(matrix(rows), rows["y"]) for flag in (True, False)
    )
    assert compact.score(matrix(later), later["y"]) > draws.score(matrix(later), later["y"]) - 0.003


@pytest.mark.parametrize("keep_rows", [True, False])
def test_updates_learn_new_users_and_keep_the_intervals(keep_rows):
    first = ratings(6000, 0)
    batches = [ratings(1000, start, range(start, start + 25)) for start in (150, 175, 200)]
    model = fm_core.train(first, **QUICK, keep_rows=keep_rows)
    for batch in batches:
        model = fm_core.update(fm_core.load(io.BytesIO(saved(model))), batch)
    retrained = fm_core.train(pl.concat([first, *batches]), **QUICK)
    assert model.parameters.is_compact and model.report["chosen"]["rank"] == 16
    for users in (range(150), range(150, 225)):
        rows = ratings(4000, 1, users)
        assert error(model, rows) < 1.02 * error(retrained, rows)
        assert 0.86 < coverage(model, rows) < 0.94


@pytest.mark.parametrize("compact", [True, False])
def test_an_update_keeps_the_form_of_its_base(compact):
    base = fm_core.train(ratings(300, 0), target="y", epochs=10, compact=compact)
    assert fm_core.update(base, ratings(100, 1)).parameters.is_compact == compact
    with pytest.raises(OptionError, match="keeps the base's compact"):
        fm_core.update(base, ratings(100, 1), compact=not compact)


def test_intervals_for_days_ahead_allow_for_shocks():
    random = np.random.default_rng(0)
    day = np.repeat(np.arange(200), 60)
    y = random.normal(size=200)[day] + random.normal(0, 0.5, len(day))
    rows = pl.DataFrame({"date": np.datetime64("2024-01-01") + day, "y": y})
    model = fm_core.train(rows[: 100 * 60], **QUICK, time="date")
    assert 0.8 < coverage(model, rows[100 * 60 :]) < 0.97
