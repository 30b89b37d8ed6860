"""The data behind the console's charts."""

from hypothesis import given
from hypothesis import strategies as st

from app.console.charts import MAX_FIELDS, Axis, report_charts


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32) | st.integers(0, 10**6), min_size=1))
def test_an_axis_covers_its_values_with_a_few_ticks(values):
    axis = Axis("loss", values)
    assert 2 <= len(axis.ticks) <= 8
    assert all(-1e-6 <= axis.position(value) <= 1 + 1e-6 for value in values)


def test_a_count_of_epochs_gets_whole_ticks():
    assert Axis("epoch", [1, 2]).ticks == [1, 2]


def test_a_wide_model_shows_its_strongest_fields_first():
    names = [f"field {number}" for number in range(60)]
    table = [[row * column for column in range(60)] for row in range(60)]
    report = {
        "importance": {name: number for number, name in enumerate(names)},
        "interactions": {"fields": names, "table": table},
    }
    charts, strongest = report_charts(report, "binary"), names[::-1][:MAX_FIELDS]
    assert [name for name, _ in charts["importance"]["bars"]] == strongest
    assert charts["interactions"]["names"] == strongest
    assert charts["interactions"]["rows"][0][1] == 59 * 58


def test_points_that_are_not_finite_are_left_out():
    losses = [0.5, None, float("inf"), 0.4]
    curve = [{"step": step, "loss": loss} for step, loss in enumerate(losses)]
    charts = report_charts({"curve": curve, "chosen": {}}, "binary")
    assert charts["learning"]["points"] == [(0, 0.5), (3, 0.4)]
