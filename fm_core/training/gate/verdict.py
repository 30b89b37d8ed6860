"""Decide whether a new model may replace the champion, and say why in one sentence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fm_core import defaults
from fm_core.baselines import baseline_warning
from fm_core.data.dataset import Dataset
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.parsing.column_names import match_names
from fm_core.encoding.rows.key_matcher import Row
from fm_core.metrics import is_significant
from fm_core.predictor import Predictor
from fm_core.training.gate.callers import misfit
from fm_core.training.gate.champion import HELD_OUT, SEEN, UNKNOWN, UNSEEN
from fm_core.training.gate.judges import Judge, LossJudge, RankingJudge
from fm_core.training.gate.record import Record
from fm_core.training.split import TrainingData


def is_comparable(champion: Predictor, encoder: Encoder) -> bool:
    """Whether both predict the same thing, from rows that both can read."""

    def subject(of: Encoder) -> str:
        target, is_libffm = of.target, of.sparse_index and of.sparse_index.field_aware
        return f"{target.column} {target.task} {target.positive} {is_libffm}".casefold()

    names = [[field.name for field in of.fields] for of in (champion.encoder, encoder)]
    return subject(champion.encoder) == subject(encoder) and (
        encoder.sparse or bool(match_names(*names))
    )


class _Comparison(NamedTuple):
    """Both models' predictions of some rows, and whether neither was trained on those."""

    rows: Dataset
    ours: np.ndarray
    theirs: np.ndarray
    is_fair: bool = True

    def figures(self, judge: Judge) -> tuple[float, float]:
        return judge.figure(self.ours, self.rows), judge.figure(self.theirs, self.rows)

    def in_prose(self, judge: Judge) -> str:
        ours, theirs = self.figures(judge)
        return f"{ours:.4g} against the serving version's {theirs:.4g}"


def undecided(reason: str) -> dict[str, Any]:
    return {"rows": 0, "ours": None, "theirs": None, "better": False, "reason": reason}


def verdict(
    champion: Predictor, model: Predictor, data: TrainingData, predictions: np.ndarray | None
) -> dict[str, Any]:
    """The report's `challenge`. `predictions` are the model's, from before it learned the rows."""
    if not is_comparable(champion, model.encoder):
        return undecided(
            "The serving version predicts something else, so the two cannot be compared."
        )
    judge: Judge = LossJudge(model.loss)
    if model.encoder.target.task == "ranking":
        judge = RankingJudge(model.report.get("excludes_seen", True))
    if predictions is None or not (found := _compare(judge, champion, data, predictions)):
        return undecided(
            "Too few rows were held out to compare it with the serving version, so train on more "
            "rows or give validation_data."
        )
    objection = _objection(judge, found, champion, model)
    whose = "that neither was trained on"
    if not found.is_fair:
        whose = "that the serving version may have been trained on"
    facts = f"Its {judge.metric} is {found.in_prose(judge)}, on {len(found.rows):,} rows {whose}"
    ours, theirs = found.figures(judge)
    figures = {"rows": len(found.rows), "ours": ours, "theirs": theirs}
    return figures | {"better": objection is None, "reason": f"{facts}{objection or ''}."}


def _compare(
    judge: Judge, champion: Predictor, data: TrainingData, ours: np.ndarray
) -> _Comparison | None:
    """Compare on the validation rows that are fair to both, or on all of them if those are too few.

    The champion has the advantage on the others, so a win there still counts.
    """
    validation, read = data.validation, data.holdout.theirs
    assert validation is not None and read is not None
    outcomes = data.encoder.target.outcomes(validation.data.targets)
    rows = Dataset(read.rows, outcomes, validation.weights)
    is_measured = ~np.isnan(ours)
    is_stored = read.standings == HELD_OUT
    # A stored prediction answers its own split's question, which may be harder than this one's.
    is_stored &= data.split.kind in ("random", champion.report.get("split", {}).get("kind"))
    is_fair = is_stored | (read.standings == UNSEEN)
    n_seen, n_unseen = (
        np.isin(read.standings, [SEEN, HELD_OUT]).sum(),
        np.sum(read.standings == UNSEEN),
    )
    if n_seen < defaults.MAX_SEEN_SHARE * n_unseen:  # The rows that it can tell speak for the rest.
        is_fair |= read.standings == UNKNOWN
    chosen = np.flatnonzero(is_fair & is_measured)
    if judge.shortage(rows.take(chosen)):
        chosen = np.flatnonzero(is_measured)
    theirs, live = read.stored[chosen].astype(np.float64), ~is_stored[chosen]
    if live.any():
        theirs[live] = judge.predict(champion, rows.take(chosen[live]))
    chosen, theirs = chosen[~np.isnan(theirs)], theirs[~np.isnan(theirs)]
    return (
        _Comparison(rows.take(chosen), ours[chosen], theirs, bool(is_fair[chosen].all()))
        if len(chosen)
        else None
    )


def _objection(
    judge: Judge, found: _Comparison, champion: Predictor, model: Predictor
) -> str | None:
    """The end of the verdict's sentence, if the model must not be promoted."""
    rows, record = found.rows, Record.of(champion.parameters)
    requests = (
        champion.encoder.decode(record.rows.rows) if record.rows else [champion.encoder.example()]
    )
    if clause := misfit(champion, model, requests):
        return f", but {clause}, so promote it yourself once their requests fit"
    has_skill = bool(champion.report.get("metrics")) and not baseline_warning(champion.report)
    old = None
    if record.rows:
        old = _on_old_rows(judge, record, requests, champion, model)
        has_skill = is_significant(judge.skills(old.theirs, old.rows), old.rows.weights)
    if len(rows) >= defaults.MIN_COMPARISON_ROWS and judge.contradicts(
        found.theirs, rows, has_skill
    ):
        if np.ptp(rows.targets):
            return (
                ", but their targets go against what the serving version has learned, so check them"
            )
        return ", but they all have the same target, so check them"
    if clause := judge.shortage(rows):
        return f", but {clause}, so train on more rows or give validation_data"
    gains = judge.errors(found.theirs, rows) - judge.errors(found.ours, rows)
    if not is_significant(gains, rows.weights, defaults.PROMOTION_ERRORS):
        result = "the gap may be chance" if gains @ rows.weights > 0 else "it is no better"
        return f", so {result}" + (
            "" if found.is_fair else "; for a fair test, give later rows as validation_data"
        )
    if old and has_skill:
        kept = judge.skills(old.ours, old.rows) - defaults.MIN_KEPT_SKILL * judge.skills(
            old.theirs, old.rows
        )
        if is_significant(-kept, old.rows.weights):
            return f", but on {len(old.rows):,} earlier rows it is {old.in_prose(judge)}"
    return None


def _on_old_rows(
    judge: Judge, record: Record, requests: Sequence[Row], champion: Predictor, model: Predictor
) -> _Comparison:
    """Let the model predict rows that the champion once held out."""
    assert record.rows is not None
    outcomes = champion.encoder.target.outcomes(record.rows.targets)
    rows = replace(record.rows, rows=model.encoder.encode_rows(requests)[0], targets=outcomes)
    return _Comparison(
        rows, np.nan_to_num(judge.predict(model, rows)), record.predictions.astype(np.float64)
    )
