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
from fm_core.data.dataset import stack
from fm_core.errors import OptionError
from fm_core.options import Options
from fm_core.parallel.budget import Budget
from fm_core.parallel.workers import ThreadWorkers, Workers
from fm_core.predictor import Predictor
from fm_core.progress import Listener, Progress, ignore
from fm_core.solvers.validation import traffic_weights
from fm_core.training import compare, postprocess, row_keys
from fm_core.training.context import TrainingContext
from fm_core.training.report import importance_report
from fm_core.training.scan import scan
from fm_core.training.split import split
from fm_core.training.trainers.auto import choose_trainer
from fm_core.training.warm_start import update_options


def run(
    source: Any,
    options: Options,
    *,
    progress: Listener = ignore,
    base: Predictor | None = None,
    champion: Predictor | None = None,
    scratch: Path | None = None,
) -> Predictor:
    """Train a model.

    Args:
        source: The rows, in any form that `fm_core.train` takes.
        options: How to train.
        progress: It is called at each step, and may raise an exception to stop the run.
        base: A model to continue on these rows.
        champion: A model to compare with. The report's `challenge` says which is better.
        scratch: Rows that do not fit in memory wait in a temporary folder under this one.
    """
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
        context = TrainingContext(options, budget, workers, local, progress, base)
        return _train(source, context, champion)


def _connect(address: str) -> Any:
    try:
        from fm_core.parallel.cluster import connect
    except ModuleNotFoundError as error:
        raise OptionError("cluster needs Dask: pip install 'fm-service[dask]'.") from error
    return connect(address)


def _train(source: Any, context: TrainingContext, champion: Predictor | None) -> Predictor:
    started, options = time.perf_counter(), context.options
    scanned = scan(source, context)
    encoder, loss, target = scanned.encoder, scanned.loss, scanned.encoder.target
    is_comparable = champion is not None and compare.is_comparable(champion, encoder)
    data = split(scanned, context, champion if is_comparable else None)
    wanted = max(defaults.IMPORTANCE_ROWS, postprocess.calibration_rows(encoder, loss))
    sample = stack(*data.sample(context.workers, wanted))

    def in_user_units(step: Progress) -> None:
        context.progress(step._replace(loss=step.loss and step.loss * target.scale))

    result = choose_trainer(replace(context, progress=in_user_units), data).train()
    findings = {"chosen": result.chosen, **result.findings}
    if champion:
        findings["challenge"] = compare.verdict(result.predictions, data, is_comparable)

    context.progress(Progress("finishing"))
    parameters = postprocess.with_odds_scaled(result.parameters, options.negative_rate)
    traffic = replace(sample, weights=traffic_weights(sample, options.negative_rate))
    postprocess.set_untrained_fallbacks(parameters, encoder, loss, traffic)
    seen = data.seen
    if context.base:
        seen = row_keys.remember(context.base.parameters.state[row_keys.SEEN], seen)
    parameters = replace(parameters, state=parameters.state | {row_keys.SEEN: seen})
    notes = [*filter(None, [baseline_warning(findings)]), *encoder.notes]
    if context.local.spilled:
        notes.append("The rows did not fit the memory budget, so they were streamed from disk.")
    report = {
        "options": options.model_dump(mode="json", exclude={"cluster"}),
        "task": target.task,
        "positive": target.positive,
        "rows": scanned.n_rows,
        "fingerprint": data.fingerprint,
        "fields": [field.describe() for field in encoder.fields],
        **findings,
        **importance_report(encoder, parameters, sample.head(defaults.IMPORTANCE_ROWS)),
        "notes": notes,
        "seconds": round(time.perf_counter() - started, 3),
    }
    return Predictor(encoder, parameters, loss, report, data.catalogue)
