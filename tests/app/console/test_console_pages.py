"""The console's pages as the server renders them."""

import pytest
from bs4 import BeautifulSoup
from fastapi.testclient import TestClient

import fm_core
from app.main import Application
from app.settings import Settings
from fm_core.storage.registry import Registry

FIELD, VALUE = "<img src=x onerror=alert(1)>'\"", "</option><script>alert(2)</script>"
VERSION_PAGE = "/console/models/shop/1"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    home = tmp_path_factory.mktemp("console")
    rows = [
        {FIELD: [VALUE, "plain"][row % 2], "size": "SML"[row % 3], "spend": row % 2 * (row % 3) + 5}
        for row in range(300)
    ]
    options = {"target": "spend", "model": "fm", "solver": "adagrad", "epochs": 5}
    Registry(home).publish(fm_core.train(rows, **options), "shop")
    Registry(home).publish(fm_core.train(rows, **options, validation=0), "shop")
    with TestClient(Application(Settings(home=home, admin_key="open-sesame"))) as client:
        yield client


@pytest.fixture
def stranger(client):
    return TestClient(client.app, client=("127.0.0.1", 50000))


def parsed(response):
    return BeautifulSoup(response.text, "html.parser")


def test_without_a_model_the_first_page_starts_training():
    with TestClient(Application()) as client:
        assert parsed(client.get("/")).select("#train input[type=file]")


def test_overview_offers_promotion_and_roll_back(client):
    routes = {button["data-post"] for button in parsed(client.get("/")).select("[data-post]")}
    assert routes == {"models/shop/promote", "models/shop/rollback"}


def test_version_page_shows_metrics_beside_baselines_and_every_chart(client):
    page = parsed(client.get(VERSION_PAGE))
    assert {"This model", "Constant", "RMSE"} <= {cell.text for cell in page.select("#metrics th")}
    titles = [chart["aria-label"] for chart in page.select(".chart")]
    assert titles == ["Learning curve", "Residuals", "Field importance", "Field interactions"]


def test_version_without_held_out_rows_says_so(client):
    assert "No rows were held out" in client.get("/console/models/shop/2").text


def test_names_and_values_stay_text(client):
    page = parsed(client.get(VERSION_PAGE))
    assert not page.select("main img, main script")
    assert FIELD in [choice["data-field"] for choice in page.select("[data-field]")]
    assert VALUE in [option.text for option in page.select("option")]
    for chart in ("Field importance", "Field interactions"):
        assert FIELD in [title.text for title in page.select(f"[aria-label='{chart}'] title")]


def test_pages_load_only_files_that_the_service_has(client):
    response = client.get(VERSION_PAGE)
    policy = response.headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'"} <= set(policy.split("; "))
    assert "unsafe-inline" not in policy
    wanted = [tag.get("src") or tag["href"] for tag in parsed(response).select("[src], link")]
    for path in wanted:
        assert client.get(f"/{path}").status_code == 200


@pytest.mark.parametrize("path", ["/", VERSION_PAGE, "/console/train", "/console/jobs/1"])
def test_stranger_is_asked_for_the_key_and_shown_nothing(stranger, path):
    response = stranger.get(path)
    assert response.status_code == (200 if path == "/" else 401)
    assert parsed(response).select("#unlock")
    assert "shop" not in response.text
    assert stranger.get(path, headers={"Accept": "text/html"}).text == response.text


def test_admin_key_opens_the_pages(stranger):
    response = stranger.get(VERSION_PAGE, headers={"Authorization": "Bearer open-sesame"})
    assert parsed(response).select("#predict")


def test_unknown_version_gets_a_page_that_names_the_cause(client):
    response = client.get("/console/models/shop/9")
    assert response.status_code == 404
    assert "has no version 9" in parsed(response).select_one("main").text
