import numpy as np
import pytest
from encoding_support import build, chunk_of, grow, table, written

from fm_core.encoding.target import FROM_ZERO
from fm_core.errors import DataError, OptionError


def with_labels(labels, **columns):
    return table(x=["a"] * len(labels), y=labels, **columns)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([0, 1, 1], "1"),
        (["-1", "+1", "1.0"], "1"),
        ([1, 2, 2], "2"),
        ([0.0, 1.0, 1.0], "1"),
        (["no", "Yes", " YES"], "yes"),
        ([False, True, True], "true"),
    ],
)
def test_usual_labels_are_two_classes(labels, positive):
    encoder = build(with_labels(labels))
    assert (encoder.target.task, encoder.target.positive.casefold()) == ("binary", positive)
    assert encoder.encode_labelled(chunk_of(with_labels(labels))).targets.tolist() == [0, 1, 1]


def test_positive_chooses_the_class():
    rows = with_labels(["spam", "ham"])
    assert build(rows, positive="SPAM").encode_labelled(chunk_of(rows)).targets.tolist() == [1, 0]
    assert build(with_labels([0, 1]), positive=False).target.positive == "0"


@pytest.mark.parametrize(
    ("labels", "options", "error", "cause"),
    [
        (["spam", "ham"], {}, OptionError, "Set positive"),
        ([10, 20], {}, OptionError, "or set task to regression"),
        (["spam", "ham"], {"positive": "eggs"}, OptionError, "holds 'ham' and 'spam'"),
        ([1, 1], {}, DataError, "only one class"),
        (["a", "b", "c"], {}, DataError, "more than two classes"),
        ([1, 2, 3], {"task": "binary"}, DataError, "more than two classes"),
        (["1", "2", "3", "oops"], {}, DataError, "also holds 'oops'"),
        (["a", "b"], {"task": "regression"}, DataError, "must hold numbers"),
        ([None, ""], {}, DataError, "none has a target"),
        ([[1], [0]], {}, DataError, "holds lists"),
        ([0, 1], {"target": "why"}, OptionError, "no target column 'why'"),
        ([0, 1], {"target": None}, OptionError, "Set target"),
        ([0, 1], {"drop": ["x"]}, DataError, "no column to learn from"),
    ],
)
def test_an_unusable_target_names_the_cause(labels, options, error, cause):
    with pytest.raises(error, match=cause):
        build(with_labels(labels), **options)


def test_no_rows_is_an_error(tmp_path):
    with pytest.raises(DataError, match="no rows"):
        build(written(tmp_path, "x,y\n"))


def test_rows_without_a_target_are_skipped_and_counted():
    rows = table(x=["a", "b", "c", "d"], y=["1", "", "0", "NA"])
    encoder = build(rows)
    assert encoder.notes == ["Skipped 2 rows with an empty target."]
    assert sorted(encoder.values("x")) == ["a", "c"]
    assert encoder.encode_labelled(chunk_of(rows)).targets.tolist() == [1, 0]


def test_a_label_from_neither_class_is_refused_later():
    encoder = build(with_labels([0, 1]))
    assert encoder.encode_labelled(chunk_of(with_labels([-1, 1]))).targets.tolist() == [0, 1]
    with pytest.raises(DataError, match="holds 'maybe'"):
        encoder.encode_labelled(chunk_of(with_labels(["maybe"])))


@pytest.mark.parametrize(
    ("labels", "options", "bounds"),
    [
        ([1, 2, 3, 4, 5] * 2, {}, (1, 5)),
        ([1, 4, 5] * 2, {}, (1, 5)),
        ([1, 2, 3, 4, 5] * 2, {"clip": False}, None),
        ([2, 4, 6, 8], {}, FROM_ZERO),
        ([100, 200, 300] * 5, {}, FROM_ZERO),
        ([-100, 200, 300] * 5, {}, None),
        ([0.3, 9.1, 4.4], {"clip": True}, (0.3, 9.1)),
    ],
)
def test_ratings_are_bounded_and_amounts_have_a_floor(labels, options, bounds):
    assert build(with_labels(labels), **options).target.bounds == bounds


def test_growth_widens_the_bounds_and_keeps_the_scale():
    old = build(with_labels([2, 3, 4] * 2))
    new = grow(old, with_labels([5, 5])).target
    assert (new.bounds, new.centre, new.scale) == ((2, 5), old.target.centre, old.target.scale)


def test_a_row_of_weight_three_is_three_copies():
    rows = table(x=[1.0, 2.0, 4.0, 9.0], c=list("abca"), y=[1.5, 2, 7, 3], w=[3, 1, 1, 0])
    weighted, copied = build(rows, weight="w"), build([rows[0]] * 2 + rows[:3], drop=["w"])
    assert np.allclose(weighted.means, copied.means, atol=1e-6)
    assert weighted.target.scale == pytest.approx(copied.target.scale)
    data = weighted.encode_labelled(chunk_of(rows))
    assert data.weights.tolist() == [3, 1, 1]
    assert np.average(data.targets, weights=data.weights) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [([1, -1], "negative weight"), ([1, None], "empty cell"), ([0, 0], "weight above zero")],
)
def test_unusable_weights_name_the_cause(weights, cause):
    with pytest.raises(DataError, match=cause):
        build(with_labels([0, 1], w=weights), weight="w")


def test_decoding_undoes_the_standardisation_and_clips_only_predictions():
    rows = with_labels([1, 2, 3, 4, 5] * 2)
    target = build(rows).target
    _, targets, _ = target.encode(chunk_of(rows))
    assert target.decode(targets) == pytest.approx([1, 2, 3, 4, 5] * 2)
    assert target.decode(np.array([-9.0, 9.0])).tolist() == [1, 5]
    assert target.outcomes(np.array([9.0])) == pytest.approx([3 + 9 * 2**0.5])


def test_decoding_leaves_probabilities_and_classes_as_they_are():
    target = build(with_labels([0, 1])).target
    assert target.decode(np.array([0.25])).tolist() == [0.25]
    assert target.outcomes(np.array([0.0, 1.0])).tolist() == [0, 1]
