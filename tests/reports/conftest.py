import os
import shutil

import pytest

# Playwright already switches off background networking, updates and metrics. With no name
# resolving either, a request that slipped through would still go nowhere.
_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-domain-reliability", "--no-pings"]


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium. No browser is downloaded."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails on any console message, dialog, or request but the file's."""
    pages, events = [], []

    def open_page(path, width=1280):
        page = browser.new_page(viewport={"width": width, "height": 800})
        pages.append(page)
        url = path.as_uri()
        page.on("request", lambda sent: sent.url == url or events.append(sent.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert events == []
