"""A field type from outside the package is served like a built-in one."""

import pytest
from custom_fields import OPTIONS, shirts

import fm_core


def test_a_new_field_type_is_validated_scored_and_explained(registry, connect):
    rows = [{key: row[key] for key in ("colour", "size")} for row in shirts(5, seed=1)]
    model = fm_core.train(shirts(600), **OPTIONS)
    registry.publish(model)
    client = connect()

    answer = client.post("/predict", json={"instances": rows})
    assert answer.json()["predictions"] == pytest.approx(model.predict(rows))
    explained = client.post("/explain", json={"features": rows[0]})
    assert explained.json()["contributions"] == pytest.approx(
        model.explain(rows[0])[0]["contributions"]
    )
    for cell, cause in (("teal", "is not a colour"), (["#008080"], "expected text")):
        refused = client.post("/predict", json={"features": rows[0] | {"colour": cell}})
        assert refused.status_code == 422
        assert cause in refused.text
