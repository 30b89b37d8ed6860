import codecs
import gzip
import json

import pytest

import fm_core
from fm_core.errors import DataError, OptionError

FOREIGN = {
    "cp932": ["東京", "大阪", "ソウル表"],  # the last has a backslash as a second byte
    "gbk": ["北京", "上海", "广州"],
    "big5": ["台北", "高雄", "台中"],
    "cp949": ["서울", "부산", "대구"],
    "cp1251": ["Москва", "Казань", "Омск"],
    "cp1253": ["Αθήνα", "Πάτρα", "Βόλος"],
    "cp1250": ["Łódź", "Gdańsk", "Wrocław"],
    "cp1254": ["Aydın", "Balıkesir", "Diyarbakır"],  # noqa: RUF001
    "mac_roman": ["Zürich", "Köln", "Genève"],
}


def table(cities, copies=20):
    return "city,y\n" + "".join(f"{city},{y}\n" for y, city in enumerate(cities)) * copies


@pytest.mark.parametrize("block_bytes", [30, 1 << 20])
@pytest.mark.parametrize(
    "cities",
    [
        ["München"],
        ["café"],
        ["José", "Málaga"],
        ["São Paulo", "Zürich", "Besançon"],
        ["£5", "20°C", "5 €"],
        ["1\xa0234"],
        ["it\u2019s", "a \u2013 b"],
        ["„sehr groß“", "«\xa0été\xa0»"],
        ["Århus", "Malmö", "Tromsø"],
    ],
)
def test_a_short_windows_file_needs_no_option(read, saved, cities, block_bytes):
    assert read(saved(table(cities, 1).encode("cp1252")), block_bytes)["city"] == cities


def test_the_first_accent_may_come_late(read, saved, told):
    text = "city,y\n" + "Bonn,1\n" * 200_000 + "Köln,0\n"
    assert read(saved(text.encode("cp1252")))["city"][-1] == "Köln"
    assert told(saved(text.encode("cp1252"))).count("read as Windows-1252") == 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("city", ["München", "東京"])
def test_one_foreign_byte_in_utf8_is_named_by_line(read, saved, city, pack):
    lines = table([city]).encode().splitlines(keepends=True)
    for line in (2, 21):
        mixed = [*lines[: line - 1], b"caf\xe9,1\n", *lines[line:]]
        with pytest.raises(DataError, match=f"line {line}: the text is not utf-8"):
            read(saved(pack(b"".join(mixed))))


@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_a_file_has_one_encoding_however_long_it_is(read, saved, encodings):
    first, last = ("München,1\n".encode(encoding) for encoding in encodings)
    with pytest.raises(DataError, match="line 200003: the text is"):
        read(saved(b"city,y\n" + first + b"Bonn,1\n" * 200_000 + last))


def test_json_lines_follow_the_same_rule(read, saved):
    line = json.dumps({"city": "München"}, ensure_ascii=False) + "\n"
    assert read(saved(line.encode("cp1252"), "rows.jsonl")) == {"city": ["München"]}
    with pytest.raises(DataError, match="line 2: "):
        read(saved(line.encode() + line.encode("cp1252"), "rows.jsonl"))


@pytest.mark.parametrize("encoding", FOREIGN)
def test_another_encoding_is_asked_for_and_then_read(train, saved, encoding):
    path = saved(table(FOREIGN[encoding]).encode(encoding))
    with pytest.raises(DataError, match=r"line 2: .* encoding"):
        train(path, target="y")
    model = train(path, target="y", encoding=encoding)
    sent = [{"city": city} for city in FOREIGN[encoding]]
    assert model.predict(sent) == pytest.approx([0, 1, 2], abs=0.05)


def test_a_named_encoding_reads_every_block(train, saved):
    path = saved(gzip.compress(table(FOREIGN["cp932"], 50_000).encode("iso2022_jp"), 1))
    assert train(path, target="y", encoding="iso2022_jp").report["rows"] == 150_000


def test_a_byte_order_mark_outranks_the_option(train, saved):
    path = saved(codecs.BOM_UTF8 + table(FOREIGN["cp932"]).encode())
    assert "東京" in train(path, target="y", encoding="cp932").weights("city")


def test_a_wrong_encoding_is_refused(train, saved):
    path = saved(table(["Bonn", "café"]).encode("cp1252"))
    with pytest.raises(DataError, match="line 3: the text is not gbk"):
        train(path, target="y", encoding="gbk")
    for name in ("klingon", "base64", ""):
        with pytest.raises(OptionError, match="no encoding"):
            train(path, target="y", encoding=name)


def test_python_predicts_evaluates_and_updates_in_any_encoding(saved):
    text = table(FOREIGN["cp932"])
    path, clean = saved(text.encode("cp932"), "japanese.csv"), saved(text)
    model = fm_core.train(path, target="y", encoding="cp932", solver="gibbs", epochs=10)
    for use in (model.predict, model.interval):
        assert (use(path, encoding="cp932") == use(clean)).all()
    for use in (model.evaluate, model.explain):
        assert use(path, encoding="cp932") == use(clean)
    assert fm_core.update(model, clean).weights("city").keys() == model.weights("city").keys()
