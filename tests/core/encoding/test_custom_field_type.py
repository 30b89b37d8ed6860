"""A field type is one class, which may live outside the package."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from custom_fields import OPTIONS, Colour, shirts
from encoding_support import build, kinds, named, table

import fm_core
from fm_core.encoding.encoder import Encoder
from fm_core.encoding.fields.base import FIELD_TYPES
from fm_core.encoding.parsing.cells import CellError
from fm_core.errors import ArtifactError, DataWarning

LATER = shirts(100, seed=1)


@pytest.fixture(scope="module")
def model():
    return fm_core.train(shirts(600), **OPTIONS)


def test_it_is_inferred_and_predicts_colours_that_training_never_saw(model):
    assert [field["kind"] for field in model.report["fields"]] == ["colour", "categorical"]
    as_categories = fm_core.train(shirts(600), categorical=["colour"], **OPTIONS)
    assert model.evaluate(LATER)["rmse"] < 0.5
    with pytest.warns(DataWarning):
        assert as_categories.evaluate(LATER)["rmse"] > 4


def test_a_file_a_frame_and_dicts_get_the_same_predictions(model, tmp_path):
    rows = [*LATER, {"colour": None, "size": "M", "price": 1.0}]
    pl.DataFrame(rows).write_csv(tmp_path / "shirts.csv")
    for source in (tmp_path / "shirts.csv", pl.DataFrame(rows), pd.DataFrame(rows)):
        np.testing.assert_array_equal(model.predict(source), model.predict(rows))


def test_it_is_explained_as_one_field(model):
    red, blue = model.explain([{"colour": cell, "size": "M"} for cell in ("#f00010", "#1000f0")])
    assert red["contributions"]["colour"] == pytest.approx(11, abs=1)
    assert blue["contributions"]["colour"] == pytest.approx(-11, abs=1)
    assert red["score"] == pytest.approx(red["prediction"], abs=1e-3)
    assert {"red trend", "green trend", "blue trend"} < model.weights("colour").keys()


def test_an_update_learns_from_new_rows_and_keeps_the_type(model):
    dearer = [row | {"size": "XL", "price": row["price"] + 9} for row in shirts(300, seed=2)]
    updated = fm_core.update(model, dearer)
    assert isinstance(updated.encoder.field("colour"), Colour)
    assert updated.evaluate(dearer)["rmse"] < 2.5
    assert updated.evaluate(LATER)["rmse"] < 1.5


def test_it_is_saved_and_loaded_and_an_unknown_type_is_named(model, tmp_path, monkeypatch):
    model.save(tmp_path / "shirts.fm")
    loaded = fm_core.load(tmp_path / "shirts.fm")
    np.testing.assert_array_equal(loaded.predict(LATER), model.predict(LATER))
    monkeypatch.delitem(FIELD_TYPES, "colour")
    with pytest.raises(ArtifactError, match=r"Field 'colour' has the type 'colour'.*Import"):
        fm_core.load(tmp_path / "shirts.fm")


def test_an_unreadable_cell_is_refused_in_a_dict_and_counted_in_a_table(model):
    with pytest.raises(CellError, match="'teal' is not a colour"):
        model.predict({"colour": "teal", "size": "M"})
    with pytest.warns(DataWarning, match="colour: 1"):
        model.predict(pl.DataFrame({"colour": ["teal", "#008080"], "size": "M"}))


def test_the_linear_encoding_gives_one_dense_feature_for_each_number():
    encoder = build(table(x=["#000a00", "#141e28"]), numeric_encoding="linear")
    assert named(encoder, "x", "#280028") == {"red trend": 3, "green trend": -2, "blue trend": 1}


def test_one_hot_and_bag_types_choose_their_own_values():
    encoder = build(table(app=["release-1.4", "release-2.0"], post=["so #tagA #tagB", "#tagC!"]))
    assert named(encoder, "app", "release-2.9") == {"release-2": 1}
    assert named(encoder, "post", "#tagC and #tagA") == {"#tagA": 0.5, "#tagC": 0.5}
    assert named(encoder, "post", "no tags") == {"(missing)": 1}


def test_a_newer_type_is_asked_first_and_stores_its_own_attributes(monkeypatch):
    monkeypatch.setitem(FIELD_TYPES, "palette", None)  # This unregisters the class afterwards.

    @dataclass(frozen=True, eq=False)
    class Palette(Colour):
        kind, stored_keys = "palette", f"{Colour.stored_keys} palette"
        colours: np.ndarray | None = None

        def fit(self, counts, *rest):
            return replace(super().fit(counts, *rest), colours=counts.values.ravel())

    manifest, arrays = build(table(x=["#000001", "#000002"])).to_stored()
    loaded = Encoder.from_stored(json.loads(json.dumps(manifest)), arrays)
    assert kinds(loaded) == {"x": "palette"}
    assert loaded.field("x").colours.tolist() == arrays["palette"].tolist() == [0, 0, 1, 0, 0, 2]


def test_a_missing_cell_gets_a_wider_interval(model):
    known, missing = np.ptp(model.interval([LATER[0], LATER[0] | {"colour": None}]), axis=1)
    assert missing > 3 * known
