"""The rules that say which of a chunk's rows validate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from fm_core.training.encode import EncodedChunk
from fm_core.training.splits.columns import GroupStarts


@dataclass(frozen=True)
class Split(ABC):
    """A way to set validation rows aside.

    Attributes:
        kind: The report's name for it: random, time, group, validation_data or none.
        column: The column that it goes by, if any.
        reason: One sentence for the report, on what was done and why.
    """

    kind: str
    column: str | None
    reason: str

    @abstractmethod
    def validates(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        """A mask of the validation rows. `uniforms` holds a random draw for each row."""

    def order(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        """A number for each row. Rows with near numbers may err alike, and others do not."""
        return uniforms

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "column": self.column, "reason": self.reason}


@dataclass(frozen=True)
class RandomSplit(Split):
    """Takes a share of the rows. With a champion, each of their standings has its own share."""

    shares: np.ndarray

    def validates(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        return uniforms < self.shares[chunk.theirs.standings if chunk.theirs else 0]


@dataclass(frozen=True)
class TimeSplit(Split):
    """Takes the rows after the moment `cut`, and the share `tied` of those at it."""

    cut: float
    tied: float

    def validates(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        moments = self.order(chunk, uniforms)
        return (moments > self.cut) | ((moments == self.cut) & (uniforms < self.tied))

    def order(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        return chunk.orders[self.column or ""]


@dataclass(frozen=True)
class LatestGroupsSplit(TimeSplit):
    """Goes by the moment at which each row's group began, so that groups stay whole."""

    group: str
    starts: GroupStarts

    def validates(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        draws = chunk.orders[self.group]
        return super().validates(chunk, np.where(np.isnan(draws), uniforms, draws))

    def order(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        return self.starts.of_rows(super().order(chunk, uniforms), chunk.orders[self.group])


@dataclass(frozen=True)
class GroupSplit(Split):
    """Takes the groups whose draws are at least `cut`. A row in no group is one of its own."""

    cut: float

    def validates(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        return self.order(chunk, uniforms) >= self.cut

    def order(self, chunk: EncodedChunk, uniforms: np.ndarray) -> np.ndarray:
        draws = chunk.orders[self.column or ""]
        return np.where(np.isnan(draws), uniforms, draws)
