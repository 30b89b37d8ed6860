import polars as pl
import pytest

from fm_core.errors import DataError

COUNTRIES = {
    "DE": "DE",
    "C%C3%B4te d%27Ivoire": "Côte d'Ivoire",
    "__HIVE_DEFAULT_PARTITION__": None,
}


@pytest.fixture
def folder(tmp_path):
    """As Spark writes it."""
    folder = tmp_path / "run=1" / "sales"
    for y, country in enumerate(COUNTRIES):
        (part := folder / f"country={country}" / "zip=02134").mkdir(parents=True)
        pl.DataFrame({"n": range(20), "y": y}).write_parquet(part / "part-0.snappy.parquet")
        (part / ".part-0.snappy.parquet.crc").write_bytes(b"crc\0")
        (part / "part-1.snappy.parquet").touch()
    (folder / "_temporary").mkdir()
    (folder / "_temporary" / "part-9.parquet").write_text("unfinished")
    (folder / "_SUCCESS").write_text("{}")
    (folder / "._SUCCESS.crc").write_bytes(b"crc\0")
    return folder


@pytest.mark.parametrize("glob", ["", "*", "**", "**/*", "**/*.parquet", "country=*", "*/*/*"])
def test_a_partitioned_folder_gives_its_columns(read, folder, glob):
    table = read(folder / glob)
    assert list(table) == ["n", "y", "country", "zip"] and table["zip"] == ["02134"] * 60
    assert dict(zip(table["y"], table["country"], strict=True)) == dict(
        zip("012", COUNTRIES.values(), strict=True)
    )


def test_a_glob_that_the_shell_expanded_reads_the_same(read, folder):
    assert read(sorted(folder.iterdir())) == read(folder)
    assert read(sorted(folder.glob("*/*/part-0*"))) == read(folder)


def test_it_trains_on_the_folder_and_predicts_one_partition(train, folder):
    model = train(folder, target="y")
    assert [field["name"] for field in model.report["fields"]] == ["n", "country", "zip"]
    assert model.predict({"n": 3, "zip": "02134", "country": "Côte d'Ivoire"}) == pytest.approx(
        [1], abs=0.05
    )
    assert model.predict(folder / "country=DE") == pytest.approx([0] * 20, abs=0.05)


def test_a_folder_that_holds_every_file_adds_no_field(train, tmp_path):
    (tmp_path / "seed=1").mkdir()
    (path := tmp_path / "seed=1" / "rows.csv").write_text("x,y\na,1\nb,2\n")
    assert [field["name"] for field in train(path, target="y").report["fields"]] == ["x"]


def test_a_column_in_the_file_outranks_its_folder(read, tmp_path):
    (tmp_path / "Day=1").mkdir()
    (tmp_path / "Day=1" / "_rows.csv").write_text("day,y\nMonday,1\n")
    assert read(tmp_path) == {"day": ["Monday"], "y": ["1"]}


def test_a_glob_of_files_passes_over_a_plain_folder(read, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "rows.csv").write_text("y\n0\n")
    (tmp_path / "rows.csv").write_text("y\n1\n")
    assert read(tmp_path / "*") == {"y": ["1"]}


def test_links_are_followed_once(read, folder):
    elsewhere = (folder / "country=DE").rename(folder.with_name("elsewhere"))
    (folder / "country=DE").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    assert read(folder)["country"].count("DE") == 20
    (folder / "country=FR").symlink_to("gone")
    with pytest.raises(DataError, match="country=FR cannot be read"):
        read(folder)


def test_a_delta_table_is_refused(read, folder):
    (folder / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta Lake"):
        read(folder)
