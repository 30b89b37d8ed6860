"""The model that the peer servers wrap: vocabularies in dicts, and an FM in NumPy."""

import json
from itertools import count
from pathlib import Path

import numpy as np


class NumpyFM:
    def __init__(self, folder: Path) -> None:
        self.vocabularies = json.loads((folder / "vocabularies.json").read_bytes())
        self.table = np.load(folder / "table.npy")

    @staticmethod
    def save(folder: Path, values: dict[str, list[str]], rank: int) -> None:
        """Store a model. Its weights are random, since scoring costs the same whatever they are."""
        numbers = count()
        vocabularies = {name: {v: next(numbers) for v in known} for name, known in values.items()}
        (folder / "vocabularies.json").write_text(json.dumps(vocabularies))
        table = np.random.default_rng(0).normal(0, 0.05, (next(numbers), rank + 1))
        np.save(folder / "table.npy", table.astype(np.float32))

    def predict(self, rows: list[dict[str, str]]) -> list[float]:
        """Raises KeyError for an absent field or an unseen value."""
        fields = self.vocabularies.items()
        ids = [known[row[name]] for row in rows for name, known in fields]
        # The first column holds w - |v|²/2, so that one sum gives the whole score.
        sums = self.table.take(ids, axis=0).reshape(len(rows), len(fields), -1).sum(axis=1)
        scores = sums[:, 0] + 0.5 * np.square(sums[:, 1:]).sum(axis=1)
        return (1 / (1 + np.exp(-scores))).tolist()
