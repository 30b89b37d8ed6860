"""Choose the model and the solver where the options say `auto`, and the trainer that runs them."""

from fm_core.errors import OptionError
from fm_core.losses import Loss
from fm_core.models import ModelSpec
from fm_core.solver_names import ONLINE_SOLVERS, Solver
from fm_core.training.context import TrainingContext
from fm_core.training.split import TrainingData
from fm_core.training.trainers.base import Trainer
from fm_core.training.trainers.batch import BatchTrainer
from fm_core.training.trainers.gibbs import GibbsTrainer
from fm_core.training.trainers.incremental import CompactIncrementalTrainer, IncrementalTrainer
from fm_core.training.trainers.online import OnlineTrainer
from fm_core.training.trainers.ranking import RankingTrainer
from fm_core.training.trainers.resumed import ResumedGibbsTrainer


def choose_trainer(context: TrainingContext, data: TrainingData) -> Trainer:
    options, loss = context.options, data.space.loss
    usual_model = "linear" if options.solver == "closed_form" else "fm"
    model = ModelSpec.by_name[usual_model if options.model == "auto" else options.model]
    solver = _choose_solver(context, data, model) if options.solver == "auto" else options.solver
    if solver not in loss.solvers:
        suited = " or ".join(n for n, other in Loss.by_name.items() if solver in other.solvers)
        works = ", ".join(name for name in model.solvers if name in loss.solvers)
        raise OptionError(
            f"Solver {solver} needs a {suited} loss, and this {loss.task} target's is {loss.name}. "
            f"Use {works}, or set another task."
        )
    trainer: type[Trainer]
    if options.task == "ranking":
        trainer = RankingTrainer
    elif solver in ONLINE_SOLVERS:
        trainer = OnlineTrainer
    elif not data.has_all_rows:
        is_compact = context.base and context.base.parameters.is_compact
        trainer = CompactIncrementalTrainer if is_compact else IncrementalTrainer
    elif solver == "gibbs":
        trainer = ResumedGibbsTrainer if context.base else GibbsTrainer
    else:
        trainer = BatchTrainer
    return trainer(context, data, model, solver)


def _choose_solver(context: TrainingContext, data: TrainingData, model: type[ModelSpec]) -> Solver:
    """Gibbs sampling is the most accurate, so it is used wherever it fits and is not ruled out."""
    options = context.options
    if options.l1:
        return "ftrl"
    needs_online = options.learning_rate or options.cluster or options.task == "ranking"
    if needs_online or "gibbs" not in model.solvers or "gibbs" not in data.space.loss.solvers:
        return "adagrad"
    if not GibbsTrainer(context, data, model, "gibbs").is_affordable():
        return "adagrad"
    return "gibbs" if options.l2 is None else "als"
