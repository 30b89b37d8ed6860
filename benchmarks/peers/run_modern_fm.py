"""Print modern-fm's seconds to score one raw row, and a raw frame, for each of its dtypes."""

import json
import sys

import numpy as np
import polars as pl
from modern_fm import FMClassifier
from scipy import sparse
from timing import seconds_each


class Encoder:
    """Dicts for a row and Polars enums for a frame, since its own encoder takes only integers."""

    def __init__(self, table: pl.DataFrame) -> None:
        values = {column.name: column.unique() for column in table}
        self.offsets = np.cumsum([0, *map(len, values.values())], dtype=np.int32)
        self.enums = {name: pl.Enum(known) for name, known in values.items()}
        self.codes = {name: {v: i for i, v in enumerate(known)} for name, known in values.items()}

    def row(self, row: dict[str, str]) -> sparse.csr_matrix:
        return self._matrix(np.array([[self.codes[name][value] for name, value in row.items()]]))

    def frame(self, frame: pl.DataFrame) -> sparse.csr_matrix:
        codes = frame.cast(self.enums).select(pl.all().to_physical().cast(pl.Int32))
        return self._matrix(codes.to_numpy(order="c"))

    def _matrix(self, codes: np.ndarray) -> sparse.csr_matrix:
        starts = np.arange(0, codes.size + 1, codes.shape[1])
        arrays = np.ones(codes.size), (codes + self.offsets[:-1]).ravel(), starts
        return sparse.csr_matrix(arrays, shape=(len(codes), self.offsets[-1]))


def measure(encoder: Encoder, frame: pl.DataFrame, labels: pl.Series, dtype: str) -> dict:
    # A short fit is enough, because scoring costs the same whatever the weights are.
    model = FMClassifier(n_factors=16, max_iter=1, dtype=dtype)
    model.fit(encoder.frame(frame.head(1000)), labels.head(1000).to_numpy())
    rows = frame.head(2000).to_dicts()
    return {
        "one": seconds_each(lambda row: model.predict_proba(encoder.row(row)), rows),
        "many": seconds_each(lambda many: model.predict_proba(encoder.frame(many)), [frame]),
    }


def main(train: str, rows: int) -> None:
    table = pl.read_csv(train, infer_schema=False)
    labels = table.drop_in_place("label").cast(pl.Int8).head(rows)
    encoder, frame = Encoder(table), table.head(rows)
    print(json.dumps({d: measure(encoder, frame, labels, d) for d in ("float64", "float32")}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
