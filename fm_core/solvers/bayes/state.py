"""What ALS and Gibbs sampling sweep over: the weights, and each row's residual and factor sums."""

from dataclasses import dataclass

import numpy as np

from fm_core.data.csr import CSRBatch, indptr_of
from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import f32
from fm_core.jit.simd import aligned_zeros
from fm_core.losses.base import WorkingRows
from fm_core.solvers.bayes import sweep
from fm_core.solvers.bayes.sweep import BLOCK, PRECISION, RESIDUAL, Block, RowState
from fm_core.solvers.feature_space import FeatureSpace


@dataclass(frozen=True)
class DesignMatrix:
    """Rows beside their transpose. Row j of `columns` lists the rows that hold feature j."""

    data: Dataset
    columns: CSRBatch

    @classmethod
    def of(cls, data: Dataset, expanded: CSRBatch, n_weights: int) -> "DesignMatrix":
        """`expanded` is the data's rows with their feature crosses."""
        indptr = indptr_of(np.bincount(expanded.indices, minlength=n_weights))
        indices, values = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32)
        sweep.transpose(expanded, indptr[:-1].copy(), indices, values)
        return cls(data, CSRBatch(indptr, indices, None if data.rows.values is None else values))

    @classmethod
    def sorted(cls, space: FeatureSpace, data: Dataset) -> "DesignMatrix":
        """With the rows in order of their first feature, so that a sweep reads more in order."""
        firsts = np.append(data.rows.indices, np.uint32(0))[data.rows.indptr[:-1]]
        data = data.take(np.argsort(firsts, kind="stable"))
        return cls.of(data, space.with_crosses(data.rows), space.n_weights)


def new_block(values: np.ndarray, means: np.ndarray, precisions: np.ndarray) -> Block:
    """A block over these values and this prior, with no noise."""
    return Block(values, np.zeros_like(values), means, precisions, np.zeros_like(values))


def in_blocks(table: np.ndarray) -> np.ndarray:
    """A table (features, rank) as (blocks, features, BLOCK), padded with zeros."""
    n_features, rank = table.shape
    blocks = aligned_zeros(-(-rank // BLOCK), n_features, BLOCK)
    for index, block in enumerate(blocks):
        part = table[:, index * BLOCK : (index + 1) * BLOCK]
        block[:, : part.shape[1]] = part
    return blocks


def initial_factors(features: int, rank: int, scale: float, rng: np.random.Generator) -> np.ndarray:
    """Normal factors with the standard deviation `scale`, in blocks."""
    return in_blocks(rng.standard_normal((features, rank), np.float32) * scale)


class SweepState:
    """Weights on one design matrix. The `move` methods change them and keep the residuals true.

    Each move goes to a weight's conditional mean, plus `noise` standard deviations. With standard
    normal noise that is a Gibbs draw, and with none it is a step of ALS.
    """

    def __init__(
        self, design: DesignMatrix, bias: float, weights: Block, blocks: list[Block], rank: int
    ) -> None:
        self.design, self.rank = design, rank
        self.bias, self.weights, self.blocks = bias, weights, blocks
        n_rows = len(design.data)
        self.errors = aligned_zeros(n_rows, 2)
        self.errors[:, PRECISION] = design.data.weights
        self._targets = design.data.targets
        self._sums = aligned_zeros(len(blocks), n_rows, BLOCK)
        self._gram = aligned_zeros(BLOCK + 1, BLOCK)
        self.refresh()

    def on(self, design: DesignMatrix) -> "SweepState":
        """The same weights on other rows."""
        return SweepState(design, self.bias, self.weights, self.blocks, self.rank)

    def refresh(self) -> None:
        """Compute the residuals and sums from scratch, which also clears their rounding errors."""
        scores = np.full(len(self.errors), self.bias, np.float32)
        sweep.add_weight_scores(self.design.columns, self.weights.values, scores)
        for block, sums in zip(self.blocks, self._sums, strict=True):
            sweep.add_block_scores(self.design.data.rows, block.values, sums, scores)
        self.errors[:, RESIDUAL] = self._targets - scores

    def scores(self) -> np.ndarray:
        """The rows' scores. Their rounding depends on the targets, so never validate with them."""
        return self._targets - self.errors[:, RESIDUAL]

    def factors(self, part: str = "values") -> np.ndarray:
        """One table of all the blocks, as (features, rank)."""
        blocks = [getattr(block, part) for block in self.blocks]
        empty = np.empty((len(self.weights.values), 0), np.float32)
        return np.hstack(blocks or [empty])[:, : self.rank]

    def use(self, working: WorkingRows | None) -> bool:
        """Sweep over a loss's working rows from now on, and return whether it gave any."""
        if working:
            self._targets, self.errors[:, RESIDUAL], self.errors[:, PRECISION] = working
        return working is not None

    def move_bias(self, noise: float) -> None:
        residuals, precisions = self.errors.T
        precision = precisions.sum()
        change = (residuals * precisions).sum() / precision + noise / np.sqrt(precision)
        self.bias += float(change)
        residuals -= change

    def move_weights(self, groups: np.ndarray, noise: np.ndarray, relaxation: float = 0) -> None:
        """`groups` gives each weight's row in the prior, and `relaxation` the over-relaxation."""
        block = self.weights._replace(noise=noise)
        sweep.sweep_weights(self.design.columns, groups, block, self.errors, f32(relaxation))

    def move_factors(
        self, groups: np.ndarray, index: int, noise: np.ndarray, relaxation: float = 0
    ) -> None:
        """The same for the block of factors number `index`."""
        block = self.blocks[index]._replace(noise=noise)
        used = min(BLOCK, self.rank - index * BLOCK)
        rows = RowState(self.design.columns, self.errors, self._sums[index])
        sweep.sweep_factors(rows, groups, block, used, f32(relaxation), self._gram)
