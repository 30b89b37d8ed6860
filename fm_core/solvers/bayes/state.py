"""What ALS and Gibbs sampling sweep over: the weights, and each row's residual and factor sums."""

import numpy as np

from fm_core.jit.compiler import f32
from fm_core.jit.simd import aligned_zeros
from fm_core.losses.base import WorkingRows
from fm_core.solvers.bayes import relations, sweep
from fm_core.solvers.bayes.design import DesignMatrix as DesignMatrix
from fm_core.solvers.bayes.design import Part
from fm_core.solvers.bayes.sweep import BLOCK, PRECISION, RESIDUAL, Block, RowState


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


def initial_factors(
    features: int, rank: int, scale: float | np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Normal factors in blocks. `scale` is their standard deviation, or a column of each's own."""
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
        most_tuples = max((relation.members.n_rows for relation in design.relations), default=0)
        self._summaries = aligned_zeros(most_tuples, relations.SUMMARY)
        self.refresh()

    def on(self, design: DesignMatrix) -> "SweepState":
        """The same weights on other rows."""
        return SweepState(design, self.bias, self.weights, self.blocks, self.rank)

    def refresh(self) -> None:
        """Compute the residuals and sums from scratch, which also clears their rounding errors."""
        scores = self._part_scores(self.design.rest, self.bias, self._sums)
        for tuples, tuple_of, _ in self.design.relations:
            tuple_sums = aligned_zeros(len(self.blocks), tuples.rows.n_rows, BLOCK)
            scores += self._part_scores(tuples, 0, tuple_sums)[tuple_of]
            for sums, own in zip(self._sums, tuple_sums, strict=True):
                added = own.take(tuple_of, axis=0)
                scores += np.einsum("ij,ij->i", sums, added)
                sums += added
        self.errors[:, RESIDUAL] = self._targets - scores

    def _part_scores(self, part: Part, bias: float, sums: np.ndarray) -> np.ndarray:
        """The scores of a part's rows, as if they had no other features. It fills their `sums`."""
        scores = np.full(part.rows.n_rows, bias, np.float32)
        sweep.add_weight_scores(part.columns, self.weights.values, scores)
        for block, own in zip(self.blocks, sums, strict=True):
            sweep.add_block_scores(part.rows, block.values, own, scores)
        return scores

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

        def move(part: Part, errors: np.ndarray) -> None:
            sweep.sweep_weights(part.columns, part.features, groups, block, errors, f32(relaxation))

        for tuples, tuple_of, members in self.design.relations:
            collapsed = np.empty((members.n_rows, 2), np.float32)
            relations.collapse_errors(members, self.errors, collapsed)
            before = collapsed[:, RESIDUAL].copy()
            move(tuples, collapsed)
            relations.shift_residuals(tuple_of, collapsed[:, RESIDUAL] - before, self.errors)
        move(self.design.rest, self.errors)

    def move_factors(
        self, groups: np.ndarray, index: int, noise: np.ndarray, relaxation: float = 0
    ) -> None:
        """The same for the block of factors number `index`."""
        block = self.blocks[index]._replace(noise=noise)
        used = min(BLOCK, self.rank - index * BLOCK)
        how = groups, block, used, f32(relaxation), self._gram
        rest, errors, sums = self.design.rest, self.errors, self._sums[index]
        for tuples, tuple_of, members in self.design.relations:
            summaries = self._summaries[: members.n_rows]
            relations.summarise(RowState(members, errors, sums), summaries)
            relations.sweep_factors(tuples.columns, summaries, tuples.features, *how)
            relations.patch_rows(tuple_of, summaries, errors, sums)
        rows = RowState(rest.columns, errors, sums)
        sweep.sweep_factors(rows, rest.below(len(block.values)), *how)

    def move_noise_scales(self, scales: np.ndarray, noise: np.ndarray, prior: float) -> None:
        """Draw `scales`, by which each category multiplies the precision of its rows."""
        rest, (residuals, precisions) = self.design.rest, self.errors.T

        def move(part: Part, counts: np.ndarray | None, errors: np.ndarray) -> None:
            features = part.below(len(scales))
            sweep.sweep_noise_scales(
                part.columns, features, counts, scales, errors, noise, f32(prior)
            )

        for tuples, tuple_of, members in self.design.relations:
            # One row of precision 1 stands for a tuple. It ends with the factor for its rows.
            collapsed = np.ones((members.n_rows, 2), np.float32)
            collapsed[:, RESIDUAL] = np.sqrt(np.bincount(tuple_of, precisions * residuals**2))
            move(tuples, np.diff(members.indptr).astype(np.float32), collapsed)
            precisions *= collapsed[:, PRECISION].take(tuple_of)
        move(rest, None, self.errors)
