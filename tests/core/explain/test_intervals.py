"""Intervals cover outcomes, for known values and for those that a fallback scores."""

import numpy as np
import polars as pl
import pytest

import fm_core

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
TRUTH = np.random.default_rng(7)
USERS, ITEMS = TRUTH.normal(size=(6000, 3)), TRUTH.normal(size=(1000, 3))


def ratings(users, items, seed):
    random = np.random.default_rng(seed)
    user, item = USERS[users], ITEMS[items]
    price = random.normal(size=len(users))
    y = user[:, 0] + 0.5 * item[:, 0] + 0.5 * (user[:, 1:] * item[:, 1:]).sum(axis=1) + 0.6 * price
    y += random.normal(0, 0.3, len(y))
    return pl.DataFrame({"user": users, "item": items, "price": price, "y": 100 * y})


def among(users, items, count, seed):
    random = np.random.default_rng(seed)
    return ratings(random.choice(users, count), random.choice(items, count), seed)


def coverage(model, rows):
    (low, high), y = model.interval(rows, 0.9).T, rows["y"].to_numpy()
    return np.mean((low <= y) & (y <= high))


KNOWN_USERS, KNOWN_ITEMS = np.arange(200), np.arange(60)
NEW_USERS, NEW_ITEMS = np.arange(3000, 6000), np.arange(60, 1000)


@pytest.fixture(scope="module")
def model():
    return fm_core.train(among(KNOWN_USERS, KNOWN_ITEMS, 8000, 0), target="y", epochs=200)


@pytest.mark.parametrize("users", [KNOWN_USERS, NEW_USERS])
@pytest.mark.parametrize("items", [KNOWN_ITEMS, NEW_ITEMS])
def test_intervals_cover_known_and_new_ids(model, users, items):
    assert 0.86 < coverage(model, among(users, items, 1500, 1)) < 0.94


@pytest.mark.parametrize("field", ["user", "price"])
def test_intervals_cover_rows_that_lack_a_field(model, field):
    rows = among(KNOWN_USERS, KNOWN_ITEMS, 1500, 1)
    assert 0.86 < coverage(model, rows.with_columns(pl.lit(None).alias(field))) < 0.94
    assert 0.86 < coverage(model, rows.drop(field)) < 0.94


def test_users_seen_once_widen_only_the_intervals_of_new_users():
    once = ratings(np.arange(200, 3000), np.arange(2800) % 60, 2)
    rows = pl.concat([among(KNOWN_USERS, KNOWN_ITEMS, 8000, 0), once])
    model = fm_core.train(rows, target="y", epochs=200)
    for users in (KNOWN_USERS, NEW_USERS):
        assert 0.86 < coverage(model, among(users, KNOWN_ITEMS, 1500, 1)) < 0.94


def test_an_interval_does_not_depend_on_the_other_rows(model):
    rows = among(np.arange(400), KNOWN_ITEMS, 600, 1)
    alone = np.vstack([model.interval(row) for row in rows[::50].to_dicts()])
    np.testing.assert_allclose(model.interval(rows)[::50], alone, rtol=1e-6)


def test_a_classifier_spans_the_rates_of_known_users_for_a_new_one():
    random = np.random.default_rng(0)
    chances, user = 1 / (1 + np.exp(2 - USERS[:, 0])), random.integers(200, size=10_000)
    rows = pl.DataFrame({"user": user, "y": random.random(10_000) < chances[user]})
    [[low, high]] = fm_core.train(rows, target="y", epochs=120).interval({"user": "new"}, 0.9)
    assert 0.84 < np.mean((low <= chances) & (chances <= high)) < 0.95
