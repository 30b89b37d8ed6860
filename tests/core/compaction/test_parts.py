"""Each part of the distillation, held to a plain formula."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from random_models import random_model
from scipy.special import expit, logit

from fm_core.compaction.projection import Projection
from fm_core.compaction.teacher import label
from fm_core.compaction.transfer import Recombiner
from fm_core.compaction.uncertainty import fit_feature_variances, posterior_means, score_variances
from fm_core.data.csr import CSRBatch
from fm_core.io import chunks
from fm_core.losses import Loss
from fm_core.models.parameters import SCORE

RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "user": [f"u{n}" for n in RANDOM.integers(12, size=300)],
        "item": [f"i{n}" for n in RANDOM.integers(9, size=300)],
        "price": RANDOM.normal(size=300),
        "y": RANDOM.normal(size=300),
    }
)


def teacher_and_rows(kind, rank, draws, table=TABLE):
    model = random_model(table, kind, rank, draws, target="y")
    return model.parameters, model.encoder.encode(next(iter(chunks(table))))[0]


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    ("kind", "rank", "draws"), [("fm", 5, 1), ("fm", 20, 35), ("linear", 0, 17)]
)
def test_labels_are_the_teachers_scores(kind, rank, draws, loss):
    teacher, rows = teacher_and_rows(kind, rank, draws)
    wanted = teacher.score(rows, Loss.named(loss))
    np.testing.assert_allclose(label(teacher, Loss.named(loss), rows), wanted, atol=1e-4)


def test_a_projection_that_drops_no_direction_keeps_the_mean_score():
    teacher, rows = teacher_and_rows("fm", 5, 4)
    student = Projection(teacher, rows).student(32).shifted(teacher.bias.mean())
    np.testing.assert_allclose(student.score(rows)[SCORE], teacher.score(rows)[SCORE], atol=1e-3)


def test_the_linear_weights_keep_what_dropped_directions_add_on_average():
    teacher, rows = teacher_and_rows("fm", 16, 8, TABLE.drop("price"))
    student = Projection(teacher, rows).student(2)
    plain = replace(student, linear=teacher.linear.mean(axis=1, keepdims=True))
    errors = [np.var(p.score(rows)[SCORE] - teacher.score(rows)[SCORE]) for p in (student, plain)]
    assert errors[0] < 0.95 * errors[1]


@pytest.mark.parametrize("field_of", [np.arange(150) // 50, np.zeros(150)], ids=["table", "libsvm"])
def test_a_recombined_row_differs_in_at_most_one_field(field_of):
    features = (np.arange(50)[:, None] + [0, 50, 100]).astype(np.uint32)
    rows = CSRBatch(np.arange(51) * 3, features.ravel(), features.ravel().astype(np.float32))
    firsts, is_swapped = np.arange(400) % 50, np.arange(400) >= 50
    recombiner = Recombiner(rows, field_of.astype(np.uint16))
    random = np.random.default_rng(0)
    swapped = np.where(is_swapped, recombiner.random_fields(400, random), -1)
    made = recombiner.rows(firsts, swapped, random)
    assert (made.values == made.indices).all()
    cells = np.sort(made.indices.reshape(400, 3))
    assert (cells // 50 == [0, 1, 2]).all()
    changed = cells != features[firsts]
    assert (changed <= (swapped[:, None] == np.arange(3))).all()
    assert changed.sum(axis=0).min() > 80


def test_divergence_is_the_squared_difference_or_that_of_kullback_and_leibler():
    ours, theirs = np.random.default_rng(0).uniform(0.01, 0.99, (2, 50))
    np.testing.assert_allclose(
        Loss.named("squared").divergences(ours, theirs), (ours - theirs) ** 2
    )
    wanted = theirs * np.log(theirs / ours) + (1 - theirs) * np.log((1 - theirs) / (1 - ours))
    np.testing.assert_allclose(Loss.named("logistic").divergences(ours, theirs), wanted)


def test_variances_that_are_sums_over_features_are_recovered():
    teacher, rows = teacher_and_rows("linear", 0, 1)
    size = len(teacher.field_of)
    variances = score_variances(np.random.default_rng(0).exponential(size=size + 1), rows)
    fitted = score_variances(fit_feature_variances(rows, variances, size), rows)
    assert np.abs(np.log(fitted / variances)).mean() < 0.06


def test_the_mean_score_is_found_from_the_mean_probability():
    means, deviations = np.array([-6.0, -1.0, 0.5, 3.0]), np.array([1.0, 2.0, 0.0, 0.5])
    normals = np.random.default_rng(0).normal(size=(400_000, 1))
    scores = logit(expit(means + deviations * normals).mean(axis=0))
    found = posterior_means(Loss.named("logistic"), scores, deviations**2)
    np.testing.assert_allclose(found, means, atol=0.02)
    found = posterior_means(Loss.named("squared"), means, deviations**2)
    np.testing.assert_allclose(found, means, atol=1e-6)
