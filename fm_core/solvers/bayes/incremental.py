"""Continue a Gibbs or ALS model on new rows only.

The old rows are gone, but each weight's value and certainty say what they taught. Taking those
as its prior, a few sweeps over the new rows move each draw to the new posterior. Features that the
new rows lack do not move. A new feature starts from the spread of the others in its group.
"""

from dataclasses import dataclass, replace

import numpy as np

from fm_core.data.dataset import Dataset
from fm_core.link import NOISE
from fm_core.models.parameters import Parameters
from fm_core.solvers.bayes.draws import FACTOR_CERTAINTY, WEIGHT_CERTAINTY, empty_draws, factors_of
from fm_core.solvers.bayes.normals import normals_like
from fm_core.solvers.bayes.state import Design, SweepState, in_blocks, new_layer
from fm_core.solvers.bayes.sweep import PRECISION, Layer
from fm_core.solvers.feature_space import FeatureSpace

_UNKNOWN_VARIANCE = 0.01  # of a group that has no old features


def _spread_new(
    values: np.ndarray, certainty: np.ndarray, groups: np.ndarray, is_old: np.ndarray
) -> None:
    """Give new features their group's mean and precision. Tables are (features, chains, ...)."""
    for group in np.unique(groups[~is_old]):
        new, peers = (groups == group) & ~is_old, values[(groups == group) & is_old][:2000]
        if len(peers) > 1:
            values[new], variance = peers.mean(axis=0), peers.var(axis=0).mean(axis=1)
            certainty[new] = 1 / (variance + 1e-8)
        else:
            certainty[new] = 1 / _UNKNOWN_VARIANCE


def widened(
    base: Parameters, problem: FeatureSpace, l2: float | None
) -> tuple[Parameters, np.ndarray]:
    """A copy of `base` with rows for the new features and pairs, and which rows are old."""
    chains, old, rank = len(base.state[WEIGHT_CERTAINTY]), len(base.field_of), base.shape.rank
    grown = empty_draws(problem, base.shape._replace(fields=problem.fields), base.draws, chains)
    places = np.r_[:old, problem.features : problem.features + len(base.linear) - old]
    is_old = np.zeros(problem.weight_count, bool)
    is_old[places] = True
    grown.bias[:], grown.linear[places], grown.factors[:old] = base.bias, base.linear, base.factors
    weights, factors = grown.state[WEIGHT_CERTAINTY], grown.state[FACTOR_CERTAINTY]
    weights[:] = factors[:] = l2 or 0
    weights[:, places], factors[:, :old] = (
        base.state[WEIGHT_CERTAINTY],
        base.state[FACTOR_CERTAINTY],
    )
    if NOISE in base.state:
        grown.state[NOISE] = base.state[NOISE]
        by_chain = grown.linear.reshape(len(is_old), chains, -1)
        _spread_new(by_chain, weights.T, problem.weight_groups, is_old)
        if rank:
            draws = grown.factors.reshape(problem.features, chains, -1, base.shape.width)
            _spread_new(
                draws[..., :rank], factors.swapaxes(0, 1), problem.group_of,
                is_old[: problem.features],
            )  # fmt: skip
    return grown, is_old


@dataclass(frozen=True)
class Update:
    """The new rows, over only the features that they hold."""

    binary: bool
    design: Design
    touched: np.ndarray  # features, then pairs
    with_factors: np.ndarray
    is_old: np.ndarray  # (touched, 1)

    @classmethod
    def of(cls, problem: FeatureSpace, data: Dataset, is_old: np.ndarray) -> "Update":
        expanded = problem.with_pairs(data.rows)
        touched = np.flatnonzero(np.bincount(expanded.indices))
        places = np.zeros(problem.weight_count, np.uint32)
        places[touched] = np.arange(len(touched))
        local = replace(data, rows=data.rows._replace(indices=places[data.rows.indices]))
        design = Design.of(local, expanded._replace(indices=places[expanded.indices]), len(touched))
        with_factors = touched[touched < problem.features]
        return cls(problem.binary, design, touched, with_factors, is_old[touched, None])

    def move_chain(
        self, model: Parameters, chain: int, draws: range, sweeps: int, seed: int
    ) -> None:
        """Move these draws of one chain, and add what the new rows teach to its certainty."""
        rng = np.random.default_rng([seed, chain])
        certainty = model.state[WEIGHT_CERTAINTY][chain], model.state[FACTOR_CERTAINTY][chain]
        precisions = [certainty[0][self.touched, None], *in_blocks(certainty[1][self.with_factors])]
        for draw in draws:
            values = [
                model.linear[self.touched, draw, None],
                *in_blocks(factors_of(model, draw)[self.with_factors]),
            ]
            layers = [new_layer(v, v.copy(), p) for v, p in zip(values, precisions, strict=True)]
            fit = SweepState(
                self.design, self.binary, model.bias[draw], layers[0], layers[1:], model.shape.rank
            )
            if NOISE in model.state and not self.binary:
                fit.errors[:, PRECISION] /= model.state[NOISE][0]
            for _ in range(sweeps):
                self._sweep(fit, rng, sampled=NOISE in model.state)
            model.linear[self.touched, draw] = fit.weights.values[:, 0]
            if fit.blocks:
                factors_of(model, draw)[self.with_factors] = fit.factors()
        certainty[0][self.touched] = fit.weights.certainty[:, 0]
        if fit.blocks:
            certainty[1][self.with_factors] = fit.factors("certainty")

    def _sweep(self, fit: SweepState, rng: np.random.Generator, sampled: bool) -> None:
        def noise_for(layer: Layer) -> np.ndarray:
            # An old feature's anchor is a draw already, so only the new rows' share is added.
            with np.errstate(divide="ignore", invalid="ignore"):
                share = np.fmax(1 - layer.precisions / layer.certainty, 0)
            share[~self.is_old[: len(share), 0]] = 1
            return normals_like(rng, layer.values) * np.sqrt(share) * np.float32(sampled)

        own_prior = np.arange(len(self.touched), dtype=np.int32)
        if self.binary and sampled:
            fit.draw_working_rows(rng)
        elif self.binary:
            fit.reweight_working_rows()
        fit.move_weights(own_prior, noise_for(fit.weights))
        for index, block in enumerate(fit.blocks):
            fit.move_factors(own_prior, index, noise_for(block))
