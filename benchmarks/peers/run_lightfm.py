"""Tune and time LightFM on pairs of a user and an item, or time its ranking. Prints JSON."""

import json
import sys
import time
from itertools import product
from typing import Any

import numpy as np
from lightfm import LightFM
from scipy import sparse
from timing import seconds_each

TOP = 10
GRID = {
    "no_components": (16, 32, 64, 128),
    "alpha": (1e-4, 5e-4, 1e-3, 2e-3),
    "max_sampled": (10, 30),
}
EPOCHS_AT_A_TIME, MOST_EPOCHS = 5, 60


def warp(alpha: float, seed: int = 0, **settings: Any) -> LightFM:
    return LightFM(loss="warp", user_alpha=alpha, item_alpha=alpha, random_state=seed, **settings)


def matrix(pairs: np.ndarray, shape: np.ndarray) -> sparse.coo_matrix:
    return sparse.coo_matrix((np.ones(len(pairs), np.float32), tuple(pairs.T.copy())), tuple(shape))


def leaders(model: LightFM, seen: np.ndarray) -> np.ndarray:
    """Each user's best items among those that are new to the user."""
    scores = model.user_embeddings @ model.item_embeddings.T + model.item_biases
    scores[tuple(seen.T)] = -np.inf
    return np.argpartition(-scores, TOP)[:, :TOP]


def tune(train: str) -> dict[str, Any]:
    """The settings and epochs with the best precision on a fifth of the training pairs."""
    pairs = np.random.default_rng(0).permutation(np.load(train))
    held_out, rest = np.split(pairs, [len(pairs) // 5])
    shape = pairs.max(axis=0) + 1
    wanted, trials = matrix(held_out, shape).toarray(), []
    for values in product(*GRID.values()):
        settings = dict(zip(GRID, values, strict=True))
        model, curve = warp(**settings), []
        for epochs in range(EPOCHS_AT_A_TIME, MOST_EPOCHS + 1, EPOCHS_AT_A_TIME):
            model.fit_partial(matrix(rest, shape), epochs=EPOCHS_AT_A_TIME)
            hits = np.take_along_axis(wanted, leaders(model, rest), axis=1)
            curve.append(hits[wanted.any(axis=1)].mean())
            trials.append((curve[-1], settings | {"epochs": epochs}))
            if len(curve) - np.argmax(curve) > 2:
                break
    return max(trials, key=lambda trial: trial[0])[1]


def fit(train: str, epochs: int, threads: int, **settings: Any) -> dict[str, Any]:
    pairs, model = np.load(train), warp(**settings)
    interactions, start = matrix(pairs, pairs.max(axis=0) + 1), time.perf_counter()
    model.fit(interactions, epochs=epochs, num_threads=threads)
    return {"seconds": time.perf_counter() - start, "leaders": leaders(model, pairs).tolist()}


def rank(users: int, items: int, rank: int) -> float:
    """The seconds that `predict` and a top-k selection take for one user."""
    everything = np.arange(items, dtype=np.int32)
    pairs = np.column_stack([everything % users, everything])
    model = warp(0, no_components=rank).fit(matrix(pairs, np.array([users, items])))
    # LightFM would build these identity matrices on every call.
    features = {
        "user_features": sparse.identity(users, np.float32, "csr"),
        "item_features": sparse.identity(items, np.float32, "csr"),
    }

    def best(user: int) -> np.ndarray:
        scores = model.predict(user, everything, **features)
        top = np.argpartition(scores, -TOP)[-TOP:]
        return top[np.argsort(-scores[top])]

    return seconds_each(best, range(users))


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    print(json.dumps({"tune": tune, "fit": fit, "rank": rank}[given.pop("job")](**given)))
