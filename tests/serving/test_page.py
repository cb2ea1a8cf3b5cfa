"""The page at `/`, in a real browser at a phone's width."""

import shutil
from contextlib import contextmanager

import pytest

from tests.serving.client import MARKUP, MODELS, PHOTO, serving, train_on_table

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
WIDTH = 360


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def page_of(browser, client):
    """It must fit, log no fault, and fetch nothing from elsewhere."""
    faults, addresses = [], []
    with browser.new_page(viewport={"width": WIDTH, "height": 700}) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: addresses.append(request.url))
        assert "default-src 'none'" in page.goto(client.url).headers["content-security-policy"]
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") == WIDTH
    assert not faults
    assert all(each.startswith((client.url, "data:")) for each in addresses)


def test_a_picture_gets_its_answer_and_heat_map(browser):
    with serving(MODELS / "photos") as client, page_of(browser, client) as page:
        page.wait_for_selector("#drop")
        page.set_input_files("#files", {"name": MARKUP, "mimeType": "image/png", "buffer": PHOTO})
        assert page.inner_text(".headline").startswith(client.predict(PHOTO)[0]["label"])
        assert page.inner_text("article .note") == MARKUP
        assert page.locator("img").evaluate("img => img.decode().then(() => img.naturalWidth)")


def test_a_row_gets_its_answer_and_text_stays_text(project, browser):
    train_on_table(project)
    with serving("run") as client, page_of(browser, client) as page:
        for name, value in {"size": "0.5", "day": "2024-05-06", "weight": "4000"}.items():
            page.get_by_label(name).fill(value)
        page.get_by_label(MARKUP).select_option(MARKUP)
        page.get_by_role("button").click()
        (row,) = client.predict([[0.5, MARKUP, "2024-05-06", 4000]])
        assert page.inner_text(".headline") == f"{row['label']}\n{row['confidence']:.1%}"
        assert f"b{MARKUP}" in (text := page.inner_text("article")) and "far outside" in text
        assert row["unfamiliar"] and "Unfamiliar" in text
        assert not page.locator("img").count()


@pytest.mark.parametrize(("typed", "meant"), [("35o4", None), ("12,5", 12.5), ("12.5", 12.5)])
def test_a_number_is_read_as_in_a_table_or_refused(project, browser, typed, meant):
    train_on_table(project)
    with serving("run") as client, browser.new_page() as page:
        page.goto(client.url)
        page.get_by_label("weight").press_sequentially(typed)
        with page.expect_request("**/predict*") as sent:
            page.get_by_role("button").click()
        assert sent.value.post_data_json["inputs"][0][-1] == typed
        if meant is None:
            assert typed in page.inner_text(".error")
        else:
            (row,) = client.predict([[None, None, None, meant]])
            assert page.inner_text(".headline") == f"{row['label']}\n{row['confidence']:.1%}"
