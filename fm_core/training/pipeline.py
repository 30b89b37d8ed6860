"""Survey, encode, choose, fit and report."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from threadpoolctl import threadpool_limits

from fm_core.baselines import baseline_warning
from fm_core.data.dataset import stack
from fm_core.encoding.encoder import Encoder
from fm_core.errors import OptionError
from fm_core.jit.simd import padded
from fm_core.models.parameters import Parameters
from fm_core.options import Options
from fm_core.parallel.budget import Budget
from fm_core.parallel.workers import Threads, Workers
from fm_core.predictor import Predictor
from fm_core.progress import Listener, Progress, ignore
from fm_core.retrieval.catalogue import Catalogue
from fm_core.solvers.online.optimizers import STATE_WIDTH
from fm_core.training import report as reporting
from fm_core.training import row_keys
from fm_core.training.postprocess import (
    calibrate_untrained_fallbacks,
    fallback_calibration_rows,
    fill_untrained_fallbacks,
    with_odds_scaled,
)
from fm_core.training.scan import survey_rows, unpacked
from fm_core.training.split import deal
from fm_core.training.trainers import auto, ranking
from fm_core.training.trainers.base import Job
from fm_core.training.warm_start import continued_options, is_comparable

_ROWS_PER_LANE = 100_000  # with fewer, merging costs more than another thread saves
_EXPLAINED_ROWS = 400


def run(
    source: Any, options: Options, *, progress: Listener | None = None,
    base: Predictor | None = None, rival: Predictor | None = None, scratch: Path | None = None,
) -> Predictor:  # fmt: skip
    """Train a model, or continue `base`. With a `rival`, the report says which is better.

    Rows that do not fit in memory wait in a folder under `scratch`, which is removed at the end.
    """
    options = continued_options(base, options) if base else options
    budget = Budget.of(options)
    with ExitStack() as resources:
        # BLAS threads would spin against ours, and their sums depend on how many there are.
        resources.enter_context(threadpool_limits(1, "blas"))
        folder = resources.enter_context(TemporaryDirectory(prefix="fm-shards-", dir=scratch))
        here = Threads(budget.threads, budget.row_room, Path(folder))
        workers: Workers = here
        if options.cluster:
            workers = resources.enter_context(_connect(options.cluster))
        return _train(source, options, base, rival, budget, workers, here, progress or ignore)


def _connect(address: str) -> Any:
    try:
        from fm_core.parallel.cluster import connect
    except ModuleNotFoundError as error:
        raise OptionError("cluster needs Dask: pip install 'fm-service[dask]'.") from error
    return connect(address)


def _train(
    source: Any, options: Options, base: Predictor | None, rival: Predictor | None,
    budget: Budget, workers: Workers, here: Threads, progress: Listener,
) -> Predictor:  # fmt: skip
    started = time.perf_counter()
    surveyed = survey_rows(
        source, options, base.encoder if base else None, workers, budget, progress
    )
    encoder, target, catalogue = surveyed.encoder, surveyed.encoder.target, None
    if options.negative_rate != 1 and not target.binary:
        raise OptionError(f"negative_rate needs a binary target, and the task is {target.task}.")
    if options.item_field:
        chunks = workers.fetch(unpacked, [(chunk,) for chunk in surveyed.chunks])
        catalogue = Catalogue.collect(encoder, options, chunks, base.catalogue if base else None)

    lanes = workers.count
    if workers is here:
        lanes = max(1, min(lanes, surveyed.rows // _ROWS_PER_LANE))
    comparable = rival if rival and is_comparable(rival, encoder) else None
    data = deal(surveyed, options, comparable, workers, lanes, progress)
    sample = stack(*data.sample(workers, max(_EXPLAINED_ROWS, fallback_calibration_rows(encoder))))

    def in_user_units(step: Progress) -> None:
        progress(step._replace(loss=step.loss and step.loss * target.scale))

    earlier = with_odds_scaled(base.parameters, 1 / options.negative_rate) if base else None
    items = catalogue.rows.n_rows if catalogue else 0
    job = Job(data, options, budget, workers, here, lanes, items, in_user_units, earlier)
    if catalogue and target.task == "ranking":
        parameters, findings = _fit_ranking(job, encoder, catalogue)
    else:
        parameters, findings = _fit(job, encoder, challenged=comparable is not None)
    if rival and not comparable:
        reason = "The serving version predicts something else, so the two cannot be compared."
        findings["challenge"] = reporting.verdict(False, reason)

    progress(Progress("finishing"))
    fill_untrained_fallbacks(parameters, encoder)
    calibrate_untrained_fallbacks(
        parameters, encoder, replace(sample, weights=data.problem.traffic_weights(sample))
    )
    seen = row_keys.remember(earlier.state[row_keys.SEEN], data.seen) if earlier else data.seen
    parameters = replace(parameters, state=parameters.state | {row_keys.SEEN: seen})
    notes = list(encoder.notes)
    if warning := baseline_warning(findings):
        notes.insert(0, warning)
    if here.spilled:
        notes.append("The rows did not fit the memory budget, so they were streamed from disk.")
    report = {
        "options": options.model_dump(mode="json", exclude={"cluster"}),
        "task": target.task,
        "positive": target.positive,
        "rows": surveyed.rows,
        "fingerprint": data.fingerprint,
        "fields": [field.describe() for field in encoder.fields],
        **findings,
        **reporting.field_findings(encoder, parameters, sample.head(_EXPLAINED_ROWS)),
        "notes": notes,
        "seconds": round(time.perf_counter() - started, 3),
    }
    return Predictor(encoder, parameters, data.problem.link, report, catalogue)


def _fit(job: Job, encoder: Encoder, challenged: bool) -> tuple[Parameters, dict[str, Any]]:
    fitted, rate = auto.fit(job), job.options.negative_rate
    findings = reporting.held_out_findings(fitted, job.data, encoder.target)
    if challenged:
        findings["challenge"] = reporting.challenge(fitted, job.data, encoder.target)
    return with_odds_scaled(fitted.parameters, rate), {"chosen": fitted.chosen, **findings}


def _fit_ranking(
    job: Job, encoder: Encoder, catalogue: Catalogue
) -> tuple[Parameters, dict[str, Any]]:
    tables = 16 * (padded(job.options.rank or ranking.RANK) + STATE_WIDTH) * encoder.features
    what = f"Ranking {job.data.rows:,} rows with {encoder.features:,} features"
    job.budget.require(64 * job.data.entries + tables, what, "Use fewer rows, lower rank")
    rows = job.data.gather(job.workers)
    outcome = ranking.fit(rows, encoder, catalogue, job.options, job.progress, job.base)
    return outcome.parameters, {k: v for k, v in vars(outcome).items() if k != "parameters"}
