"""The trainer that continues a Gibbs model's chains on all its rows, old and new."""

from dataclasses import replace

import numpy as np

from fm_core import defaults
from fm_core.data.dataset import stack
from fm_core.models.parameters import Parameters
from fm_core.progress import Progress
from fm_core.solvers.bayes.draws import last_draw
from fm_core.solvers.bayes.gibbs import Chain
from fm_core.solvers.bayes.state import DesignMatrix
from fm_core.solvers.feature_space import Hyperparameters
from fm_core.training.report import Curve, validation_report
from fm_core.training.trainers.base import FitResult
from fm_core.training.trainers.gibbs import GibbsTrainer, Sampler


class ResumedGibbsTrainer(GibbsTrainer):
    """The old posterior is near the new one, so a fraction of the usual sweeps is enough."""

    base: Parameters

    def default_hyperparameters(self) -> Hyperparameters:
        assert self.context.base is not None
        hyper = self._hyperparameters(last_draw(self.base, 0)[2].shape[1])
        new_share = 1 - self.context.base.encoder.weight / self.data.encoder.weight
        share = max(defaults.RESUMED_SWEEP_SHARE, new_share / 2)
        return replace(hyper, epochs=max(round(share * hyper.epochs), defaults.MIN_RESUMED_SWEEPS))

    def fit(self, hyper: Hyperparameters) -> FitResult:
        context, space, validation = self.context, self.space, self.validation
        rows = self.data.gather(context.workers)
        design = DesignMatrix.sorted(space, rows)
        # Each update gets other random numbers, or their noise would add up.
        seed = [self.options.seed, self.data.n_rows]

        def resumed(index: int) -> Sampler:
            chain = Chain(space, hyper.rank, defaults.SMALL_INIT[1], design, [*seed, index])
            chain.resume(*last_draw(self.base, index))
            return Sampler(space, hyper, chain)

        context.progress(Progress("fitting", 0, hyper.epochs))
        samplers = context.map_in_threads(resumed, range(self._chains))
        samplers[0] = replace(samplers[0], progress=context.progress)
        predictions: np.ndarray | None = None
        burn_in, curve = hyper.epochs // 8, Curve()
        student = self.base if self._is_compact else None
        if validation:
            burn_in = hyper.epochs // 4
            predictions, curve, teacher = self._validate(samplers, validation, burn_in)
            if teacher:
                student = self._distiller(rows, burn_in).refit(teacher, self.base)
                predictions, teacher = validation.predict(student), None
            rows = stack(rows, self.data.held_out)
            design = DesignMatrix.sorted(space, rows)
            for sampler in samplers:
                sampler.chain.move_to(design)
            burn_in += 2
        parameters, chosen = self._finish(samplers, hyper, burn_in, rows, student)
        return FitResult(
            parameters, chosen, validation_report(self.data, predictions, None, curve), predictions
        )
