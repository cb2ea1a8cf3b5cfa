"""Real browsers for the tests of pages. A test that takes `browser` runs in each one installed."""

import shutil
from contextlib import contextmanager

import pytest

PHONE_WIDTH = 390
PROGRAMS = {"chromium": ["chromium"], "firefox": ["firefox-esr", "firefox"]}


@pytest.fixture(scope="session", params=PROGRAMS)
def browser(request):
    """The system's own Chromium or Firefox. Playwright drives the latter by WebDriver BiDi."""
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, PROGRAMS[request.param])), None)
    if not path:
        pytest.skip(f"needs {request.param}")
    channel = "moz-firefox" if request.param == "firefox" else None
    with playwright.sync_playwright() as driver:
        yield getattr(driver, request.param).launch(executable_path=path, channel=channel)


@contextmanager
def visiting(browser, url, width=PHONE_WIDTH):
    """Yield the page at `url`. It must fit, log no fault, and fetch nothing from elsewhere."""
    faults, addresses = [], []
    with browser.new_page(viewport={"width": width, "height": 800}) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(url)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not faults
    assert all(each.startswith((url, "data:", "blob:")) for each in addresses)
