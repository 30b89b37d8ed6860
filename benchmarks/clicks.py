"""A synthetic click log shaped like Criteo's, written block by block in bounded memory.

It has 39 categorical fields with Zipf-distributed values, and labels from a planted rank-4 FM. The
CSV holds raw text values; its libsvm and libffm twins hold the same rows, encoded for the peers.

python -m benchmarks.clicks FOLDER --rows 20000000 --formats csv
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from fm_core.storage.atomic import atomic_write

# Thirteen binned counters, then 26 ids from a flag to a cookie. 2M rows show 1.1M of these values.
FIELD_SIZES = (
    40, 110, 130, 45, 190, 160, 75, 55, 100, 12, 28, 44, 64,
    1500, 580, 340_000, 160_000, 310, 22, 12_500, 640, 3, 95_000, 5500, 290_000, 3100,
    26, 14_000, 230_000, 11, 5400, 2100, 4, 250_000, 17, 16, 110_000, 100, 75_000,
)  # fmt: skip
FIELDS = [f"C{number}" for number in range(1, len(FIELD_SIZES) + 1)]
FORMATS = ("csv", "libsvm", "libffm")
TARGET = "label"
BLOCK_ROWS = 250_000
ZIPF_EXPONENT = 1.05
BIAS = -1.4


class ClickLog:
    """`rows` training rows, and a tenth as many each for validation and test."""

    def __init__(self, rows: int, seed: int = 0) -> None:
        self.seed = seed
        self.sizes = {"train": rows, "validation": rows // 10, "test": rows // 10}
        random = np.random.default_rng(seed)
        self.shares = [_zipf(size, random) for size in FIELD_SIZES]
        self.offsets = np.cumsum([0, *FIELD_SIZES], dtype=np.uint32)
        values = sum(FIELD_SIZES)
        self.weights = random.normal(0, 0.15, values).astype(np.float32)
        self.factors = random.normal(0, 0.14, (values, 4)).astype(np.float32)
        self.centre = self._scores(self._draw(50_000, random)).mean()

    def write(self, folder: Path, part: str, layout: str) -> Path:
        """Write one part in one format, unless an earlier run did."""
        path = folder / f"{part}.{layout}"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            cells = self._cells(layout)
            with atomic_write(path) as file:
                for number, (columns, labels) in enumerate(self._blocks(part)):
                    block = {
                        name: cells.gather(ids) for name, ids in zip(FIELDS, columns, strict=True)
                    }
                    pl.DataFrame({TARGET: labels, **block}).write_csv(
                        file,
                        separator="," if layout == "csv" else " ",
                        include_header=layout == "csv" and number == 0,
                    )
        return path

    def _cells(self, layout: str) -> pl.Series:
        """The text of every value."""
        if layout == "csv":
            scrambled = np.arange(self.offsets[-1], dtype=np.uint32) * np.uint32(0x9E3779B1)
            return pl.Series(scrambled.view("V4").tolist(), dtype=pl.Binary).bin.encode("hex")
        # Only values that occur get a number, so that no peer pays for gaps.
        occurs = np.zeros(self.offsets[-1], bool)
        for part in self.sizes:
            for rows, random in self._plan(part):
                occurs |= np.concatenate(self._counts(rows, random)) > 0
        numbers = pl.DataFrame(
            {"field": np.repeat(range(len(FIELDS)), FIELD_SIZES), "index": occurs.cumsum() - 1}
        )
        sparse = pl.format("{}:1", "index")
        cell = sparse if layout == "libsvm" else pl.format("{}:{}", "field", sparse)
        return numbers.select(cell).to_series()

    def _plan(self, part: str) -> Iterator[tuple[int, np.random.Generator]]:
        """Each block's size and its own generator, so that a block can be drawn again."""
        size, number = self.sizes[part], list(self.sizes).index(part)
        for start in range(0, size, BLOCK_ROWS):
            yield (
                min(BLOCK_ROWS, size - start),
                np.random.default_rng([self.seed, 1, number, start]),
            )

    def _blocks(self, part: str) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        for rows, random in self._plan(part):
            columns = self._draw(rows, random)
            scores = self._scores(columns) - self.centre + BIAS
            yield columns, (random.logistic(size=rows) < scores).astype(np.int8)

    def _counts(self, rows: int, random: np.random.Generator) -> list[np.ndarray]:
        return [random.multinomial(rows, shares) for shares in self.shares]

    def _draw(self, rows: int, random: np.random.Generator) -> list[np.ndarray]:
        """Each field's values: how often each occurs is drawn first, then their order."""
        return [
            random.permutation(np.repeat(np.arange(len(counts), dtype=np.uint32), counts)) + offset
            for counts, offset in zip(self._counts(rows, random), self.offsets, strict=False)
        ]

    def _scores(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        linear = sum(self.weights[ids] for ids in columns)
        sums, pairs = np.zeros((2, len(columns[0]), 4), np.float32)
        for ids in columns:
            factors = self.factors.take(ids, axis=0)
            pairs += sums * factors
            sums += factors
        return linear + pairs.sum(axis=1)


def _zipf(size: int, random: np.random.Generator) -> np.ndarray:
    mass = random.permutation(np.arange(1.0, size + 1) ** -ZIPF_EXPONENT)
    return mass / mass.sum()


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the synthetic click log.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    log = ClickLog(arguments.rows, arguments.seed)
    for part in log.sizes:
        for layout in arguments.formats:
            print(log.write(arguments.folder, part, layout))


if __name__ == "__main__":
    main()
