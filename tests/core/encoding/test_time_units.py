"""Numbers that stand for moments, and the calendar."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fm_core
from benchmarks.planted import log
from fm_core.encoding.parsing import calendar
from fm_core.encoding.parsing.columns import parse_date_column
from fm_core.encoding.parsing.dates import parse_date
from fm_core.encoding.parsing.numbers import DecimalEvidence, Notation

ROWS = log("weekly", 0, binary=False, days=35, rows_a_day=30)
QUICK = {"target": "y", "solver": "als", "rank": 2, "l2": 5, "epochs": 5}
AT = pl.col("at")


def kind_of(column, name, **options):
    model = fm_core.train(ROWS.select("y", column.alias(name)), **QUICK, **options)
    return model.report["fields"][0]["kind"]


@pytest.mark.parametrize(
    ("name", "written"),
    [
        *(("x", AT.dt.epoch(unit)) for unit in ("s", "ms", "us", "ns")),
        ("created_at", AT.dt.epoch("s").cast(str)),
        ("Order Date", AT.dt.epoch("s") / 86_400 + 25_569),
    ],
    ids=["s", "ms", "us", "ns", "text", "serial"],
)
def test_numbers_that_are_moments_train_and_predict_as_iso_text_does(name, written):
    def rows(column):
        return ROWS.select("y", "user_id", column.alias(name))

    text, numbers = rows(AT.dt.strftime("%F %T")), rows(written)
    expected, model = (fm_core.train(table[:800], **QUICK) for table in (text, numbers))
    assert model.report["fields"] == expected.report["fields"]
    assert model.report["split"] == expected.report["split"]
    for table in (numbers, numbers.to_dicts(), text, text.to_dicts()):
        assert model.predict(table) == pytest.approx(expected.predict(text), abs=1e-3)
    assert fm_core.update(model, numbers[800:]).report["fields"][1]["high"] > "2024-02-04"


def test_dates_written_as_one_number_are_read_under_a_dates_name():
    days = AT.dt.strftime("%Y%m%d").cast(int)
    assert (kind_of(days, "date"), kind_of(days, "amount")) == ("datetime", "numeric")


@pytest.mark.parametrize(
    ("name", "column", "options", "kind"),
    [
        ("salary", AT.dt.epoch("s") / 86_400 + 25_569, {}, "numeric"),
        ("time", pl.int_range(pl.len()) * 10 + 30_000, {}, "numeric"),
        ("order_id", AT.dt.epoch("s"), {}, "categorical"),
        ("revenue", pl.int_range(pl.len()) * 10**6 + 9 * 10**8, {}, "numeric"),
        ("timestamp", AT.dt.epoch("s"), {"numeric": ["timestamp"]}, "numeric"),
        ("step", pl.int_range(pl.len()) // 30, {"time": "step"}, "datetime"),
    ],
)
def test_other_numbers_stay_what_they_are(name, column, options, kind):
    assert kind_of(column, name, **options) == kind


@given(st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30)))
def test_calendar_parts_match_pythons(moment):
    seconds = (moment - datetime(1970, 1, 1)) // timedelta(seconds=1)
    found = calendar.parts(np.array([seconds], float))[1:4, 0]
    assert found.tolist() == [moment.month, moment.isoweekday(), moment.hour]


@given(st.integers(1, 2000), st.sampled_from([7, 91, 364]))
def test_a_far_day_takes_the_forecast_of_its_weekday(ahead, horizon):
    found = calendar.parts(np.array([86_400.0 * ahead]), 0, horizon)[-1, 0]
    assert 1 <= found <= horizon and found % 7 == ahead % 7
    assert found == ahead or ahead > horizon


@given(
    st.from_regex(
        r"(19|20)[0-9]{2}-[01][0-9]-[0-3][0-9][ T]"
        r"[0-2][0-9]:[0-6][0-9]:[0-6][0-9](\.[0-9]{1,7})?Z?",
        fullmatch=True,
    )
)
def test_many_timestamps_parse_as_one_does(text):
    found = parse_date_column(
        "at", pl.Series([text] * 200), Notation(), DecimalEvidence(None, list)
    )
    assert found.numbers[0] == pytest.approx(parse_date(text, None), abs=1e-6, nan_ok=True)
