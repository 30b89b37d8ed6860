"""The fast path answers every valid body as the ordinary route does, and declines every other."""

import json
import math
import random

import custom_fields
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from service_kit import QUICK

import fm_core
from app.errors import APIError
from app.fastpath.predictor import FastPredictor
from app.service import Service
from app.serving.admission.work import Work
from app.serving.schemas import PredictRequest
from app.serving.scorer import Scorer
from app.settings import Settings
from fm_core.encoding.rows import json_texts
from fm_core.storage.registry import Registry

pytestmark = pytest.mark.usefixtures("no_deadlines")
EXAMPLES = settings(max_examples=150, suppress_health_check=list(HealthCheck))

COLUMNS = {
    "colour": ["black", "red", "7", "a b", 'a"b', "é"],
    "user": ["u1", "u2", "-7", "0", None],
    "member": [True, False],
    "launch": ["2024-01-31", "2024-02-01"],
    "价格": [0.3, 1.234, 30, 12.5, 0],
    "weight": ["1,5", "2,25", "1.234,5", None],
    "flag": [0, 1],
    "tags": [["a"], ["a", "b"], ["7", "true", "é"]],
    "extras": [["x", "y"], ["x"], None],
    "seen": ["2024-01-31T05:30:00", "2024-02-29 17:00", "2024-03-05", "2024-06-01T09:00:00Z"],
    "paint": ["#102030", "#ff0000", "#00ff80"],
    "release": ["release-1.2", "release-2.0"],
}
TEXTS = [
    *["", " ", "new", " black", "black ", "NA", "null", "TRUE", "true", "1", "0", "?", "e\u0301"],
    *["7.0", "7,00", "07", "-0", "-0.0", "1.234", "1,234", "1e3", "$5", "12", "0.1", "x" * 41],
    *["a|b", "a|", "|", "a|new|null", "a\\|b", "a\0", "\n", "a/b", "\x7f", "颜色", "😀", "{", "]"],
    *["2024-01-31T00:00:00", "2024-02-30", "31/01/2024", "01/02/2024", "5 March 2024", "05:30"],
    *["2031-07-01T12:00:00.25+02:00", "release-1.9", "release-3.1"],
]
TOKENS = [
    *["null", "true", "false", "7", "7.0", "-7", "0", "-0", "-0.0", "1e1", "1E-400", "1e39"],
    *["1e999", "NaN", "07", "1.", "-", "1-", "nul", "{}", "[[]]", "1706679000", "9" * 30],
    *['"\\u007c"', '"\\ud83d"', '"a\\|"', '"\\x"', '"\\u00|41"', '"\t"'],
]


def as_json(cells):
    return st.builds(json.dumps, cells, ensure_ascii=st.booleans())


NUMBERS = as_json(
    st.integers(-(2**70), 2**70) | st.floats(-1e6, 1e6) | st.decimals(places=3).map(str)
)
SCALARS = as_json(st.sampled_from(TEXTS) | st.text(max_size=9)) | st.sampled_from(TOKENS) | NUMBERS
ANY_CELL = SCALARS | st.lists(SCALARS, max_size=3).map(lambda items: f"[ {' ,'.join(items)}]")


@st.composite
def table_rows(draw):
    """A training row's JSON with a few cells changed or left out, and its keys in any order."""
    chance = random.Random(draw(st.integers(0, 999)))
    cells = {name: json.dumps(chance.choice(values)) for name, values in COLUMNS.items()}
    changes = st.dictionaries(st.sampled_from(list(COLUMNS)), ANY_CELL | st.none(), max_size=2)
    escapes, pairs = chance.random() < 0.5, list((cells | draw(changes)).items())
    chance.shuffle(pairs)
    written = (f"{json.dumps(k, ensure_ascii=escapes)}: {cell}" for k, cell in pairs if cell)
    return f"{{{', '.join(written)}}}"


def sparse_rows(prefix):
    keys = st.integers(0, 14).map(f"{prefix}{{}}".format)
    values = st.sampled_from(["1", "0.5", "null"]) | as_json(st.floats(-9, 9))
    odd = st.dictionaries(st.sampled_from(["007", "x", "1:", "2:3", "-1", "9" * 10]), SCALARS)
    rows = st.dictionaries(keys, values) | st.dictionaries(keys, SCALARS, max_size=2) | odd
    return rows.map(lambda row: "{" + ",".join(f'"{k}":{v}' for k, v in row.items()) + "}")


