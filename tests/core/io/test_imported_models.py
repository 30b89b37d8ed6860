import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from locations import FIXTURES

import fm_core
from fm_core.errors import DataError, OptionError
from fm_core.io.imported_models import import_text_model, is_text_model

FOLDER = FIXTURES / "text_models"
XLEARN_FM = FOLDER / "xlearn-fm-binary-normalised.txt"
LIBFM = FOLDER / "libfm-fm-binary-probit.txt"
RECORDED = {
    "normalised": {"normalised": True},
    "plain": {"normalised": False},
    "logistic": {"link": "logistic"},
    "probit": {"link": "probit"},
}

pytestmark = pytest.mark.filterwarnings("ignore::fm_core.errors.DataWarning")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.txt")), ids=lambda path: path.stem)
def test_an_imported_model_reproduces_its_tools_predictions(path, tmp_path):
    _, kind, task, setting = path.stem.split("-")
    import_text_model(path, task=task, **RECORDED[setting]).save(tmp_path / "model.fm")
    model = fm_core.load(tmp_path / "model.fm")
    model.warm()
    rows = FOLDER / ("rows.libffm" if kind == "ffm" else "rows.libsvm")
    entries = [line.split()[1:] for line in rows.read_text().splitlines()]
    dicts = [dict(entry.rsplit(":", 1) for entry in row) for row in entries]
    expected = np.loadtxt(path.with_suffix(".out"))
    assert model.predict(rows) == pytest.approx(expected, abs=1e-4)
    assert model.predict(dicts) == pytest.approx(expected, abs=1e-4)
    assert is_text_model(path) and not is_text_model(tmp_path / "model.fm")


def test_weights_and_factors_read_out_as_the_file_has_them():
    lines = dict(line.split(":") for line in XLEARN_FM.read_text().splitlines())
    model = import_text_model(XLEARN_FM, task="binary", normalised=True)
    assert model.weights("features")["4"] == pytest.approx(float(lines["i_4"]))
    assert model.factors("features")["4"] == pytest.approx([*map(float, lines["v_4"].split())])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#pairwise interactions Vj,f\n1 2\n3 4\n", 22),
        ("#global bias W0\r\n5\r\n#pairwise interactions Vj,f\r\n1 2\r\n3 4\r\n", 27),
        ("#unary interactions Wj\n1\n3\n#pairwise interactions Vj,f\n\n\n", 7),
    ],
)
def test_libfm_may_leave_out_any_section(tmp_path, text, expected):
    (tmp_path / "model").write_bytes(text.encode())
    model = import_text_model(tmp_path / "model", task="regression")
    assert model.predict({"0": 1, "1": 2}) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("path", "options", "asked"),
    [
        (XLEARN_FM, {}, "task.*normalised"),
        (XLEARN_FM, {"task": "binary"}, "normalised"),
        (XLEARN_FM, {"task": "binary", "normalised": True, "link": "probit"}, "Omit link"),
        (LIBFM, {"task": "binary"}, "link"),
        (LIBFM, {"task": "regression", "normalised": True}, "Omit normalised"),
    ],
)
def test_import_asks_for_what_the_file_does_not_record(path, options, asked):
    with pytest.raises(OptionError, match=asked):
        import_text_model(path, **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "not a text model"),
        ("bias: 0\ni_0: -nan\n", "line 2: .* finite"),
        ("bias: 0\ni_0: 1\ni_999999999: 1\n", "line 3: out of order"),
        ("bias: 0\ni_0: 1\ni_1: 1\nv_0: 1 2\nv_1: 1\n", "line 5: expected 2 numbers"),
        ("bias: 0\ni_0: 1\ni_1: 1\nv_0: 1 2\n", "incomplete"),
    ],
)
def test_a_damaged_model_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "model").write_text(text)
    with pytest.raises(DataError, match=cause):
        import_text_model(tmp_path / "model", task="regression", normalised=False)


@pytest.mark.parametrize("path", [XLEARN_FM, FOLDER / "xlearn-ffm-binary-plain.txt", LIBFM])
@settings(max_examples=40)
@given(
    st.floats(0, 1),
    st.sampled_from([0, 1, 3, 40, 10_000]),
    st.binary(max_size=3) | st.text("019_:iv \n#", max_size=4).map(str.encode),
)
def test_any_damage_gives_a_model_or_a_clear_error(tmp_path_factory, path, place, cut, inserted):
    content, damaged = path.read_bytes(), tmp_path_factory.getbasetemp() / "damaged"
    at = int(place * len(content))
    damaged.write_bytes(content[:at] + inserted + content[at + cut :])
    with contextlib.suppress(DataError):
        import_text_model(damaged, task="regression", normalised=False).warm()
