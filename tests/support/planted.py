"""Tables whose target comes from a known FM."""

import numpy as np
import polars as pl


def shop(rows, seed=0, binary=False, users=30, items=20):
    """The target is a rank-2 interaction of user and item, a slope in price, and noise."""
    truth, random = np.random.default_rng(7), np.random.default_rng(seed)
    tastes, traits = truth.normal(size=(users, 2)), truth.normal(size=(items, 2))
    user, item = random.integers(users, size=rows), random.integers(items, size=rows)
    price = random.normal(size=rows).round(3)
    score = (tastes[user] * traits[item]).sum(axis=1) - 0.7 * price
    noisy = score + random.normal(0, 0.3, rows)
    target = (2 * score > random.logistic(size=rows)).astype(int) if binary else noisy
    names = {"user": [f"u{at}" for at in user], "item": [f"i{at}" for at in item]}
    return pl.DataFrame({**names, "price": price, "y": target})


def loss_of(model, rows):
    return next(iter(model.evaluate(rows).values()))


def clicks(rows, rate, seed=0):
    """A click log in which about the share `rate` of the rows is positive."""
    truth, random = np.random.default_rng(7), np.random.default_rng(seed)
    sizes, columns, score = {"user": 200, "ad": 30, "site": 5}, {}, 0
    for name, size in sizes.items():
        drawn = random.integers(size, size=rows)
        columns[name] = [f"{name}{at}" for at in drawn]
        score += truth.normal(0, 0.6, size)[drawn]
    ranks = (score + random.logistic(size=rows)).argsort().argsort()
    return pl.DataFrame({**columns, "y": (ranks >= rows * (1 - rate)).astype(int)})
