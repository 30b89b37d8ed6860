"""The click log gives us and the peers the same rows."""

import polars as pl

from benchmarks import clicks


def test_every_format_holds_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(clicks, "BLOCK_ROWS", 400)
    log = clicks.ClickLog(1000)
    raw = pl.read_csv(log.write(tmp_path, "train", "csv"), infer_schema=False)
    assert raw.shape == (1000, 40)
    for layout in ("libsvm", "libffm"):
        path = log.write(tmp_path, "train", layout)
        encoded = pl.read_csv(path, separator=" ", has_header=False, infer_schema=False)
        assert encoded.to_series(0).to_list() == raw["label"].to_list()
        for ours, theirs in zip(raw, encoded, strict=True):
            assert len(set(zip(ours, theirs, strict=True))) == ours.n_unique() == theirs.n_unique()
