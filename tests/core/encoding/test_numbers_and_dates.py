import math
from datetime import datetime

import numpy as np
import pytest
from encoding_support import as_dicts, build, chunk_of, encoded, grow, kinds, named, table, written

from fm_core.data.csr import as_matrix
from fm_core.encoding.parsing.cells import CellError
from fm_core.encoding.parsing.dates import date_text, parse_date
from fm_core.encoding.parsing.numbers import parse_number
from fm_core.errors import DataError


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1,5", 1.5),
        ("1.234,5", 1234.5),
        ("1,234.5", 1234.5),
        ("1,234,567", 1234567),
        ("1 234,567", 1234.567),
        ("1'234.50", 1234.5),
        ("0,125", 0.125),
        ("12,34,567", 1234567),
        ("$1,200.00", 1200),
        ("-€3", -3),
        ("3,50 €", 3.5),
        ("(12.5)", -12.5),
        ("\u22124", -4),
        ("12.5%", 0.125),
        ("1,5E3", 1500),
        (".5", 0.5),
        ("+7", 7),
    ],
)
def test_numbers_are_read_as_people_write_them(text, number):
    assert parse_number(text, None) == number


@pytest.mark.parametrize("text", ["1.2.3", "1,2,3", "12 kg", "inf", "1e999", "1_000", "--1", "."])
def test_other_text_is_no_number(text):
    assert math.isnan(parse_number(text, "."))


@pytest.mark.parametrize(
    ("text", "options", "high"),
    [
        ("y;x\n0;1.234\n1;2,5\n", {}, 1234),
        ("y;x\n0;1.234\n1;0.5\n", {}, 1.234),
        ("y;x\n0;1,234\n1;1\n", {}, 1.234),
        ("y;x;z\n0;1.234;0,5\n1;1;1\n", {}, 1234),
        ('y,x\n0,"1,234"\n1,1\n', {}, 1234),
        ("y\tx\n0\t1.234\n1\t1\n", {}, 1.234),
        ("y\tx\n0\t1,234\n1\t1\n", {"decimal": ","}, 1.234),
        ("y\tx\n0\t1,234\n1\t1\n", {"decimal": "."}, 1234),
    ],
)
def test_a_number_with_two_readings_follows_its_table(tmp_path, text, options, high):
    path = written(tmp_path, text)
    encoder = build(path, **options)
    assert encoder.field("x").describe()["high"] == high
    [from_file, _] = as_dicts(encoder.encode(chunk_of(path), only=["x"])[0])
    assert [from_file] == as_dicts(encoder.encode_rows([{"x": high}], only=["x"])[0])


@pytest.mark.parametrize("text", ["y\tx\n0\t1,234\n1\t1\n", "y;x\n0;1.234\n1;1\n"])
def test_a_number_that_nothing_settles_is_refused(tmp_path, text):
    with pytest.raises(DataError, match=r"column 'x'.*decimal or a thousands mark"):
        build(written(tmp_path, text))


def test_a_file_to_predict_may_use_the_other_decimal_mark(tmp_path):
    encoder = build(written(tmp_path, "y,x\n0,0.5\n1,2.125\n"))
    rows, _ = encoder.encode(chunk_of(written(tmp_path, "y;x\n0;1,125\n", "other.csv")))
    assert as_dicts(rows) == encoded(encoder, {"x": 1.125})


def test_an_unparsed_token_is_missing_and_reported():
    encoder = build(table(price=["1", "2.5", "oops", "4"]))
    assert kinds(encoder) == {"price": "numeric"}
    assert "'oops'" in encoder.notes[0]
    assert named(encoder, "price", "oops") == {"(missing)": 1}
    assert encoder.encode(chunk_of([{"price": "oops"}, {"price": "other"}]))[1] == {"price": 1}


def test_numbers_among_many_words_are_categories_with_a_note():
    encoder = build(table(seat=["1", "2", "3", "4", "5", "A1", "B2", "C3"]))
    assert kinds(encoder) == {"seat": "categorical"}
    assert "taken as categories" in encoder.notes[0]


@pytest.mark.parametrize("cell", ["cheap", True, [1], math.inf, 10**400, "1,234"])
def test_a_request_with_no_clear_number_is_refused(cell):
    with pytest.raises(CellError, match="Field 'price'"):
        build(table(price=[1, 2, 3, 4])).encode_rows([{"price": cell}])


def test_x_is_small_whatever_the_scale():
    rng = np.random.default_rng(0)
    price, ratio = rng.normal(30_000, 900, 200).tolist(), rng.random(200).tolist()
    rows = table(price=[*price, 0], ratio=[*ratio, 0], huge=[*ratio, 1e300], flat=[0] * 201)
    encoder = build(rows)
    extremes = [dict.fromkeys(rows[0], number) for number in (1e300, -1.7e308, 5e-324)]
    assert np.abs(encoder.encode_rows(rows + extremes)[0].values).max() < 20


