"""Jobs that train on folders, links and uploads in other text encodings."""

import pytest
from service_kit import QUICK, as_csv, ended, refused, shop_rows, trained, upload

ROWS = shop_rows(200)


@pytest.fixture
def data_dir(tmp_path):
    for country in ("DE", "FR"):
        (folder := tmp_path / "data" / "sales" / f"country={country}").mkdir(parents=True)
        (folder / "part-0.csv").write_bytes(as_csv(ROWS))
        (folder / ".part-0.csv.crc").write_bytes(b"crc\0")
    (tmp_path / "data" / "sales" / "_SUCCESS").touch()
    return tmp_path / "data"


@pytest.mark.parametrize("path", ["sales", pytest.param("sales/**/*", marks=pytest.mark.slow)])
def test_a_folder_trains_with_its_partition_column(connect, data_dir, path):
    part = data_dir / "sales" / "country=FR" / "part-0.csv"
    part.symlink_to(part.rename(data_dir / "blob"))
    result = trained(connect(data_dir=data_dir), path=path, **QUICK)
    assert result["rows"] == 400 and "country" in [field["name"] for field in result["fields"]]


@pytest.mark.parametrize("link", ["country=IT", "country=DE/part-1.csv"])
def test_a_link_in_a_folder_cannot_lead_outside(connect, data_dir, tmp_path, link):
    (outside := tmp_path / "private").mkdir()
    (outside / "rows.csv").write_bytes(as_csv(ROWS))
    (data_dir / "sales" / link).symlink_to(outside / "rows.csv" if ".csv" in link else outside)
    client = connect(data_dir=data_dir)
    for path in ("sales", "*", "sales/*", "sales/*/*"):
        refused(client.post("/train", json={"path": path, **QUICK}), 403, "path_refused")


def test_an_upload_takes_an_encoding_and_reports_what_it_skips(client):
    text = "売上\n" + as_csv([row | {"colour": "東京" + row["colour"]} for row in ROWS]).decode()
    content = text.encode("cp932")
    assert "encoding" in refused(client.post("/preview", **upload(content, **QUICK)), 422)["error"]
    refused(client.post("/train", **upload(content, encoding="klingon", **QUICK)), 422)

    request = upload(content, encoding="cp932", **QUICK)
    preview = client.post("/preview", **request).json()
    assert preview["rows"][0]["colour"].startswith("東京") and "titles" in preview["notes"][0]
    job = ended(client, client.post("/train", **request).json()["job_id"])
    assert job["rows"] == 200 and "titles" in job["notes"][0]
