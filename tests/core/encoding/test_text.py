"""Text fields: which columns are text, what their terms are, and what a model learns from them."""

import numpy as np
import polars as pl
import pytest
from encoding_support import build, chunk_of, encoded, grow, kinds, named, stats_of, table
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from text_and_vectors import reviews

import fm_core
from fm_core.encoding.parsing.words import find_terms
from fm_core.encoding.string_array import StringArray
from fm_core.errors import DataError, OptionError
from fm_core.options import Options
from fm_core.sklearn import FMClassifier


def terms_of(text):
    terms = find_terms([text])
    return terms.texts(np.arange(len(terms.keys))).to_list()


def auc(model, rows):
    return roc_auc_score([row["y"] for row in rows], model.predict(rows))


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("Don't  BUY!", ["dont", "buy", "dont buy", "!", "buy !"]),
        ("don\u2019t | ＢＵＹ", ["dont", "buy"]),  # noqa: RUF001
        ("«Größe», cafe\u0301", ["grösse", "café", "grösse café"]),
        ("很好。ok", ["很", "好", "很 好", "ok", "好 ok"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा", "बहुत अच्छा"]),
        ("N/A", []),
    ],
)
def test_terms_are_words_and_neighbouring_pairs(text, terms):
    assert terms_of(text) == terms


@given(st.lists(st.text() | st.text("ab !|\0好'"), max_size=4))
def test_any_texts_give_the_keys_of_their_own_terms(texts):
    each = list(map(terms_of, texts))
    together = find_terms(texts, 3)
    assert np.diff(together.indptr).tolist() == list(map(len, each))
    flat = [term for terms in each for term in terms]
    assert together.keys.tolist() == StringArray.of(flat).keys(3).tolist()


def test_only_free_text_is_inferred():
    rows = range(400)
    columns = {
        "title": [f"red shoes of size {n}" for n in rows],
        "chinese": [f"这双鞋子非常{chr(0x4E00 + n)}舒服" for n in rows],
        "blurb": [f"item {n % 40} is one of the very best that we have ever sold" for n in rows],
        "job": [f"Senior Vice President of Unit {n % 90 if n < 300 else n}" for n in rows],
        "name": [f"Ann Smith{n}" for n in rows],
        "url": [f"https://shop.example/a/b/c?item={n}" for n in rows],
        "json": [f'{{"a": {n}, "b": 2}}' for n in rows],
    }
    found = kinds(build(table(**columns)))
    assert [name for name in found if found[name] == "text"] == ["title", "chinese", "blurb"]
    assert kinds(build(table(**columns), text=["job"], categorical=["title"])).items() >= {
        ("job", "text"),
        ("title", "categorical"),
    }


def test_unseen_words_are_left_out_without_a_report():
    encoder = build(table(x=["good tea", "good tea", "bad tea", "bad milk"]), text=["x"])
    assert named(encoder, "x", "GOOD zebra tea").keys() == {"good", "tea"}
    assert named(encoder, "x", "zebra") == named(encoder, "x", None) == {"(missing)": 1}
    assert named(encoder, "x", "bad tea")["bad"] > named(encoder, "x", "bad tea")["tea"]
    rows = [{"x": "good zebra"}, {"x": "zebra"}, {"x": 7}]
    assert encoder.encode_rows(rows)[1] == []
    assert encoder.encode(chunk_of(rows))[1] == {}
    with pytest.raises(DataError, match="holds lists"):
        build(table(x=[["a"], ["b"]]), text=["x"])


def test_an_update_adds_new_words_and_keeps_the_old_weights_of_terms():
    encoder = build(table(x=["good tea", "good tea", "bad tea", "bad tea"]), text=["x"])
    grown = grow(encoder, table(x=["good milk"] * 6))
    assert encoded(grown, {"x": "good tea"}) == encoded(encoder, {"x": "good tea"})
    assert named(grown, "x", "milk").keys() == {"milk"}


def test_long_cells_count_against_the_memory_budget_by_their_length():
    rows = table(x=[f"{n} " + "lorem ipsum " * 200 for n in range(500)])
    assert stats_of(rows, Options(target="y"), max_values=1000).nbytes < 200_000
    assert kinds(build(rows, max_values=1000)) == {"x": "text"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spaced", [True, False])
def test_a_column_of_sentences_is_learned_from_its_words(spaced):
    model = fm_core.train(reviews(500, spaced=spaced), target="y", epochs=40)
    assert kinds(model.encoder) == {"review": "text"}
    assert auc(model, reviews(300, seed=1, spaced=spaced)) > 0.85


def test_text_is_explained_updated_and_taken_by_the_estimators():
    model = fm_core.train(reviews(500), target="y", epochs=40)
    [good], [bad] = (model.explain({"review": text}) for text in ("good tea", "not good tea"))
    assert good["contributions"]["review"] > bad["contributions"]["review"]
    assert auc(fm_core.update(model, reviews(200, seed=2)), reviews(300, seed=1)) > 0.85
    with pytest.raises(OptionError, match="keeps as a text field"):
        fm_core.update(model, reviews(50), categorical=["review"])
    frame = pl.DataFrame(reviews(500))
    classifier = FMClassifier(text=[0], solver="adagrad").fit(frame.drop("y"), frame["y"])
    assert classifier.score(frame.drop("y"), frame["y"]) > 0.8
