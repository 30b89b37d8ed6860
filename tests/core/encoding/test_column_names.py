"""Names match by one rule, wherever they are given."""

import polars as pl

import fm_core
from fm_core.io.prediction_writer import write_predictions


def test_files_and_kept_columns_match_whatever_their_case_and_spaces(tmp_path):
    (tmp_path / "1.csv").write_text("Shirt Size,y\nS,1\nM,2\n")
    (tmp_path / "2.csv").write_text("shirtsize,Y\nL,3\n")
    files = [tmp_path / "1.csv", tmp_path / "2.csv"]
    model = fm_core.train(files, target="y", model="linear", solver="closed_form", validation=0)
    write_predictions(model, files, tmp_path / "out.csv", keep=["ShirtSize"])
    assert pl.read_csv(tmp_path / "out.csv")["ShirtSize"].to_list() == ["S", "M", "L"]
