"""The state that ALS and Gibbs sampling sweep over: weights, and each row's residual and sums."""

from dataclasses import dataclass

import numpy as np

from fm_core.data.csr import CSRBatch, indptr_of
from fm_core.data.dataset import Dataset
from fm_core.jit.compiler import f32
from fm_core.jit.simd import aligned_zeros
from fm_core.losses import sigmoid
from fm_core.solvers.bayes import sweep
from fm_core.solvers.bayes.polya_gamma import draw_polya_gamma
from fm_core.solvers.bayes.sweep import BLOCK, PRECISION, RESIDUAL, Layer
from fm_core.solvers.feature_space import FeatureSpace


@dataclass(frozen=True)
class Design:
    """Rows beside their transpose."""

    data: Dataset
    columns: CSRBatch

    @classmethod
    def of(cls, data: Dataset, expanded: CSRBatch, features: int) -> "Design":
        """`expanded` is the data's rows with their pair features."""
        indptr = indptr_of(np.bincount(expanded.indices, minlength=features))
        ids, values = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32)
        sweep.transpose(expanded, indptr[:-1].copy(), ids, values)
        return cls(data, CSRBatch(indptr, ids, None if data.rows.values is None else values))

    @classmethod
    def for_problem(cls, problem: FeatureSpace, data: Dataset) -> "Design":
        return cls.of(data, problem.with_pairs(data.rows), problem.weight_count)

    @classmethod
    def for_sweeps(cls, problem: FeatureSpace, data: Dataset) -> "Design":
        """In order of each row's first feature, so that more of a sweep reads memory in order."""
        firsts = np.append(data.rows.indices, np.uint32(0))[data.rows.indptr[:-1]]
        return cls.for_problem(problem, data.take(np.argsort(firsts, kind="stable")))


def new_layer(values: np.ndarray, means: np.ndarray, precisions: np.ndarray) -> Layer:
    return Layer(values, np.zeros_like(values), means, precisions, np.zeros_like(values))


def in_blocks(table: np.ndarray) -> np.ndarray:
    """(features, lanes) as (blocks, features, BLOCK), padded with zeros."""
    features, lanes = table.shape
    blocks = aligned_zeros(-(-lanes // BLOCK), features, BLOCK)
    for index, block in enumerate(blocks):
        part = table[:, index * BLOCK : (index + 1) * BLOCK]
        block[:, : part.shape[1]] = part
    return blocks


def first_factors(features: int, rank: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    return in_blocks(rng.standard_normal((features, rank), np.float32) * spread)


class SweepState:
    """Weights on one design. The `move` methods change them, and keep the residuals true."""

    def __init__(
        self, design: Design, binary: bool, bias: float, weights: Layer, blocks: list[Layer],
        rank: int,
    ) -> None:  # fmt: skip
        self.design, self.binary, self.rank = design, binary, rank
        self.bias, self.weights, self.blocks = bias, weights, blocks
        rows = len(design.data)
        self.errors = aligned_zeros(rows, 2)
        self.errors[:, PRECISION] = design.data.weights
        self._working = design.data.targets.copy()
        self._sums = aligned_zeros(len(blocks), rows, BLOCK)
        self._gram = aligned_zeros(BLOCK + 1, BLOCK)
        self.refresh()

    def on(self, design: Design) -> "SweepState":
        """The same weights on other rows."""
        return SweepState(design, self.binary, self.bias, self.weights, self.blocks, self.rank)

    def refresh(self) -> None:
        """Work the residuals and sums out afresh, which also clears their rounding errors."""
        scores = np.full(len(self.errors), self.bias, np.float32)
        sweep.add_weight_scores(self.design.columns, self.weights.values, scores)
        for block, sums in zip(self.blocks, self._sums, strict=True):
            sweep.add_block_scores(self.design.data.rows, block.values, sums, scores)
        self.errors[:, RESIDUAL] = self._working - scores

    def scores(self) -> np.ndarray:
        """Their rounding depends on the targets, so they must not be used to measure a model."""
        return self._working - self.errors[:, RESIDUAL]

    def factors(self, part: str = "values") -> np.ndarray:
        """The blocks' values or certainty, as (features, rank)."""
        blocks = [getattr(block, part) for block in self.blocks]
        empty = np.empty((len(self.weights.values), 0), np.float32)
        return np.hstack(blocks or [empty])[:, : self.rank]

    def draw_working_rows(self, rng: np.random.Generator) -> None:
        """Make each binary row a Gaussian one, by a Polya-Gamma draw of its precision."""
        data, scores = self.design.data, self.scores()
        precisions = draw_polya_gamma(rng, data.weights, scores)
        self._working = (data.targets - f32(0.5)) * data.weights / precisions
        self.errors[:, RESIDUAL], self.errors[:, PRECISION] = self._working - scores, precisions

    def reweight_working_rows(self) -> None:
        """Replace each binary row's loss by a parabola with the same slope, as IRLS does.

        Its curvature is |y - p| / 2, whose expectation is Newton's p (1 - p). Unlike Newton's, a
        step then cannot throw the weight of a rare feature past its best value.
        """
        data, scores = self.design.data, self.scores()
        residuals = 4 * data.targets - 2
        self._working = scores + residuals
        self.errors[:, RESIDUAL] = residuals
        self.errors[:, PRECISION] = data.weights * sigmoid(-scores * residuals / 2) / 2

    def move_bias(self, noise: float) -> None:
        residuals, precisions = self.errors.T
        certainty = precisions.sum()
        change = (residuals * precisions).sum() / certainty + noise / np.sqrt(certainty)
        self.bias += float(change)
        residuals -= change

    def move_weights(self, groups: np.ndarray, noise: np.ndarray, overshoot: float = 0) -> None:
        layer = self.weights._replace(noise=noise)
        sweep.sweep_weights(self.design.columns, groups, layer, self.errors, f32(overshoot))

    def move_factors(
        self, groups: np.ndarray, index: int, noise: np.ndarray, overshoot: float = 0
    ) -> None:
        sweep.sweep_factors(
            self.design.columns, groups, self.blocks[index]._replace(noise=noise),
            min(BLOCK, self.rank - index * BLOCK),
            self.errors, self._sums[index], f32(overshoot), self._gram,
        )  # fmt: skip
