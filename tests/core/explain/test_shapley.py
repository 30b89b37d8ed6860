from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations, product

import numpy as np
import pytest
from random_models import FORMS, random_model

from fm_core.errors import OptionError
from fm_core.explain import Explainer, explainer
from fm_core.models.parameters import SCORE

CHOICES = {
    "tags": ["a|b", "b|c|d", "a"],
    "colour": ["red", "blue", "green", None],
    "price": [1.0, 2.5, 7.0, 11.0],
    "day": ["2021-03-04", "2021-07-19", "2022-11-05"],
}
NAMES = list(CHOICES)
OPTIONS = {"target": "y", "multi": ["tags"], "numeric": ["price"]}
_random = np.random.default_rng(0)
ROWS = [
    {name: cells[_random.integers(len(cells))] for name, cells in CHOICES.items()}
    | {"y": _random.normal(50, 10)}
    for _ in range(80)
]


def measured(model):
    """The model as training leaves it, knowing the mean of the pairs inside each field."""
    rows, _ = model.encoder.encode_rows(ROWS)
    inner_means = model.explainer.measure_inner_means(rows, np.ones(len(ROWS)))
    return replace(model, report={"inner_means": inner_means})


def worth(model, row, present):
    """The mean prediction when each absent field is drawn from its training column."""
    columns = [
        Counter([row[name]] if name in present else [other[name] for other in ROWS]).items()
        for name in NAMES
    ]
    cells = list(product(*columns))
    rows = [dict(zip(NAMES, (cell for cell, _ in chosen), strict=True)) for chosen in cells]
    counts = [np.prod([count for _, count in chosen]) for chosen in cells]
    return np.average(model.predict(rows), weights=counts)


@pytest.mark.parametrize("form", FORMS)
def test_contributions_are_the_brute_force_shapley_values(form):
    model = measured(random_model(ROWS, **FORMS[form], **OPTIONS))
    for row, explained in zip(ROWS[:3], model.explain(ROWS[:3], pairs=6), strict=True):
        coalitions = (frozenset(some) for size in range(5) for some in combinations(NAMES, size))
        value = {present: worth(model, row, present) for present in coalitions}
        shapley, nobody = Counter(), value[frozenset()]
        for order in permutations(NAMES):
            for at, name in enumerate(order):
                gain = value[frozenset(order[: at + 1])] - value[frozenset(order[:at])]
                shapley[name] += gain / 24

        assert explained["contributions"] == pytest.approx(dict(shapley), abs=1e-4)
        assert explained["baseline"] == pytest.approx(nobody, abs=1e-4)
        assert explained["score"] == pytest.approx(explained["prediction"], abs=1e-4)
        assert len(explained["pairs"]) == (0 if form.startswith("linear") else 6)
        for pair in explained["pairs"]:
            alone = sum(value[frozenset([name])] for name in pair["fields"])
            joint = value[frozenset(pair["fields"])] - alone + nobody
            assert pair["contribution"] == pytest.approx(joint, abs=1e-4)


def test_contributions_do_not_depend_on_how_weights_are_centred():
    model = measured(random_model(ROWS, "fm", 5, **OPTIONS))
    weights = model.parameters
    colour = (weights.field_of == model.encoder.position("colour"))[:, None]
    shift = weights.factors[0]
    recentred = replace(
        weights,
        bias=weights.bias - 3,
        linear=np.where(
            colour, weights.linear + 3, weights.linear - weights.factors @ shift[:, None]
        ),
        factors=weights.factors + colour * shift,
    )
    other = measured(replace(model, parameters=recentred))

    assert other.predict(ROWS) == pytest.approx(model.predict(ROWS), abs=1e-4)
    for ours, theirs in zip(model.explain(ROWS), other.explain(ROWS), strict=True):
        assert ours["contributions"] == pytest.approx(theirs["contributions"], abs=1e-4)


def test_the_summary_weighs_rows_and_is_the_same_in_blocks(monkeypatch):
    model = random_model(ROWS, **FORMS["fm with pairs"], **OPTIONS)
    rows, weights = model.encoder.encode_rows(ROWS)[0], np.arange(len(ROWS))
    _, contributions, pair_terms = model.explainer.shapley(rows)

    monkeypatch.setattr(explainer, "_BLOCK_CELLS", 1000)
    summary = Explainer(model.encoder, model.parameters).summary(rows, weights)
    importance, interactions = (table / model.encoder.target.scale for table in summary)

    assert importance == pytest.approx(np.average(abs(contributions), 0, weights), abs=1e-6)
    assert interactions == pytest.approx(np.average(abs(pair_terms), 0, weights), abs=1e-6)
    assert interactions == pytest.approx(interactions.T, abs=1e-6)
    assert not interactions.diagonal().any()


def test_no_rows_give_no_explanations():
    assert random_model(ROWS, "fm", 5, **OPTIONS).explain([]) == []


@pytest.mark.parametrize("form", ["fm", "poly2", "ffm", "fwfm"])
def test_libffm_rows_are_explained_by_field(form, tmp_path):
    path = tmp_path / "rows.ffm"
    path.write_text("1 0:1:0.5 0:2:2 1:3:1 2:5:1\n0 0:1:1 2:3:1.5\n1 1:4:1 2:5:3\n")
    model = random_model(path, **FORMS[form])
    rows, _ = model.encoder.encode_rows(
        [{"0:1": 0.5, "0:2": 2, "1:3": 1}, {"2:3": 1, "1:4": 2}, {}]
    )

    baseline, contributions, _ = model.explainer.shapley(rows)

    assert contributions.shape == (3, 3)
    scores = model.parameters.score(rows)[SCORE]
    assert baseline + contributions.sum(axis=1) == pytest.approx(scores, abs=1e-5)


def test_a_libsvm_model_says_why_it_has_no_contributions(tmp_path):
    path = tmp_path / "rows.svm"
    path.write_text("1 1:0.5 2:2\n0 1:1 3:1\n")
    with pytest.raises(OptionError, match="no fields"):
        random_model(path, "fm", 5).explain({"1": 1})
