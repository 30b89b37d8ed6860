"""The stages of training, in order: scan, encode and split, fit, postprocess and report."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from threadpoolctl import threadpool_limits

from fm_core import defaults
from fm_core.baselines import baseline_warning
from fm_core.errors import OptionError
from fm_core.models.parameters import PREDICTION
from fm_core.options import Options
from fm_core.parallel.budget import Budget
from fm_core.parallel.workers import ThreadWorkers, Workers
from fm_core.predictor import Predictor
from fm_core.progress import Listener, Progress, ignore
from fm_core.solvers.forecast import forecast_fields
from fm_core.training import postprocess
from fm_core.training.context import TrainingContext
from fm_core.training.encode import encode
from fm_core.training.evidence import gate_arrays, interval_arrays, replay_of
from fm_core.training.gate.champion import Champion
from fm_core.training.gate.verdict import is_comparable, verdict
from fm_core.training.loss_choice import with_best_loss
from fm_core.training.replay import Replay
from fm_core.training.report import importance_report, measurements
from fm_core.training.scan import scan
from fm_core.training.split import TrainingData, split
from fm_core.training.trainers.auto import choose_trainer
from fm_core.training.warm_start import update_options


def run(
    source: Any,
    options: Options,
    *,
    progress: Listener = ignore,
    base: Predictor | None = None,
    champion: Predictor | None = None,
    validation_data: Any = None,
    scratch: Path | None = None,
) -> Predictor:
    """Train a model.

    Args:
        source: The rows, in any form that `fm_core.train` takes.
        options: How to train.
        progress: It is called at each step, and may raise an exception to stop the run.
        base: A model to continue on these rows.
        champion: A model to compare with. The report's `challenge` says which is better.
        validation_data: Rows to validate on in place of a split, in any form that `source` has.
        scratch: Rows that do not fit in memory wait in a temporary folder under this one.
    """
    if validation_data is not None:
        options.check_validation_data()
    options = update_options(base, options) if base else options
    budget = Budget.of(options)
    with ExitStack() as resources:
        # BLAS threads would spin against ours, and their sums depend on how many there are.
        resources.enter_context(threadpool_limits(1, "blas"))
        folder = resources.enter_context(TemporaryDirectory(prefix="fm-shards-", dir=scratch))
        local = ThreadWorkers(budget.threads, budget.row_cache_bytes, Path(folder))
        workers: Workers = local
        if options.cluster:
            workers = resources.enter_context(_connect(options.cluster))
        context = TrainingContext(options, budget, workers, local, progress, base, validation_data)
        return _train(source, context, champion)


def _connect(address: str) -> Any:
    try:
        from fm_core.parallel.cluster import connect
    except ModuleNotFoundError as error:
        raise OptionError("cluster needs Dask: pip install 'fm-service[dask]'.") from error
    return connect(address)


def _train(source: Any, context: TrainingContext, champion: Predictor | None) -> Predictor:
    started, options, base = time.perf_counter(), context.options, context.base
    scanned = scan(source, context)
    reader = None
    if champion and is_comparable(champion, scanned.encoder):
        reader = Champion.of(champion, scanned.encoder, is_update=base is not None)
    encoded, replay = encode(scanned, context, reader), Replay.of(base) if base else None
    data = with_best_loss(
        split(scanned, encoded, replay, context, reader), context, scanned.ceiling
    )
    encoder, loss, target = data.encoder, data.space.loss, data.encoder.target
    sample = data.sample_of_all(context.workers, _sample_size(data))

    def in_user_units(step: Progress) -> None:
        context.progress(step._replace(loss=step.loss and step.loss * target.scale))

    result = choose_trainer(replace(context, progress=in_user_units), data).train()

    context.progress(Progress("finishing"))
    findings, predictions = {"chosen": result.chosen, **result.findings}, result.predictions
    known = replay_of(sample, data, options)
    parameters = postprocess.finish(
        result.parameters, encoder, loss, known.rows, options.negative_rate
    )
    if data.validation and not data.held_out and target.task != "ranking":
        # The stored model has not learned these rows, so the report can measure that very model.
        predictions = parameters.score(data.holdout.data.rows, loss)[PREDICTION]
        findings |= measurements(data, predictions)
    predictions = None if predictions is None else target.decode(predictions)
    state = parameters.state | gate_arrays(data, encoded.seen, predictions, context)
    state |= interval_arrays(parameters, data, sample, predictions, base)
    if options.keep_rows and target.task != "ranking":
        state |= known.arrays()
    notes = [*filter(None, [baseline_warning(findings)]), *encoder.notes]
    if context.local.spilled:
        notes.append("The rows did not fit the memory budget, so they were streamed from disk.")
    report = {
        "options": options.model_dump(mode="json", exclude={"cluster"}),
        "task": target.task,
        "positive": target.positive,
        "loss": loss.name,
        "dispersion": loss.dispersion,
        "weights_are_counts": data.space.weights_are_counts,
        "rows": scanned.n_rows,
        "fingerprint": encoded.fingerprint,
        "fields": [field.describe() for field in encoder.fields],
        "split": data.split.describe(),
        **findings,
        **importance_report(encoder, parameters, sample.head(defaults.IMPORTANCE_ROWS)),
        "notes": notes,
    }
    model = Predictor(
        encoder, replace(parameters, state=state), type(loss)(), report, data.catalogue
    )
    if champion:
        report["challenge"] = verdict(champion, model, data, predictions)
    report["seconds"] = round(time.perf_counter() - started, 3)
    return model


def _sample_size(data: TrainingData) -> int:
    """The rows that are needed after the fit: for forecasts, for fallbacks, and to be stored."""
    stored = int(defaults.REPLAY_BYTES / (2 * data.space.row_length + 4))
    return max(
        stored,
        defaults.FORECAST_ROWS if forecast_fields(data.encoder) else 0,
        defaults.FALLBACK_ROWS[1],
    )
