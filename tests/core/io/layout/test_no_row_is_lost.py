import csv
import io
import random

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fm_core
from fm_core.errors import DataError, DataWarning, OptionError
from fm_core.io.prediction_writer import write_predictions

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")
any_block_size = pytest.mark.parametrize("block_bytes", [9, 1 << 20])


def rows_of(table):
    return [list(row) for row in zip(*table.values(), strict=True)]


@pytest.fixture(scope="module")
def model(train):
    return train([{"colour": "rgb"[n % 3], "y": n % 3} for n in range(60)], target="y")


@pytest.mark.parametrize("columns", [["colour"], ["colour", "id"]])
@pytest.mark.parametrize("form", [{}, {"sep": "\t"}, {"sep": ";"}, {"quoting": csv.QUOTE_ALL}])
@pytest.mark.parametrize("empty", [0, 1, 2])
def test_a_row_of_empty_cells_gets_a_prediction(model, saved, columns, form, empty):
    frame = pd.DataFrame({"colour": ["r", "g", "b"], "id": ["x", "y", "z"]})[columns]
    frame.loc[empty] = None
    path = saved(frame.to_csv(index=False, **form) + "\n")
    expected = model.predict(frame)
    assert len(expected) == 3 and model.predict(path) == pytest.approx(expected)
    write_predictions(model, path, out := io.BytesIO(), keep=["colour"])
    written = pl.read_csv(out.getvalue()).fill_null("")
    assert written["colour"].to_list() == frame["colour"].fillna("").to_list()
    assert written["prediction"].to_numpy() == pytest.approx(expected)


def test_blank_lines_that_could_be_rows_are_counted(model, saved, told):
    with pytest.warns(DataWarning, match="skipped 2 blank lines"):
        assert len(model.predict(saved("colour\nr\n\n\ng"))) == 2
    assert "1 blank line" in told(saved("a,b,c\nx,1,2\n,\ny,3,4\n"))
    for clean in ("colour\nr\ng", "colour\r\nr\r\n", "colour\n", "a,b\nx,1\n\ny,2\n"):
        assert not told(saved(clean))


def test_whatever_is_skipped_is_in_the_report_and_told_in_prediction(train, saved):
    body = "".join(f"{'rgb'[n % 3]},{n},{n % 3}\n" for n in range(60))
    path = saved(f"Sales\n\ncolour,size,y\n,(cm),\n,,\n{body}\n,,\nTotal,1770,60\n,,\n")
    model = train(path, target="y")
    assert model.report["rows"] == 60
    notes = " ".join(model.report["notes"])
    assert all(word in notes for word in ("titles", "units", "totals", "1 row with an empty"))
    for use in (model.predict, model.evaluate, lambda p: write_predictions(model, p, io.BytesIO())):
        with pytest.warns(DataWarning) as caught:
            use(path)
        said = " ".join(str(warning.message) for warning in caught)
        assert all(word in said for word in ("titles", "units", "totals"))


def test_evaluate_counts_the_rows_that_it_cannot_measure(model, saved):
    with pytest.warns(DataWarning, match=r"not measured \(2\)"):
        model.evaluate(saved("colour,y\nr,0\n,\ng,\nb,2\n"))


def test_ranking_reports_the_empty_rows_that_it_skips(saved):
    path = saved("user,item\n,\n" + "".join(f"u{n % 7},i{n % 5}\n" for n in range(60)))
    report = fm_core.train(path, task="ranking", item_field="item", epochs=1).report
    assert report["rows"] == 60 and "Skipped 1 empty row." in report["notes"]


@any_block_size
@pytest.mark.parametrize("last", ["sum,4,1", "sum,,1", "Total,1.79,0", "sum,0,0"])
def test_a_last_row_that_does_not_add_up_is_data(read, saved, last, block_bytes):
    table = read(saved(f"op,x,y\nmin,1.5,1\nmax,2,0\nmean,3,1\n{last}\n"), block_bytes)
    assert rows_of(table)[-1] == last.split(",")


@any_block_size
@pytest.mark.parametrize("last", ["sum;1.206,5;2", "Total;;2", "Summe;1206,50 €;", "Total;402;"])
def test_a_last_row_of_totals_is_skipped(read, saved, last, block_bytes):
    text = f"op;x;y\nmin;1.201,5;1\nmax;2;0\nmean;3;1\n{last}"
    assert read(saved(text), block_bytes)["op"] == ["min", "max", "mean"]


@any_block_size
def test_a_word_that_is_a_category_far_above_heads_no_totals(read, saved, block_bytes):
    assert len(read(saved("op,n\ntotal,1\nsome,2\nnone,3\ntotal,6\n"), block_bytes)["n"]) == 4


