"""Planted data for the benchmarks of time, updates and the gate."""

import numpy as np
import polars as pl

START = np.datetime64("2024-01-01T00:00:00")
COURSES = ("none", "trend", "weekly", "drift", "shocks")


def log(
    course: str, seed: int, binary: bool, days: int = 120, rows_a_day: int = 200
) -> pl.DataFrame:
    """Users meet items in order of time `at`, and the target's level takes this course."""
    rng, n_rows = np.random.default_rng(seed), days * rows_a_day
    seconds = np.sort(rng.integers(days * 86_400, size=n_rows))
    level = {
        "none": np.zeros(days),
        "trend": np.linspace(-1, 1, days),
        "weekly": rng.normal(0, 0.7, 7)[np.arange(days) % 7],
        "drift": rng.normal(0, 0.1, days).cumsum(),
        "shocks": rng.normal(0, 0.6, days),
    }[course]
    user, item = rng.integers(100, size=n_rows), rng.integers(30, size=n_rows)
    tastes, traits = rng.normal(0, 0.6, (100, 3)), rng.normal(0, 0.6, (30, 3))
    score = (tastes[user, 1:] * traits[item, 1:]).sum(axis=1) + tastes[user, 0] + traits[item, 0]
    score += level[seconds // 86_400]
    y = (score > 1 + rng.logistic(size=n_rows)).astype(int) if binary else rng.normal(score, 1)
    at = (START + seconds).astype("M8[ms]")
    return pl.DataFrame({"at": at, "user_id": user, "item_id": item, "y": y})


def ratings(n_rows: int, seed: int, truth: int = 0) -> pl.DataFrame:
    """Ratings of 300 users for 200 items, from a rank-3 model that `truth` seeds."""
    known, rng = np.random.default_rng([1, truth]), np.random.default_rng(seed)
    tastes, traits = known.normal(0, 0.6, (300, 4)), known.normal(0, 0.6, (200, 4))
    user, item = rng.integers(300, size=n_rows), rng.integers(200, size=n_rows)
    score = (tastes[user, 1:] * traits[item, 1:]).sum(axis=1) + (
        tastes[user, 0] + traits[item, 0]
    ) / 2
    return pl.DataFrame({"user_id": user, "item_id": item, "y": rng.normal(3.5 + score, 0.5)})
