"""Rows whose label follows from a text, or from a vector."""

import numpy as np


def reviews(n_rows, seed=0, spaced=True):
    """A verdict among random words. "not" reverses it, so single words do not tell the label."""
    random, rows = np.random.default_rng(seed), []
    negation, *verdicts = ("not", "bad", "good") if spaced else "不坏好"
    for _ in range(n_rows):
        words = [f"w{n}" if spaced else chr(0x5000 + n) for n in random.zipf(1.3, 8) % 3000]
        is_good, is_negated = random.random(2) < (0.5, 0.3)
        words[4:4] = [negation] * int(is_negated) + [verdicts[int(is_good)]]
        rows.append({"review": (" " * spaced).join(words), "y": int(is_good != is_negated)})
    return rows


def embeddings(n_rows, length, seed=0):
    """Normal vectors, and labels that follow their sum."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, length))
    return x, (2.5 * x.sum(axis=1) / length**0.5 > random.logistic(size=n_rows)).astype(int)