@st.composite
def batches(draw, model, rows):
    fallback = draw(st.sampled_from(["", ', "unknown": "fallback"']))
    several = st.lists(rows, min_size=1, max_size=3).map(",".join).map('"instances":[{}]'.format)
    form = draw(st.sampled_from([rows.map('"features": {}'.format), several]))
    parts = draw(st.lists(form, min_size=1, max_size=4))
    return [f'{{"model":"{model}",{part}{fallback}}}'.encode() for part in parts]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home, chance = tmp_path_factory.mktemp("untidy"), random.Random(0)
    rows = [
        {name: chance.choice(values) for name, values in COLUMNS.items()} | {"bought": number % 2}
        for number in range(300)
    ]
    kinds = {"categorical": ["user", "launch", "member"], "open": ["user", "extras"]}
    models = {"table": fm_core.train(rows, **QUICK, **kinds)}
    fields = {field.name: field for field in models["table"].encoder.fields}
    assert isinstance(fields["paint"], custom_fields.Colour) and fields["seen"].kind == "datetime"
    for name, prefix in (("libsvm", ""), ("libffm", "0:")):
        lines = (f"{n % 2} {prefix}{n % 7}:1 {prefix}{7 + n % 5}:2.5\n" for n in range(300))
        (home / name).write_text("".join(lines))
        models[name] = fm_core.train(home / name, solver="adagrad", rank=4, epochs=3)
    for name, model in models.items():
        Registry(home).publish(model, name)
    service = Service(Settings(home=home, max_value_length=40, max_listed_unknown=3, max_rows=50))
    for name in models:
        service.models.get(name)
    yield service
    service.close()


def ordinary(service, body):
    """The ordinary route's answer, or None for an error."""
    work = Work(service.dispatcher.scoring_steps(PredictRequest, Scorer.predict, body), 0)
    try:
        work.advance(math.inf)
    except APIError:
        return None
    return work.result


def counted(service, action):
    """Return the action's result, and what it added to the counts of rows and unseen values."""

    def totals():
        service.metrics.aggregate()
        found = service.metrics.totals().items()
        return {key: n for key, n in found if key[0] in ("fm_rows", "fm_unknown_values")}

    before, result = totals(), action()
    return result, {k: n - before.get(k, 0) for k, n in totals().items() if n != before.get(k)}


def check(service, bodies, may_decline):
    answers, counts = counted(service, lambda: FastPredictor(service).answer(bodies))
    answered = {body: answer for body, answer in zip(bodies, answers, strict=True) if answer}
    again = [body for body in bodies if body in answered]
    expected = counted(service, lambda: [ordinary(service, body) for body in again])
    assert ([answered[body] for body in again], counts) == expected
    for body in set(bodies) - answered.keys():
        assert may_decline(body) or ordinary(service, body) is None, body


def has_long_or_hidden_text(body):
    """The fast path counts a text's length in bytes, and looks for "|" as it is written."""
    return b"\\u007c" in body or any(len(part) > 40 for part in body.split(b'"'))


@EXAMPLES
@given(batches("table", table_rows()))
def test_rows_of_named_fields(service, bodies):
    check(service, bodies, has_long_or_hidden_text)


@pytest.mark.parametrize("name", COLUMNS)
def test_every_odd_cell_in_every_field(service, name):
    row = {key: json.dumps(values[0]) for key, values in COLUMNS.items()}
    cells = [*TOKENS, *(json.dumps(t, ensure_ascii=e) for t in TEXTS for e in (False, True))]
    for ending in ("}", ',"unknown":"fallback"}'):
        bodies = []
        for cell in [*cells, "[]", *(f"[{cell},{cell}]" for cell in cells)]:
            text = ",".join(f'"{key}":{value}' for key, value in (row | {name: cell}).items())
            bodies.append(f'{{"model":"table","features":{{{text}}}{ending}'.encode())
        check(service, bodies, has_long_or_hidden_text)


@pytest.mark.parametrize(("model", "prefix"), [("libsvm", ""), ("libffm", "0:")])
@EXAMPLES
@given(data=st.data())
def test_rows_of_numbered_entries(service, model, prefix, data):
    def has_an_odd_value_or_key(body):
        is_odd = any(word in body for word in (b'"007"', b"true", b"false"))
        return is_odd or b'":"' in body[len('{"model":"') :].replace(b'": "', b"")

    check(service, data.draw(batches(model, sparse_rows(prefix))), has_an_odd_value_or_key)


@EXAMPLES
@given(table_rows(), st.lists(st.tuples(st.integers(0, 330), st.integers(0, 255)), max_size=10))
def test_bodies_with_one_byte_changed(service, row, edits):
    body = f'{{"model":"table","unknown":"fallback","instances":[{row}]}}'.encode()
    check(
        service, [body[:at] + bytes([byte]) + body[at + 1 :] for at, byte in edits] + [body], bool
    )


def many_rows(count):
    row = {name: values[0] for name, values in COLUMNS.items()}
    return json.dumps({"model": "table", "instances": [row] * count}).encode()


def test_too_many_rows_are_declined_alone(service):
    answers = FastPredictor(service).answer([many_rows(51), many_rows(50)])
    assert answers == [None, ordinary(service, many_rows(50))]


def test_cells_that_take_too_long_to_read_are_declined(service, monkeypatch):
    monkeypatch.setattr(json_texts, "thread_time", iter(range(1000)).__next__)
    texts = [b'{"seen": "%d-01-31"}' % year for year in range(1900, 2000)]
    with pytest.raises(fm_core.errors.DataError, match="too long"):
        service.models.get("table").json_encoder.read(texts, fallback=True)
