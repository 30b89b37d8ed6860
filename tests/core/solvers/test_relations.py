"""Fields that follow from an id are found, and sweeping them once for each id changes nothing."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import fm_core
from fm_core.data.csr import CSRBatch, implicit_ones
from fm_core.data.dataset import Dataset
from fm_core.losses import Logistic, Squared
from fm_core.solvers.bayes.design import DesignMatrix
from fm_core.solvers.bayes.gibbs import Chain
from fm_core.solvers.bayes.start import Start
from fm_core.solvers.feature_space import FeatureSpace

N_ROWS, N_IDS = 3000, 60


def one_hot(codes):
    return np.eye(codes.max() + 1)[codes]


def lists(random, count, n_values, share):
    held = random.random((count, n_values)) < share
    return held / np.maximum(held.sum(axis=1, keepdims=True), 1)


def problem(fields, random, loss=None):
    """The space and the rows of these fields, each a dense table (rows, features)."""
    matrix = sparse.csr_array(np.hstack(fields).astype(np.float32))
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
    rows = CSRBatch(indptr, indices, implicit_ones(matrix.data))
    field_of = np.repeat(np.arange(len(fields)), [field.shape[1] for field in fields])
    targets, weights = random.random(rows.n_rows) < 0.5, random.gamma(4, 0.25, rows.n_rows)
    weights[fields[0][:, 0] > 0] = 0  # A whole tuple may count for nothing.
    data = Dataset(rows, targets.astype(np.float32), weights.astype(np.float32))
    groups = field_of.astype(np.int32), np.zeros(len(fields), int)
    length = len(indices) / rows.n_rows
    return FeatureSpace(loss or Squared(), field_of.astype("u2"), *groups, 0.5, 1, length), data


def untidy_fields(random, has_values=True):
    """Fields 0 to 3 describe a user, 4 to 6 an item, and 7 neither."""
    user, item = random.integers(N_IDS, size=(2, N_ROWS))
    city = np.where((user == 3) & (random.random(N_ROWS) < 0.5), 7, user % 7)  # One user moves.
    history = lists(random, N_IDS, 30, 0.4) if has_values else random.random((N_IDS, 9)) < 0.4
    price = random.normal(size=(N_IDS, 1)) if has_values else one_hot(np.arange(N_IDS) % 3)
    pooled = np.minimum(user, N_IDS - 20)  # A third of the users share one feature.
    of_user = [one_hot(pooled), one_hot(user % 2), one_hot(city), history[user]]
    of_item = [one_hot(item), np.hstack([one_hot(item % 5), one_hot(item % 4)]), price[item]]
    return [*of_user, *of_item, one_hot(random.integers(4, size=N_ROWS))]


def fields_of(space, design):
    return [np.unique(space.field_of[r.tuples.features]).tolist() for r in design.relations]


def test_relations_are_found_despite_pooled_ids_and_a_changed_value():
    random = np.random.default_rng(0)
    space, data = problem(untidy_fields(random), random)
    design = DesignMatrix.sorted(space, data)
    assert fields_of(space, design) == [[0, 1, 2, 3], [4, 5, 6]]
    assert [relation.members.n_rows for relation in design.relations] == [N_IDS + 1, N_IDS]
    assert design.sweep_share < 0.5


def test_independent_fields_have_no_relations():
    random = np.random.default_rng(0)
    fields = [one_hot(random.integers(size, size=N_ROWS)) for size in (2, 5, 60, 60, 900)]
    assert not DesignMatrix.sorted(
        *problem([*fields, lists(random, N_ROWS, 9, 0.3)], random)
    ).relations


@pytest.mark.parametrize("has_values", [True, False])
@pytest.mark.parametrize(("loss", "rank"), [(Squared(), 11), (Squared(), 0), (Logistic(), 8)])
def test_a_chain_makes_the_same_draws_as_on_plain_rows(loss, rank, has_values):
    random = np.random.default_rng(1)
    space, data = problem(untidy_fields(random, has_values), random, loss)
    design = DesignMatrix.sorted(space, data)
    plain = DesignMatrix.of(design.data, design.data.rows, space.n_weights)
    order = np.concatenate([*(r.tuples.features for r in design.relations), design.rest.features])
    assert len(design.relations) == 2
    assert (order == plain.rest.features).all()  # So each feature meets the same state.
    chains = [Chain(space, rank, 2, design, [0]) for _ in range(2)]
    chains[1].move_to(plain)
    # Latent variables are drawn by rejection, where a rounding error can change the later draws.
    for chain in chains * (6 if isinstance(loss, Squared) else 1):
        chain.sweep()
    ours, theirs = (chain.state for chain in chains)
    np.testing.assert_allclose(ours.weights.values, theirs.weights.values, atol=2e-3)
    np.testing.assert_allclose(ours.factors(), theirs.factors(), atol=2e-3)
    np.testing.assert_allclose(ours.errors, theirs.errors, atol=2e-3, rtol=2e-3)
    patched = ours.errors.copy()
    ours.refresh()
    np.testing.assert_allclose(ours.errors, patched, atol=1e-4)
    assert (design.holds_any([40, 45]) == plain.holds_any([40, 45])).all()


@pytest.mark.parametrize("follows_from_id", [True, False])
def test_a_long_list_starts_as_one_category(follows_from_id):
    random = np.random.default_rng(0)
    user = random.integers(N_IDS, size=N_ROWS)
    long = lists(random, N_ROWS, 80, 0.5)[user if follows_from_id else slice(None)]
    space, data = problem([one_hot(user), long, lists(random, N_ROWS, 6, 0.5)], random)
    start = Start.of(space, DesignMatrix.sorted(space, data))
    assert start.row_length == pytest.approx((2**0.5 if follows_from_id else 2) + 3, rel=0.03)
    assert start.variances == pytest.approx([1, 40, 1], rel=0.05)


def planted_ratings():
    """Users rate items that suit their taste, so a history says more than a few noisy ratings."""
    random, n_users, n_items = np.random.default_rng(0), 600, 120
    tastes, items = random.normal(size=(n_users, 2)), random.normal(size=(n_items, 2))
    liking = tastes @ items.T
    seen = np.argsort(-liking - random.gumbel(size=liking.shape), axis=1)[:, :40]
    user = np.repeat(np.arange(n_users), 10)
    item = random.integers(n_items, size=len(user))
    histories = np.array(["|".join(f"i{each}" for each in own) for own in seen])
    table = pl.DataFrame(
        {
            "user": [f"u{each}" for each in user],
            "item": [f"i{each}" for each in item],
            "history": histories[user],
            "rating": 0.6 * liking[user, item] + random.normal(size=len(user)),
        }
    )
    return table.sample(fraction=1, shuffle=True, seed=0)


def test_a_long_history_improves_the_default_model():
    table = planted_ratings()

    def error(table):
        model, test = fm_core.train(table[:4500], target="rating", epochs=150), table[4500:]
        return np.sqrt(np.mean((model.predict(test) - test["rating"].to_numpy()) ** 2))

    assert error(table) < 0.95 * error(table.drop("history"))


@pytest.mark.parametrize("options", [{"solver": "als", "l2": 5}, {"model": "poly2"}])
def test_als_and_crosses_learn_with_relations(options):
    random = np.random.default_rng(0)
    user, day = random.integers(40, size=2000), random.integers(3, size=2000)
    table = pl.DataFrame({f"of_user{n}": user % n for n in (40, 2, 4, 5, 8)} | {"day": day})
    truth = user % 2 * (day == 1) + user % 5 / 5
    table = table.cast(pl.String).with_columns(y=truth + random.normal(0, 0.1, 2000))
    fields = table.columns[:-1]
    model = fm_core.train(table, target="y", categorical=fields, epochs=60, **options)
    assert np.abs(model.predict(table) - truth).mean() < 0.05
