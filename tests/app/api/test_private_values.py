"""A caller without a key sees no value from the training rows."""

import re

import pytest
from service_kit import QUICK, bearer, refused

import fm_core

ROWS = [
    {
        "email": ["ann", "bob", "eve"][number % 3] + "@private.example",
        "tags": ["private-a", "private-b"][: 1 + number % 2],
        "salary": 8_765_431 + number % 5,
        "joined": f"1987-06-{1 + number % 28:02}",
        "bought": ["private-no", "private-yes"][number % 3 == 0],
    }
    for number in range(300)
]
PRIVATE = re.compile(r"private[.-]|8,?765,?43|8\.765\d*e|1987-")
GUESS = {"email": "ann@privat.example", "tags": ["privat-a"], "salary": 1, "joined": "2020-01-01"}
BLANK = dict.fromkeys(GUESS)


@pytest.fixture(scope="module")
def staff_model():
    return fm_core.train(ROWS, **QUICK, positive="private-yes")


@pytest.fixture(autouse=True)
def stored(registry, staff_model):
    registry.publish(staff_model)


def guesses(client):
    """The answers of every scoring route to values that are nearly right."""
    cell = {"name": "email", "shape": [1], "datatype": "BYTES", "data": [GUESS["email"]]}
    return [
        client.post("/predict", json={"features": GUESS}),
        client.post("/predict", json={"instances": [GUESS] * 300}),
        client.post("/explain", json={"features": GUESS}),
        client.post("/rank", json={"context": GUESS, "candidates": [{"salary": 2}]}),
        client.post("/rank", json={"candidates": [GUESS]}),
        client.post("/v2/models/default/infer", json={"inputs": [cell]}),
    ]


def test_no_route_shows_a_training_value_without_a_key(connect):
    stranger = connect("127.0.0.1")
    paths = [*stranger.get("/openapi.json").json()["paths"], "/openapi.json", "/docs", "/"]
    paths += ["/console/train", "/console/models/default/1"]
    answers = [stranger.get(path.format(name="default", version=1, job_id="x")) for path in paths]
    for row in (BLANK, {}, BLANK | {"salary": "x"}, BLANK | {"salary": 1e300}, {"mail": 1}):
        answers += [
            stranger.post(path, json={"features": row}) for path in ("/predict", "/explain")
        ]
    for answer in answers + guesses(stranger):
        assert not PRIVATE.search(answer.text), answer.url


def test_keyless_422_names_the_cell_and_does_not_tell_how_near_it_was(connect):
    stranger = connect("127.0.0.1")

    def problem(email):
        response = stranger.post("/predict", json={"features": BLANK | {"email": email}})
        [found] = refused(response, 422, "unknown_value")["detail"]
        assert (found["row"], found["field"], found.pop("value")) == (0, "email", email)
        return found | {"message": found["message"].replace(email, "")}

    assert problem(GUESS["email"]) == problem("zzz")
    assert "with a key" in problem("zzz")["message"] and "fallback" in problem("zzz")["message"]


@pytest.mark.parametrize("key", ["admin", "scoring"])
def test_either_key_brings_hints_and_examples(connect, key):
    caller = connect("127.0.0.1", admin_key="admin", api_key="scoring")
    caller.headers.update(bearer(key))
    for answer in [*guesses(caller), caller.get("/openapi.json")]:
        assert "ann@private.example" in answer.text, answer.url


def test_made_up_key_brings_nothing(connect):
    stranger = connect("127.0.0.1")
    stranger.headers.update(bearer("made-up"))
    for answer in [*guesses(stranger), stranger.get("/openapi.json")]:
        assert not PRIVATE.search(answer.text), answer.url
