"""The model that the peer servers wrap: vocabularies in dicts, and an FM in NumPy."""

import json
from datetime import datetime
from itertools import accumulate, count
from pathlib import Path
from typing import Any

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
        return _probabilities(self._sums(ids, len(rows)))

    def _sums(self, ids: list[int], n_rows: int) -> np.ndarray:
        return self.table.take(ids, axis=0).reshape(n_rows, -1, self.table.shape[1]).sum(axis=1)


class FallbackFM(NumpyFM):
    """The same for untidy rows, at the least cost. It checks nothing, and reports no unseen value.

    A number or a null is one more category. A date gives its hour of the week, and a list the mean
    of its values. Any unseen value gets the first feature.
    """

    def __init__(self, folder: Path, lists: list[str], dates: list[str]) -> None:
        super().__init__(folder)
        # The vocabularies are stored with JSON texts as keys, so that numbers stay numbers.
        finders = {
            name: {json.loads(text): feature for text, feature in known.items()}.get
            for name, known in self.vocabularies.items()
        }
        self.lists = [(name, finders.pop(name)) for name in lists]
        self.dates = [(name, finders.pop(name)) for name in dates]
        self.singles = list(finders.items())

    def predict(self, rows: list[dict[str, Any]]) -> list[float]:
        ids = [find(row[name], 0) for row in rows for name, find in self.singles]
        sums = self._sums(ids, len(rows))
        for name, find in self.dates:
            moments = map(datetime.fromisoformat, [row[name] for row in rows])
            sums += self.table.take([find(24 * m.weekday() + m.hour, 0) for m in moments], axis=0)
        for name, find in self.lists:
            cells = [row[name] or [None] for row in rows]
            factors = self.table.take([find(value, 0) for cell in cells for value in cell], axis=0)
            lengths = list(map(len, cells))
            starts = [0, *accumulate(lengths[:-1])]
            sums += np.add.reduceat(factors, starts) / np.array(lengths, np.float32)[:, None]
        return _probabilities(sums)


def _probabilities(sums: np.ndarray) -> list[float]:
    # The first column holds w - |v|²/2, so that one sum gives the whole score.
    scores = sums[:, 0] + 0.5 * np.square(sums[:, 1:]).sum(axis=1)
    return (1 / (1 + np.exp(-scores))).tolist()
