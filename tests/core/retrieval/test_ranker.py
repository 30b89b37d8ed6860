from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import FORMS, random_model

from fm_core.errors import DataError, OptionError
from fm_core.io import chunks
from fm_core.options import Options
from fm_core.predictor import Predictor
from fm_core.retrieval.catalogue import Catalogue
from fm_core.retrieval.ranker import top_k
from fm_core.storage import schema

ITEMS = [
    {"tags": ["abc"[at % 3], "defg"[at % 4]], "item": 100 + at, "price": 1 + at * 0.37}
    for at in range(90)
]
CONTEXTS = [{"age": 20 + at * 3.1, "user": f"u{at}"} for at in range(7)]
ROWS = [ITEMS[at % 90] | CONTEXTS[at % 7] | {"y": at % 2} for at in range(400)]
OPTIONS = {"target": "y", "item_field": "item", "item_features": ["tags", "price"]}


@pytest.fixture(scope="module")
def model():
    return random_model(ROWS, "fm", 5, loss="logistic", **OPTIONS)


def items_of(results):
    return [result["item"] for result in results]


@pytest.mark.parametrize("loss", ["squared", "probit"])
@pytest.mark.parametrize("form", FORMS)
def test_order_and_scores_equal_the_predictions_of_joined_rows(form, loss):
    model = random_model(ROWS, **FORMS[form], loss=loss, **OPTIONS)
    for context in CONTEXTS:
        predictions = model.predict([context | item for item in ITEMS])
        best = np.argsort(-predictions, kind="stable")[:30].tolist()
        expected = [{"index": at, "prediction": predictions[at]} for at in best]

        assert model.rank(context, ITEMS, top=30) == expected
        assert model.rank(context, top=30) == [
            row | {"item": 100 + row["index"]} for row in expected
        ]


@given(st.lists(st.integers(0, 4), max_size=30), st.integers(1, 35), st.integers(1, 40))
def test_ties_go_to_the_earlier_place(pattern, count, repeats):
    scores = pattern * repeats
    expected = sorted(range(len(scores)), key=lambda at: -scores[at])[:count]
    assert top_k(np.array(scores, float), count).tolist() == expected


@pytest.mark.parametrize("loss", ["squared", "probit"])
@pytest.mark.parametrize("form", ["fm", "fm draws"])
def test_items_that_rounding_to_bytes_cannot_tell_apart_are_ranked_exactly(form, loss):
    items = [{"item": at} for at in range(5000)]
    rows = [item | {"user": "u", "y": item["item"] % 2} for item in items]
    model = random_model(rows, **FORMS[form], loss=loss, target="y", item_field="item")
    weights, is_item = model.parameters, model.parameters.field_of == 0
    weights.linear[:] = 0
    weights.factors[is_item] = weights.factors[0] + weights.factors[is_item] / 300

    expected = np.argsort(-model.predict(rows), kind="stable")[:10].tolist()
    assert items_of(model.rank({"user": "u"})) == expected


def test_equal_candidates_keep_their_order(model):
    assert [row["index"] for row in model.rank(CONTEXTS[0], [ITEMS[0]] * 50, top=3)] == [0, 1, 2]


def test_exclude_takes_an_id_in_any_spelling(model):
    first, second, third, *rest = items_of(model.rank(CONTEXTS[0], top=8))
    exclude = [first, f" {second}", float(third), "never seen", None]
    assert items_of(model.rank(CONTEXTS[0], top=5, exclude=exclude)) == rest
    assert items_of(model.rank(CONTEXTS[0], top=1, exclude=str(first))) == [second]


def test_fewer_items_than_top_are_all_returned(model):
    assert items_of(model.rank(CONTEXTS[0], exclude=range(101, 190))) == [100]
    assert model.rank(CONTEXTS[0], exclude=range(100, 190)) == []
    assert len(model.rank(CONTEXTS[0], ITEMS[:2], top=10**9)) == 2


def test_requests_without_a_meaning_are_refused(model):
    with pytest.raises(OptionError, match="top"):
        model.rank(CONTEXTS[0], top=0)
    with pytest.raises(OptionError, match="stored catalogue"):
        model.rank(CONTEXTS[0], ITEMS, exclude=[100])
    with pytest.raises(OptionError, match="'price'"):
        model.rank(CONTEXTS[0] | {"price": 3})
    with pytest.raises(OptionError, match="item_field"):
        replace(model, catalogue=None).rank(CONTEXTS[0] | ITEMS[0])


def test_a_saved_catalogue_ranks_the_same(model, tmp_path):
    model.save(tmp_path / "model.fm")
    assert Predictor.load(tmp_path / "model.fm").rank(CONTEXTS[0]) == model.rank(CONTEXTS[0])


def test_stored_rows_that_overrun_their_entries_are_refused(model):
    manifest, arrays = schema.to_stored(model)
    with pytest.raises(ValueError, match="catalogue"):
        schema.from_stored(manifest, arrays | {"catalogue.starts": arrays["catalogue.starts"] * 2})


def test_ids_come_back_as_written_and_rows_without_one_are_no_item():
    ids = ["007", "7", None, "7.0", "é", ""]
    rows = [{"item": id_, "y": at % 2} for at, id_ in enumerate(ids)]
    model = random_model(rows, "fm", 5, target="y", item_field="item")
    assert model.catalogue.ids == ["007", "7", "é"]


def test_the_latest_row_describes_an_item_and_old_items_keep_their_places(model):
    changed = [ITEMS[5] | {"price": 2.0}, ITEMS[0] | {"item": 999}, ITEMS[5] | {"price": 30.0}]
    options = Options(**OPTIONS)
    catalogue = Catalogue.collect(model.encoder, options, chunks(changed), model.catalogue)

    assert catalogue.ids == [*model.catalogue.ids, 999]
    (result,) = replace(model, catalogue=catalogue).rank(
        CONTEXTS[0], exclude=set(catalogue.ids) - {105}
    )
    assert result["prediction"] == model.predict(CONTEXTS[0] | changed[2])[0]


def test_a_catalogue_needs_an_item(model):
    with pytest.raises(DataError, match="item_field 'item'"):
        Catalogue.collect(model.encoder, Options(**OPTIONS), chunks([{"item": None}]))