@pytest.mark.parametrize(
    ("header", "names"),
    [("user,,label", ["user", "column_2", "label"]), ("user,item,", ["user", "item", "column_3"])],
)
def test_a_header_with_an_unnamed_column_stays_the_header(read, saved, header, names):
    rows = [["ann", "red", "yes"], ["bob", "blue", "no"], ["cy", "red", "yes"]]
    table = read(saved("\n".join([header, *map(",".join, rows)])))
    assert list(table) == names and rows_of(table) == rows


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("user,,label\nann,red,yes\nbob,blue,no", "user column_2 label"),
        ("user,,,label\nann,1,2,0\nbob,3,4,1", "user column_2 column_3 label"),
        ("Who,,What\nuser,colour,label\n" + "ann,red,yes\nbob,blue,no\n" * 4, "user colour label"),
        ("0,1,2\n0.5,1.5,1\n2.5,3.5,0", "0 1 2"),
        ("land,2019,2020\nDE,1,2\nFR,3,4", "land 2019 2020"),
        ("land,2024\nDE,1\nFR,3", "land 2024"),
        ("user,10,20\nu1,1,2\nu2,3,4", "user 10 20"),
        ("C1,C2,I1\nab1,cd2,5\nef3,gh4,6", "C1 C2 I1"),
        ("user1,user2,match\n" + "user7,user9,yes\nuser3,user8,no\n" * 3, "user1 user2 match"),
        ("A3X9,B00K1,5.0\nA7YZ2Q,0439886341,1.0", "column_1 column_2 column_3"),
        ("page,click\nhome,click\ncart,skip", "page click"),
        ("a,b\n-,?\n1,2\n3,4", "a b"),
    ],
)
def test_the_header_is_found(read, saved, told, text, names):
    assert list(read(saved(text))) == names.split()
    assert "units" not in told(saved(text))


@any_block_size
@pytest.mark.parametrize("delimiter", ["\t", ",", " ", "::", ";", "|", "  "])
@pytest.mark.parametrize("first", ["196 242 3", "1 1 1", "1 2 3", "u7 i9 4.5", "ann Heat 5"])
def test_a_ratings_file_without_a_header_keeps_every_row(
    read, saved, first, delimiter, block_bytes
):
    rows = [first.split(), *([*first.split()[:2], rating] for rating in ("2", "3.5", "4"))]
    table = read(saved("".join(delimiter.join(row) + "\n" for row in rows)), block_bytes)
    assert list(table) == ["column_1", "column_2", "column_3"] and rows_of(table) == rows


@given(st.integers(0, 10**6), st.sampled_from(["\t", ",", "::"]), st.booleans())
def test_random_ratings_keep_every_row_with_or_without_a_header(read, saved, seed, mark, named):
    chance = random.Random(seed)
    makers = [
        lambda: str(chance.randrange(1, 3000)),
        lambda: f"u{chance.randrange(500)}",
        lambda: chance.choice(["red", "green", "blue"]),
        lambda: f"2024-01-{chance.randint(10, 28)}",
        lambda: chance.choice(["", "NA", f"{chance.gauss(0, 1):.3f}"]),
    ]
    columns = [*chance.choices(makers, k=3), lambda: str(chance.randint(1, 5))]
    rows = [[make() for make in columns] for _ in range(30)]
    lines = [["a", "b", "c", "rating"]] * named + rows
    assert rows_of(read(saved("\n".join(map(mark.join, lines))))) == rows


def test_training_says_that_a_file_has_no_header(train, saved):
    path = saved(
        "".join(f"{n % 7 + 1}::{n % 9 + 1}::{n % 7 + n % 9}\n" for n in range(60)), "r.dat"
    )
    with pytest.raises(OptionError, match=r"column_3.*no header"):
        train(path, target="rating")
    report = train(path, target="column_3").report
    assert report["rows"] == 60 and "no header" in report["notes"][0]


@any_block_size
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "titles",
    [
        ['"Best buy', "plain", 'a 5 inch"', "last"],
        ['"Weird Al" Yankovic', 'say "hi"', "x"],
        ['"', '"', "x"],
        ["x", '"open to the end', "y"],
        ['"one', '"two', '"three', 'four"'],
    ],
)
def test_stray_quotes_between_tabs_are_text(read, saved, titles, line_end, block_bytes):
    rows = [[f"u{n}", title, str(n)] for n, title in enumerate(titles)]
    text = line_end.join(map("\t".join, [["user", "title", "y"], *rows]))
    assert rows_of(read(saved(text), block_bytes)) == rows


def test_stray_quotes_between_commas_merge_no_rows_silently(read, saved, told):
    def text(between):
        return 'user,title,y\nu1,"Best,1\n' + "u2,plain,0\n" * between + 'u3,5",1\n'

    with pytest.raises(DataError, match="line 2: a quote"):
        read(saved(text(between=8)))
    assert "line 2: read lines that look like rows" in told(saved(text(between=0)))


@any_block_size
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_backslash_may_escape_a_quote(read, saved, quoting, block_bytes):
    cells = ['say "hi"', 'a "b", c', '5"', "plain", '"two"\nlines', 'back\\slash "x", y', '7"']
    rows = [[f"u{n}", cell, str(n)] for n, cell in enumerate(cells)]
    writer = csv.writer(text := io.StringIO(), doublequote=False, escapechar="\\", quoting=quoting)
    writer.writerows([["user", "text", "y"], *rows])
    assert rows_of(read(saved(text.getvalue()), block_bytes)) == rows


def test_a_backslash_before_a_closing_quote_is_text(read, saved):
    assert read(saved('path,y\n"C:\\a, b\\",1\n"D:\\",2\n'))["path"] == ["C:\\a, b\\", "D:\\"]
