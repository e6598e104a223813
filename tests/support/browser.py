"""Opens a report in headless Chromium, offline, and records whatever it should not do."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_POINT = """([chart, x, y]) => {
  chart.scrollIntoView({ block: "center" });
  const box = chart.querySelector(".nsewdrag").getBoundingClientRect(), { xaxis, yaxis } = chart._fullLayout;
  return [box.left + xaxis.d2p(x), box.top + yaxis.d2p(y)];
}"""


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("OPTSOLVE_REQUIRE_CHROMIUM") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


class OpenReport:
    def __init__(self, page):
        self.page = page

    @property
    def titles(self):
        return self.page.locator("h2").all_inner_texts()

    def panel(self, title):
        return self.page.locator("section", has=self.page.get_by_role("heading", name=title, exact=True))

    def hover(self, chart, x, y):
        """The lines of the label that the pointer raises at a point given in the axes' units."""
        self.page.mouse.move(0, 0)
        self.page.wait_for_selector(".hovertext", state="detached")
        self.page.mouse.move(*self.page.evaluate(_POINT, [chart.element_handle(), x, y]))
        lines = chart.locator(".hovertext .line")
        lines.first.wait_for()
        return lines.all_text_contents()


@contextmanager
def opened(browser, path, width=1100):
    with browser.new_context(offline=True, viewport={"width": width, "height": 800}) as context:
        page, faults, requests = context.new_page(), [], []
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.set_default_timeout(120_000)  # A busy machine is slow to parse Plotly.
        page.goto(path.as_uri())
        page.wait_for_selector("body.drawn")
        for chart in page.locator(".chart").all():
            assert chart.locator(".trace path, .hm image").count()
        yield OpenReport(page)
        assert page.evaluate("[...document.querySelectorAll('a')].every(a => a.getAttribute('href')?.[0] === '#')")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert faults == []
        assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]