def test_the_basis_can_draw_a_u():
    ages = np.random.default_rng(0).uniform(18, 80, 600)
    rows = table(age=ages.tolist())
    encoder = build(rows)
    design = as_matrix(encoder.encode_rows(rows)[0], encoder.n_features).toarray()
    curve = ((ages - 50) / 30) ** 2
    assert np.abs(design @ np.linalg.lstsq(design, curve, rcond=None)[0] - curve).max() < 0.1


@pytest.mark.parametrize("rows_each", [3, 40])
def test_an_undeclared_integer_id_gets_a_feature_for_each_value(rows_each):
    random = np.random.default_rng(0)
    ids = random.choice(10**6, 200, replace=False).tolist()
    encoder = build(table(x=ids * rows_each))
    assert kinds(encoder) == {"x": "numeric"}, "nothing in the name or the digits marks an id"
    assert all(named(encoder, "x", id_)[f"exactly {id_}"] == 1 for id_ in ids)
    rows, _ = encoder.encode_rows([{"x": id_} for id_ in ids])
    design, effects = as_matrix(rows, encoder.n_features).toarray(), random.normal(size=200)
    assert design @ np.linalg.lstsq(design, effects, rcond=None)[0] == pytest.approx(
        effects, abs=1e-6
    )


@pytest.mark.parametrize("cells", [list(range(200)), [n + 0.5 for n in range(200)] * 3])
def test_numbers_that_never_recur_or_have_fractions_are_not_taken_for_ids(cells):
    labels = dict(build(table(x=cells)).feature_names("x"))
    assert {label.split()[0] for label in labels} == {"trend", "near", "(missing)"}


def test_the_linear_encoding_is_one_standardised_term_that_extrapolates():
    encoder = build(table(x=[10, 30]), numeric_encoding="linear")
    assert named(encoder, "x", 120) == {"trend": 10}
    assert encoder.field("x").describe()["trend"] == {"centre": 20, "scale": 10}
    with pytest.raises(CellError, match="too far"):
        encoder.encode_rows([{"x": 1e300}])


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2024-03-05", "2024-03-05"),
        ("2024/3/5", "2024-03-05"),
        ("05.03.2024", "2024-03-05"),
        ("25/03/24", "2024-03-25"),
        ("3/25/2024 2:30 PM", "2024-03-25T14:30:00"),
        ("2024-03-05T23:30:00-02:00", "2024-03-06T01:30:00"),
        ("5-Mar-24", "2024-03-05"),
        ("March 5th, 2024", "2024-03-05"),
        ("2024-03-05 7:05", "2024-03-05T07:05:00"),
        ("Tue, 05 Mar 2024 10:00:00 GMT", "2024-03-05T10:00:00"),
        ("9:15", "1970-01-01T09:15:00"),
    ],
)
def test_dates_are_read_as_people_write_them(text, moment):
    assert date_text(parse_date(text, None)) == moment


@pytest.mark.parametrize(
    "text", ["1.2.10", "2024-13-01", "May", "31/02/2024", "market 12 20", "12"]
)
def test_other_text_is_no_date(text):
    assert math.isnan(parse_date(text, True))


def test_a_date_gives_time_month_weekday_and_hour():
    encoder = build(table(at=["2024-01-01 08:00", "2024-03-05 17:30", "", "2023-12-31 23:00"]))
    features = named(encoder, "at", "2024-03-05T17:30")
    assert {"month 3", "weekday 2", "hour 17", "near 2024-03-05"} < set(features)
    assert named(encoder, "at", datetime(2024, 3, 5, 17, 30)) == features
    with pytest.raises(CellError, match="not a date"):
        encoder.encode_rows([{"at": "yesterday"}])


def test_the_order_of_day_and_month_is_learned_or_asked_for():
    learned = build(table(day=["01/02/2024", "25/03/2024"]))
    assert named(learned, "day", "01/02/2024") == named(learned, "day", "2024-02-01")
    unclear = table(day=["01/02/2024", "03/04/2024"])
    with pytest.raises(DataError, match=r"column 'day'.*day_first"):
        build(unclear)
    assert build(unclear, day_first=False).field("day").describe()["low"] == "2024-01-02"


def test_growth_follows_time_into_new_months():
    old = build(table(day=["2024-01-01", "2024-02-01"]))
    new = grow(old, table(day=["2024-05-06", "2024-05-06"]))
    assert {"month 5", "near 2024-05-06"} < set(named(new, "day", "2024-05-06"))
    assert encoded(new, {"day": "2024-01-15"}) == encoded(old, {"day": "2024-01-15"})


def test_pruning_leaves_a_number_s_distribution_in_place():
    cells = [0.0] * 1000 + np.random.default_rng(0).uniform(1, 2, 3000).tolist()
    [field] = build(table(x=cells), max_values=300, numeric_encoding="linear").fields
    assert field.describe()["trend"]["centre"] == pytest.approx(np.mean(cells), abs=0.05)
    assert field.required
