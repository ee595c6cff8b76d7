import pytest
from playwright.sync_api import sync_playwright

from tests.support.tools import need
from triton_chaos.report import write_report

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running on the main thread."""
    chromium = need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a recording's report. The test fails if the page complains, or asks for anything but itself."""
    page, path, trouble = (
        browser.new_page(viewport={"width": 1400, "height": 1700}, offline=True),
        tmp_path / "r.html",
        [],
    )
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
    page.trouble = trouble

    def open_report(recording, **options):
        write_report(recording, path, **options)
        page.goto(path.as_uri())
        page.wait_for_selector("body:not([data-state=loading])")
        return page

    yield open_report
    page.close()
    assert trouble == []
