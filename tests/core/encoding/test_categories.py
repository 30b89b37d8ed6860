import numpy as np
import pytest
from encoding_support import as_dicts, build, chunk_of, encoded, grow, kinds, named, table, written

from fm_core.encoding.parsing.cells import CellError, UnseenCell
from fm_core.errors import DataError, OptionError


@pytest.mark.parametrize("cell", [196, "196", 196.0, "196.0", " 196 ", np.int64(196)])
@pytest.mark.parametrize("trained", [[196, 7], ["196", "7"], [196.0, 7.0], ["196.0", "7.00"]])
def test_an_id_is_one_category_however_it_is_written(trained, cell):
    assert named(build(table(user_id=trained)), "user_id", cell) == {"196": 1}


def test_leading_zeros_make_categories_and_are_kept():
    encoder = build(table(place=["02134", "2134", "02134", "90210"]))
    assert encoder.values("place", 1) == ["02134"]
    assert named(encoder, "place", 2134) == {"2134": 1}


def test_long_ids_and_hex_tokens_stay_distinct():
    cells = {"a": [str(2**60), str(2**60 + 1)], "b": ["1e100000", "10e99999"]}
    encoder = build(table(**cells))
    assert {name: sorted(encoder.values(name)) for name in cells} == {
        name: sorted(values) for name, values in cells.items()
    }


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "categorical") for name in ("id", "user_id", "itemId", "MovieID", "userid", "zip")]
    + [(name, "numeric") for name in ("paid", "user_age", "width", "valid")],
)
def test_whole_numbers_are_categories_only_under_an_id_name(name, kind):
    assert kinds(build(table(**{name: [1, 2, 3, 4]}))) == {name: kind}


def test_opening_a_column_of_whole_numbers_makes_it_categorical():
    [field] = build(table(seller=[1, 2, 3, 4]), open=["seller"]).fields
    assert (field.kind, field.open) == ("categorical", True)


def test_booleans_have_one_spelling():
    encoder = build(table(member=["TRUE", "false", "True", "true"]))
    assert encoder.values("member") == ["true", "false"]
    assert named(encoder, "member", True) == {"true": 1}


def test_equal_values_and_odd_names_stay_apart():
    names = ["user_id", "user_age", "emp.var.rate", "class", "model_config", "_x", "颜色", "A", "a"]
    encoder = build(table(**{name: ["red", "blue"] for name in names}))
    [row] = encoded(encoder, dict.fromkeys(names, "red"))
    assert [encoder.fields[at].name for at in encoder.field_of[list(row)]] == names


@pytest.mark.parametrize("cell", [None, "", " ", "NA", "N/A", "null", "?", "#N/A", float("nan")])
def test_a_missing_value_has_its_own_feature(cell):
    encoder = build(table(colour=["red", "blue"], size=[1.5, 2.5]))
    assert named(encoder, "colour", cell) == named(encoder, "size", cell) == {"(missing)": 1}
    assert encoder.encode_rows([{"colour": cell, "size": cell}])[1] == []


def test_na_is_a_value_among_country_codes_only():
    encoder = build(table(country=["US", "NA", "DE", ""], sex=["M", "F", "NA", "M"]))
    assert named(encoder, "country", " NA") == {"NA": 1}
    assert named(encoder, "sex", "NA") == {"(missing)": 1}


def test_unseen_values_and_absent_required_keys_are_reported():
    encoder = build(table(colour=["red", "blue"], cut=["slim", None], size=[1, 2]))
    rows, unknown = encoder.encode_rows([{"colour": "red", "size": 1}, {"colour": "pink"}])
    assert unknown == [UnseenCell(1, "colour", "pink"), UnseenCell(1, "size", None, absent=True)]
    assert {encoder.field("colour").fallback, encoder.field("cut").missing} < set(as_dicts(rows)[1])


@pytest.mark.parametrize("cell", [["red"], {"a": 1}, "\ud800", np.timedelta64(1, "M")])
def test_an_unreadable_category_names_its_row_and_field(cell):
    with pytest.raises(CellError) as caught:
        build(table(colour=["red", "blue"])).encode_rows([{"colour": "red"}, {"colour": cell}])
    assert (caught.value.row, caught.value.field) == (1, "colour")


def test_a_nul_in_a_cell_does_not_shift_the_other_fields():
    encoder = build(table(a=["x", "x\0y"], b=["y", "z"]))
    assert named(encoder, "a", "x\0y") != named(encoder, "a", "x")
    assert dict(encoder.feature_names("b"))["z"] in encoded(encoder, {"a": "x\0y", "b": "z"})[0]


def test_singletons_train_the_fallback_and_stay_in_the_vocabulary():
    encoder = build(table(tag=["common"] * 5 + [f"rare{n}" for n in range(25)]))
    rows, unknown = encoder.encode_rows([{"tag": "rare7"}])
    fallback = encoder.field("tag").fallback
    assert (rows.indices.tolist(), unknown, encoder.n_features) == ([fallback], [], 3)
    assert len(encoder.values("tag")) == 26
    assert encoder.untrained_fallbacks.tolist() == [encoder.field("tag").missing]


