"""What every Trainer must do."""

from dataclasses import replace

import numpy as np
import pytest
from planted import shop

import fm_core
from fm_core.errors import MemoryBudgetError
from fm_core.training import pipeline
from fm_core.training.trainers.base import FitResult, Trainer

ROWS = shop(1500)
WAYS = {
    "OnlineTrainer": {"target": "y", "solver": "adagrad"},
    "GibbsTrainer": {"target": "y", "solver": "gibbs"},
    "BatchTrainer": {"target": "y", "solver": "als"},
    "IncrementalTrainer": {"target": "y", "solver": "gibbs", "compact": False},
    "CompactIncrementalTrainer": {"target": "y", "solver": "gibbs"},
    "RankingTrainer": {"task": "ranking", "item_field": "item", "drop": ["y", "price"]},
}


@pytest.fixture(params=WAYS)
def train(request, monkeypatch):
    """Trains by one trainer. It hands that trainer to `look`, and returns the model."""
    choose = pipeline.choose_trainer

    def run(look=lambda trainer: None, **given):
        def chosen(context, data):
            trainer = choose(context, data)
            assert type(trainer).__name__ == request.param
            look(trainer)
            return trainer

        options = WAYS[request.param] | {"rank": 4, "epochs": 12, "threads": 1} | given
        is_update = request.param.endswith("IncrementalTrainer")
        base = fm_core.train(ROWS, **options) if is_update else None
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, "choose_trainer", chosen)
            return fm_core.update(base, ROWS, **options) if base else fm_core.train(ROWS, **options)

    return run


def test_this_file_covers_every_trainer():
    assert {trainer.__name__ for trainer in Trainer.__subclasses__()} <= set(WAYS)


def test_fit_returns_the_one_result_with_the_given_rank_and_validation_metrics(train):
    results = []

    def keep_result(trainer):
        fit = trainer.fit
        trainer.fit = lambda hyper: results.append(fit(hyper)) or results[-1]

    model = train(keep_result)
    [result] = results
    assert type(result) is FitResult
    assert result.parameters.spec.rank == result.chosen.get("compact_rank", 4)
    assert {"model": "fm", "rank": 4}.items() <= result.chosen.items()
    assert np.isfinite(list(result.findings["metrics"].values())).all()
    assert result.findings["baselines"] and result.findings.items() <= model.report.items()


def test_without_validation_rows_it_runs_the_given_epochs_and_reports_no_metrics(train):
    report = train(validation=0).report
    assert (report["chosen"]["epochs"], report["metrics"], report["baselines"]) == (12, None, {})


def test_the_seed_decides_the_model(train):
    first, again, other = (train(seed=seed).predict(ROWS) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_memory_covers_the_tables_and_grows_with_the_rank(train):
    def check(trainer):
        hyper = trainer.default_hyperparameters()
        wide = replace(hyper, spec=replace(hyper.spec, rank=256))
        tables = 4 * trainer.space.n_features * 256
        assert 0 < trainer.memory_needed(hyper) < trainer.memory_needed(wide) > tables

    train(check)


def test_a_fit_past_the_budget_is_refused_before_it_starts(train):
    def exaggerate(trainer):
        trainer.memory_needed, trainer.fit = lambda hyper: 1e15, None

    with pytest.raises(MemoryBudgetError, match=r"rank (4|32) .* would need .*, or raise memory"):
        train(exaggerate)
