import numpy as np
import pytest

import fm_core
from fm_core.data.csr import CSRBatch, join_rows
from fm_core.errors import DataError, DivergenceError, OptionError
from fm_core.jit.hashing import pair_keys
from fm_core.models import FM
from fm_core.models.parameters import SCORE
from fm_core.solvers.online.bpr import BPR
from fm_core.solvers.online.interactions import NOTHING_SEEN, Interactions, PairWeights
from fm_core.solvers.online.learner import Learner
from fm_core.solvers.online.optimizers import WEIGHT, make_optimizer
from fm_core.training.ranking_metrics import RankingEvaluator

RANKING = {"task": "ranking", "item_field": "item"}
TASTES, SHELF = 5, 30


def visits(users, each=12):
    """User u takes items from shelf u % TASTES only."""
    random = np.random.default_rng(0)
    return [
        {"user": f"u{user}", "item": user % TASTES * SHELF + int(place)}
        for user in users
        for place in random.choice(SHELF, each, replace=False)
    ]


def share_on_shelf(model, rows):
    """How many of the best new items come from each user's own shelf."""
    seen = {}
    for row in rows:
        seen.setdefault(row["user"], []).append(row["item"])
    return np.mean(
        [
            result["item"] // SHELF == items[0] // SHELF
            for user, items in seen.items()
            for result in model.rank({"user": user}, exclude=items)
        ]
    )


def log_of(contexts, items, weights):
    rows = CSRBatch(np.arange(len(items) + 1), np.array(contexts, np.uint32))
    arrays = np.array(contexts, np.uint64), np.array(items, np.uint32), np.float32(weights)
    return Interactions(rows, *arrays, np.arange(len(items)), NOTHING_SEEN)


ROWS = visits(range(150))


@pytest.fixture(scope="module")
def model():
    return fm_core.train(ROWS, **RANKING)


def test_positive_rows_alone_teach_each_users_taste(model):
    assert share_on_shelf(model, ROWS) > 0.95
    for name in ("recall_at_10", "ndcg_at_10"):
        assert model.report["metrics"][name] > 3 * model.report["baselines"]["popularity"][name]


def test_the_same_seed_gives_the_same_model(model):
    again, other = (fm_core.train(ROWS, **RANKING, seed=seed) for seed in (0, 1))
    assert np.array_equal(again.parameters.factors, model.parameters.factors)
    assert not np.array_equal(other.parameters.factors, model.parameters.factors)


def test_the_final_model_learns_from_held_out_rows_too():
    model = fm_core.train(ROWS, **RANKING, validation=0.5)
    passes = model.report["chosen"]["epochs"]
    whole = fm_core.train(ROWS, **RANKING, validation=0, epochs=passes)
    pairs = (np.sort(each.parameters.state["pair_keys"]) for each in (model, whole))
    assert np.array_equal(*pairs)
    assert share_on_shelf(model, ROWS) > share_on_shelf(whole, ROWS) - 0.03


def test_a_log_too_small_to_hold_rows_out_still_learns():
    rows = visits(range(30), each=15)
    model = fm_core.train(rows, **RANKING)
    assert model.report["metrics"] is None
    assert share_on_shelf(model, rows) > 0.9


@pytest.mark.parametrize("solver", ["sgd", "ftrl"])
def test_the_other_optimizers_learn_too(solver):
    assert share_on_shelf(fm_core.train(ROWS, **RANKING, solver=solver), ROWS) > 0.9


def test_an_update_learns_new_users_and_items_and_keeps_the_old(model, tmp_path):
    model.save(tmp_path / "base.fm")
    newcomers = visits(range(150, 170))
    novelty = [{"user": f"u{user}", "item": 999} for user in range(0, 100, TASTES)]
    updated = fm_core.update(fm_core.load(tmp_path / "base.fm"), newcomers + novelty)

    assert share_on_shelf(updated, newcomers) > 0.9
    assert share_on_shelf(updated, ROWS) > 0.9
    fan, other = updated.predict([{"user": user, "item": 999} for user in ("u100", "u101")])
    assert fan > other
    assert np.array_equal(updated.factors("user")["u1"], model.factors("user")["u1"])


