"""The console in headless Chromium, against a real server on loopback."""

import csv
import json
import random
import shutil
import socket
import subprocess
import threading

import pytest
import uvicorn
from service_kit import bearer

import fm_core
from app.main import Application
from app.settings import Settings

pytestmark = pytest.mark.browser

FIELD, VALUE = "<a href=x>c</a>'\"", "<img src=x onerror=alert(1)>'$(echo no)"
KEY = "open+sesame&"  # characters that a link must escape
LINK = "#key=open%2Bsesame%26"
PATIENCE = 300_000  # milliseconds, because a first job compiles its kernels


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # `make test` does not install it

    chromium = shutil.which("chromium")
    assert chromium, "The browser tests need chromium on PATH."
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def url():
    app = Application(Settings(admin_key=KEY, access_log=False))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        server.should_exit = True
        thread.join()


@pytest.fixture
def faults():
    """Console errors, uncaught exceptions, dialogs and requests to other hosts."""
    return []


@pytest.fixture
def page(browser, url, faults):
    with browser.new_page(base_url=url) as page:
        page.set_default_timeout(PATIENCE)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.on(
            "request",
            lambda sent: (
                "sesame" in sent.headers.get("referer", "") and faults.append(sent.headers)
            ),
        )
        page.goto(LINK)
        page.get_by_role("button", name="Forget key").wait_for()
        yield page


@pytest.fixture
def shop():
    """Marked items sell when they are slim, and the others when they are loose."""
    draw = random.Random(0)
    cells = [(draw.choice([VALUE, "plain"]), draw.choice(["slim", "loose"])) for _ in range(400)]
    return [
        {
            FIELD: mark,
            "cut": cut,
            "price": round(draw.uniform(10, 90), 2),
            "receipt": f"r{number}",
            "bought": int(((mark == VALUE) == (cut == "slim")) != (draw.random() < 0.05)),
        }
        for number, (mark, cut) in enumerate(cells)
    ]


def submit(page, rows, **options):
    request = {"target": "bought", "rows": rows, **options}
    answer = page.request.post("train", data=request, headers=bearer(KEY))
    return answer.json()["job_id"]


def train(page, rows):
    page.goto(f"console/jobs/{submit(page, rows, drop=['receipt'])}")
    page.get_by_role("link", name="Open version").wait_for()


def test_upload_train_and_predict_with_html_staying_text(page, faults, shop, tmp_path):
    with (tmp_path / "shop.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, shop[0])
        writer.writeheader()
        writer.writerows(shop)
    page.goto("")
    page.get_by_label("Training file").set_input_files(tmp_path / "shop.csv")
    page.get_by_label("Column to predict").select_option("bought")
    page.get_by_text("Classification:").wait_for()
    assert "auto: numeric" in page.get_by_label("Type of price").inner_text()
    assert page.locator("#columns .name").first.inner_text() == FIELD
    page.get_by_label("Type of receipt").select_option("ignore")
    page.get_by_role("button", name="Start training").click()
    page.get_by_role("link", name="Open version 1").click()

    page.get_by_label("Field interactions").locator("rect").first.wait_for()
    assert (
        FIELD in page.get_by_label("Field importance").locator(".field title").all_text_contents()
    )
    assert page.locator("[data-field]").count() == 3
    page.locator("[data-field]").first.select_option(VALUE)
    page.locator("[data-field=cut]").select_option("slim")
    page.get_by_role("button", name="Predict").click()
    page.locator("#curl", has_text="curl").wait_for()
    shown = float(page.locator("#prediction").inner_text())
    assert shown > 0.7
    assert FIELD in page.locator("#contributions .name").all_inner_texts()
    line = page.locator("#curl").text_content()
    answer = json.loads(subprocess.check_output(f"{line} --silent --noproxy '*'", shell=True))
    assert answer["prediction"] == pytest.approx(shown, abs=0.001)
    assert page.locator("main img, .chart a").count() == 0
    assert faults == []


def test_roll_back_promote_and_cancel(page, faults, shop):
    def serving():
        return page.request.get("models").json()["models"][0]["serving"]

    train(page, shop)
    train(page, shop)
    page.goto("")
    page.get_by_role("button", name="Roll back to version 1").click()
    page.locator("tr", has_text="Version 1").get_by_text("serving").wait_for()
    assert serving() == 1
    page.get_by_role("button", name="Promote").click()
    page.locator("tr", has_text="Version 2").get_by_text("serving").wait_for()
    assert serving() == 2

    endless = submit(page, shop * 20, solver="adagrad", epochs=1_000_000, validation=0)
    page.reload()
    page.get_by_role("button", name="Cancel").click()
    page.locator(".badge.cancelled").wait_for()
    assert page.request.get(f"jobs/{endless}", headers=bearer(KEY)).json()["status"] == "cancelled"
    assert faults == []


def test_caller_without_the_link_gets_in_with_the_admin_key_only(page, shop):
    train(page, shop)
    with page.expect_navigation():
        page.get_by_role("button", name="Forget key").click()
    page.goto("")
    page.get_by_label("Admin key").fill("a guess")
    page.get_by_role("button", name="Unlock").click()
    page.get_by_text("That is not the admin key.").wait_for()
    page.get_by_label("Admin key").fill(KEY)
    page.get_by_role("button", name="Unlock").click()
    page.locator(".versions").get_by_role("link", name="Version 1").click()

    page.locator("[data-field=price]").fill("cheap")
    page.get_by_role("button", name="Predict").click()
    page.locator("#refusal", has_text="price").wait_for()
    with page.expect_navigation():
        page.get_by_role("button", name="Forget key").click()
    page.get_by_label("Admin key").wait_for()
    page.evaluate("(link) => { location.hash = link; }", LINK)  # as when it is pasted into this tab
    page.locator("#predict").wait_for()


@pytest.mark.parametrize("stripped", ["/", ""], ids=["stripped", "kept"])
def test_link_signs_in_behind_a_prefix_and_downloads_a_model(
    browser, serve, nginx, registry, shop_model, stripped, tmp_path
):
    registry.publish(shop_model)
    server, failures = serve(admin_key=KEY, root_path="/tools/fm"), []
    url = str(nginx(server.url + stripped, "/tools/fm/").base_url)
    with browser.new_page() as page:
        page.on("response", lambda answer: answer.ok or failures.append(answer.url))
        page.goto(url + LINK)
        page.locator(".versions").get_by_role("link", name="Version 1").wait_for()
        assert page.url == url
        page.locator(".versions").get_by_role("link", name="Version 1").click()
        page.get_by_role("button", name="Predict").click()
        page.locator("#curl", has_text=f"{url}predict").wait_for()
        with page.expect_download() as saving:
            page.get_by_role("button", name="Download").click()
        assert saving.value.suggested_filename == "default-1.fm"
        assert fm_core.load(saving.value.path()).report["rows"] == shop_model.report["rows"]
    assert failures == []
    assert "sesame" not in (tmp_path / "nginx/access.log").read_text() + server.log.read_text()
