import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        if os.environ.get("CI"):
            pytest.fail("Chromium is not on the PATH")
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_page(browser, tmp_path):
    """A function that opens HTML from a file. The test fails on any log message, dialog or further request."""
    context = browser.new_context(offline=True)
    path = tmp_path / "report.html"
    unexpected_events = []

    def record_request(request):
        if request.url != path.as_uri():
            unexpected_events.append(request.url)

    def open_html(html, width=1280):
        path.write_text(html, "utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        for event_name in ("console", "pageerror", "dialog"):
            page.on(event_name, lambda event: unexpected_events.append(str(event)))
        page.on("request", record_request)
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_html
    context.close()
    assert not unexpected_events