def test_item_features_place_an_item_that_was_seen_once():
    rows = [row | {"shelf": f"s{row['item'] // SHELF}"} for row in ROWS]
    rows.append({"user": "u2", "item": 999, "shelf": "s2"})
    model = fm_core.train(rows, **RANKING, item_features=["shelf"])
    assert 999 in [result["item"] for result in model.rank({"user": "u7"}, top=SHELF + 1)]


def test_contexts_that_met_every_item_rank_by_weighted_frequency():
    rows = [
        {"country": country, "item": item, "plays": 2.0 ** (sign * item / 2)}
        for country, sign in (("fr", 1), ("de", -1))
        for item in range(-3, 4)
    ]
    model = fm_core.train(rows * 200, **RANKING, weight="plays")
    assert [row["item"] for row in model.rank({"country": "fr"}, top=3)] == [3, 2, 1]
    assert [row["item"] for row in model.rank({"country": "de"}, top=3)] == [-3, -2, -1]


def test_what_cannot_be_trained_is_refused(model):
    with pytest.raises(DataError, match="two items"):
        fm_core.train([{"user": user, "item": "x"} for user in "abc"], **RANKING)
    with pytest.raises(DivergenceError, match="learning_rate"):
        fm_core.train(ROWS, **RANKING, learning_rate=1e6)
    with pytest.raises(OptionError, match="rank"):
        fm_core.update(model, ROWS, rank=3)


def test_a_step_follows_the_gradient_of_the_pairwise_loss():
    def rows(starts, ids, values):
        return CSRBatch(np.array(starts), np.uint32(ids), np.float32(values))

    context = rows([0, 2], [0, 1], [0.5, 2])
    catalogue = rows([0, 2, 4], [2, 3, 4, 5], [1, -1.5, 1, 0.7])
    joined = join_rows(rows([0, 2, 4], [0, 1, 0, 1], [0.5, 2, 0.5, 2]), catalogue)
    before = Learner.initial(FM(3, 1), 6, 0.5, 0)
    after, rate = before.copy(), 0.01
    log = Interactions(context, np.uint64([1]), np.uint32([0]), np.float32([1]), NOTHING_SEEN)
    BPR(log, catalogue).learn(after, make_optimizer("sgd", rate, 0), np.random.default_rng(0))

    def loss_with(table, cell, change):
        changed = before.copy()
        getattr(changed, table)[cell] += change
        positive, negative = changed.parameters(np.zeros(6, np.uint16), None).score(joined)[SCORE]
        return np.logaddexp(0, negative - positive)

    places = [("factors", cell) for cell in np.ndindex(6, 3)]
    for table, cell in places + [("state", (feature, WEIGHT)) for feature in range(6)]:
        slope = (loss_with(table, cell, 0.01) - loss_with(table, cell, -0.01)) / 0.02
        moved = getattr(before, table)[cell] - getattr(after, table)[cell]
        assert moved / rate == pytest.approx(slope, abs=1e-3)


def test_recall_and_ndcg_match_their_definitions():
    seen = PairWeights.of(pair_keys(1, np.array([0])), np.ones(1))
    evaluator = RankingEvaluator(log_of([1, 1, 1, 2], [1, 3, 19, 1], [1, 2, 1, 1]), seen, 20)
    metrics = evaluator.measure(
        lambda contexts: np.tile(-np.arange(20, dtype="f"), (contexts.n_rows, 1))
    ).metrics

    # Context 1 is shown items 1 to 10, since it has had item 0. Context 2 is shown 0 to 9.
    first, second = (1 + 2 / 2) / (2 + 1 / np.log2(3) + 1 / 2), 1 / np.log2(3)
    expected = {"recall_at_10": (3 / 4 + 1) / 2, "ndcg_at_10": (first + second) / 2}
    assert metrics == pytest.approx(expected)
