"""The `fm` command, run in this process."""

import csv
import io
import json
import signal
import sys
import warnings

import pytest
from service_kit import QUICK, ROW, as_csv, predict, shop_rows

from app.cli import main
from fm_core.options import Options

FLAGS = [f"--{name}={value}" for name, value in QUICK.items()]
ROWS = shop_rows()


@pytest.fixture
def fm(capsys, monkeypatch, tmp_path):
    """Runs the command beside rows.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (tmp_path / "rows.csv").write_bytes(as_csv(ROWS))

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["fm", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as ending:
            warnings.simplefilter("default")
            main()
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed

    return run


def test_train_predict_and_evaluate_agree_with_http(fm, client):
    out, err = fm("train", "rows.csv", "--categorical", "colour,cut", *FLAGS)
    assert all(word in out for word in ("numeric", "adagrad", "log_loss", "constant", "version 1"))
    assert "fitting" in err
    rows = list(csv.DictReader(io.StringIO(fm("predict", "rows.csv", "--keep", "user").out)))
    assert [row["user"] for row in rows] == [row["user"] for row in ROWS]
    loaded = predict(client, features={name: ROWS[5][name] for name in ROW})
    assert float(rows[5]["prediction"]) == pytest.approx(loaded["prediction"], abs=1e-6)
    assert json.loads(fm("evaluate", "rows.csv").out)["auc"] > 0.5


def test_every_option_is_a_flag(fm, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    shown = fm("train", "--help").out
    assert all(f"--{name.replace('_', '-')}" in shown for name in Options.model_fields)


def test_failures_name_the_cause_and_exit_non_zero(fm, monkeypatch):
    for arguments, cause in [
        (["predict", "rows.csv"], "fm train"),
        (["train", "absent.csv", "--target=a"], "absent.csv"),
        (["train", "rows.csv", "--target=bougt"], "'bought'"),
        (["train", "rows.csv", "--target=bought", "--rank=0"], "rank"),
        (["import", "rows.csv"], "not a model"),
        (["update", "rows.csv", "--base=shop:x"], "NAME:VERSION"),
    ]:
        out, err = fm(*arguments, status=1)
        assert not out and cause in err
    monkeypatch.setenv("FM_MAX_ROWS", "many")
    assert "FM_MAX_ROWS" in fm("key", status=1).err


def test_unseen_values_fall_back_and_are_counted(fm, registry, shop_model, tmp_path):
    registry.publish(shop_model)
    (tmp_path / "new.csv").write_bytes(as_csv([row | {"cut": "wide"} for row in ROWS[:9]]))
    for command in ("predict", "evaluate"):
        assert "cut: 9" in fm(command, "new.csv").err


def test_versions_are_managed_from_the_command_line(fm, registry, shop_model):
    registry.publish(shop_model, "shop")
    assert json.loads(fm("update", "rows.csv", "--json").out)["version"] == 2
    assert "Version 1 " in fm("rollback").out
    assert "Version 2 " in fm("promote", "--name", "shop", "--version", 2).out
    fm("pin", "shop", 1)
    assert "pinned" in fm("models").out
    assert json.loads(fm("models", "shop", 1).out)["options"]["rank"] == 4
    assert "fm promote shop 3" in fm("import", fm("export").out.strip(), "--name=shop").out
    fm("unpin")
    fm("delete", "shop", status=2)
    fm("delete", "shop", 2)
    assert registry.entry().numbers == [1, 3]
    fm("delete", "shop", "--all")
    assert json.loads(fm("models", "--json").out) == {"models": []}


def test_rank_and_explain_agree_with_http(fm, shop, tmp_path):
    context = {name: cell for name, cell in ROW.items() if name != "colour"}
    candidates = [{"colour": "red"}, {"colour": "black"}]
    (tmp_path / "colours.csv").write_bytes(as_csv(candidates))
    loaded = shop.post("/rank", json={"context": context, "candidates": candidates}).json()
    for given in ("colours.csv", json.dumps(candidates)):
        ranked = json.loads(fm("rank", json.dumps(context), "--candidates", given).out)
        assert ranked["results"] == loaded["results"]
    explained = json.loads(fm("explain", json.dumps(ROW)).out)
    assert explained.items() <= shop.post("/explain", json={"features": ROW}).json().items()
    assert len(fm("explain", "rows.csv").out.splitlines()) == len(ROWS)
    assert "'colour'" in fm("explain", '{"color": "red"}', status=1).err


def test_text_from_a_file_cannot_act_on_the_terminal(fm, tmp_path):
    (tmp_path / "odd.csv").write_bytes(as_csv([row | {"a\x1b[2J": row["cut"]} for row in ROWS]))
    assert "\x1b" not in "".join(fm("train", "odd.csv", *FLAGS))


def test_every_command_that_reads_a_file_takes_its_encoding(fm, tmp_path):
    text = as_csv([row | {"colour": "東京" + row["colour"]} for row in ROWS]).decode()
    (tmp_path / "rows.csv").write_bytes(text.encode("cp932"))
    (tmp_path / "utf8.csv").write_bytes(text.encode())
    assert "encoding" in fm("train", "rows.csv", *FLAGS, status=1).err
    fm("train", "rows.csv", "--encoding=cp932", *FLAGS)
    for command in (["predict"], ["evaluate"], ["explain"], ["rank", "{}", "--candidates"]):
        assert "encoding" in fm(*command, "rows.csv", status=1).err
        assert fm(*command, "rows.csv", "--encoding=cp932") == fm(*command, "utf8.csv")
    assert "no encoding 'x'" in fm("predict", "rows.csv", "--encoding=x", status=1).err


def test_a_folder_is_read_and_what_is_skipped_is_told(fm, tmp_path):
    for country in ("DE", "FR"):
        (folder := tmp_path / "sales" / f"country={country}").mkdir(parents=True)
        (folder / "part-0.csv").write_bytes(b"Sales\n" + as_csv(ROWS))
    assert "titles" in "".join(fm("train", "sales", *FLAGS))
    out, err = fm("predict", "sales", "--keep=country")
    assert [line[:2] for line in out.splitlines()[1:]] == ["DE"] * len(ROWS) + ["FR"] * len(ROWS)
    assert "titles" in err