def test_a_few_singletons_keep_their_own_features_unless_min_count_says_otherwise():
    rows = table(tag=["a", "a", "b", "c"])
    assert named(build(rows), "tag", "b") == {"b": 1}
    assert named(build(rows, min_count=2), "tag", "b") == {"(other)": 1}


def test_items_are_never_pooled():
    rows = [{"shopper": "a", "thing": n} for n in range(30)]
    encoder = build(rows, target=None, task="ranking", item_field="thing")
    assert named(encoder, "thing", 7) == {"7": 1}
    assert encoder.encode_labelled(chunk_of(rows)).targets.tolist() == [1] * 30


@pytest.mark.parametrize("limit", [{"max_values": 40}, {"max_features": 40}])
def test_a_pruned_vocabulary_keeps_frequent_values_and_is_open(limit):
    tags = [f"t{n}" for n in range(100) for _ in range(9 if n < 10 else 2)]
    encoder = build(table(tag=tags, small=["a", "b"] * 135), **limit)
    assert {f"t{n}" for n in range(10)} == set(encoder.values("tag", 10))
    assert encoder.field("tag").size <= 40
    assert [field.open for field in encoder.fields] == [True, False]
    assert "most frequent" in encoder.notes[0]
    assert encoder.means.sum() == pytest.approx(2)


def test_lists_ignore_order_and_repeats():
    encoder = build(table(tags=["red|blue", "red", "green|red", ""]))
    for cell in (["red", "blue"], ["blue", "red", "blue", None], "blue | red"):
        assert named(encoder, "tags", cell) == {"red": 0.5, "blue": 0.5}
    assert named(encoder, "tags", []) == {"(missing)": 1}
    assert encoder.encode_rows([{"tags": ["red", "pink"]}])[1] == [UnseenCell(0, "tags", "pink")]


def test_a_long_list_is_encoded_once_over():
    tags = [f"t{n}" for n in range(3000)]
    encoder = build(table(tags=[tags, tags[::-1]]))
    assert named(encoder, "tags", tags * 2) == pytest.approx(dict.fromkeys(tags, 1 / 3000))


def test_growth_appends_new_values_and_frees_pooled_ones_that_recur():
    old = build(table(user=["A", "B"] * 3 + [f"once{n}" for n in range(20)], age=[20, 40] * 13))
    new = grow(old, table(USER=["C", "C", "once3", "A"], age=[30, 30, 20, 20]))
    for row in ({"user": "A", "age": 25}, {"user": "B", "age": 40}, {"user": "once4", "age": 1}):
        assert encoded(new, row) == encoded(old, row)
    assert min(dict(new.feature_names("user"))[user] for user in ("C", "once3")) >= old.n_features
    assert np.array_equal(new.group_of[: old.n_features], old.group_of)
    assert new.means[dict(new.feature_names("user"))["A"]] == pytest.approx(4 / 30)


def test_growth_refuses_rows_that_lack_a_required_field():
    with pytest.raises(DataError, match="lack the model's fields 'b'"):
        grow(build(table(a=["x", "y"], b=["x", "y"])), table(a=["x", "z"]))


def test_names_match_whatever_their_case_and_spaces(tmp_path):
    rows = table(**{"Shirt Size": [1, 2], "colour": ["red", "blue"]})
    encoder = build(rows, target="Y", categorical=["shirt size"])
    found, unknown = encoder.encode(chunk_of(written(tmp_path, "COLOUR,shirtsize,z\nred,1,0\n")))
    assert (as_dicts(found), unknown) == (encoded(encoder, rows[0]), {})


def test_a_file_falls_back_and_counts_but_must_share_a_field():
    encoder = build(table(a=["x", "y"], b=["x", "y"]))
    assert encoder.encode(chunk_of([{"a": "x"}, {"a": "new"}]))[1] == {"a": 1, "b": 2}
    with pytest.raises(DataError, match="none of the model's fields"):
        encoder.encode(chunk_of([{"c": 1}]))


@pytest.mark.parametrize("option", ["drop", "categorical", "numeric", "multi", "open"])
def test_an_option_that_names_no_column_suggests_one(option):
    with pytest.raises(OptionError, match="Did you mean 'colour'"):
        build(table(colour=["red", "blue"]), **{option: ["color"]})


def test_accents_and_hard_spaces_have_one_spelling():
    encoder = build(table(city=["S\u00e3o Paulo", "Sa\u0303o\u00a0Paulo"]))
    assert encoder.values("city") == ["S\u00e3o Paulo"]
    assert named(encoder, "city", "Sa\u0303o Paulo") == {"S\u00e3o Paulo": 1}


def test_values_that_look_alike_are_kept_apart_and_reported():
    encoder = build(table(country=["DE", "DE", "de", "FR"]))
    assert encoder.field("country").size == 3
    assert encoder.notes == ["Column 'country' keeps apart values that look alike: 'DE', 'de'."]
