"""`opened` itself asserts that every chart is drawn, with no console error, request, outside link or overflow."""

import pytest
from browser import chromium, opened
from reports import COMMENT, DEVICE, FORMULA, GRAPH, HOSTILE, LINK, RULE, SCRIPT, TEMPLATE, panels, traces

import optsolve
from optsolve.report.html import charts

OPS = {SCRIPT, FORMULA, TEMPLATE, LINK, COMMENT}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def target(tmp_path):
    return tmp_path / "out.html"


def centres(bars):
    return [(left + width / 2, y) for left, width, y in zip(bars["base"], bars["x"], bars["y"], strict=True)]


def test_a_plan_shows_every_name_as_text(browser, target):
    optsolve.plan(optsolve.loads(HOSTILE), method="fast", report=target)
    [kinds] = traces(panels(target)["Timeline"])
    with opened(browser, target) as report:
        assert report.page.title() == f"{GRAPH}: optsolve plan"
        assert report.page.locator("b, i, u, br").count() == 0
        assert RULE in report.panel("Fused groups").locator("td").all_inner_texts()
        chart = report.panel("Timeline").locator(".chart")
        assert chart.locator(".ytick").all_text_contents()[:2] == [DEVICE, f"to {DEVICE}"]
        labels = [report.hover(chart, *point) for kind in ("ops", "fused kernels") for point in centres(kinds[kind])]
        assert {line for label in labels for line in label} >= OPS | {f"{RULE} on other"}
        assert report.hover(chart, *centres(kinds["transfers"])[0])[:2] == [LINK, f"2 KiB from other to {DEVICE}"]
        legends = report.panel("Memory over time").locator(".legendtext").all_text_contents()
        assert any(legend.startswith(f"{DEVICE}, peak") for legend in legends)
        buttons = [button.get_attribute("data-title") for button in chart.locator(".modebar-btn").all()]
        assert [title.split()[0] for title in buttons] == ["Zoom", "Pan", "Reset", "Download"]
        with report.page.expect_download() as download:
            chart.locator(".modebar-btn").last.click()
        assert download.value.path().read_bytes().startswith(b"\x89PNG")


def test_buffers_past_the_most_bars_keep_their_names(browser, target, monkeypatch):
    monkeypatch.setattr(charts, "MOST_BARS", 1)
    result = optsolve.allocate(optsolve.loads(HOSTILE), report=target)
    step = {name: number for number, name in enumerate(result.order)}
    [lines] = traces(panels(target)["Memory over time"])
    after = next(line for name, line in lines.items() if name.startswith("after"))
    with opened(browser, target, width=380) as report:
        arena, memory = (report.panel(title).locator(".chart") for title in ("Arena", "Memory over time"))
        assert arena.locator(".point").count() == 2
        assert report.hover(arena, step[COMMENT] + 0.5, result.offsets[COMMENT] / 1024 + 0.5)[0] == COMMENT
        assert report.hover(memory, step[COMMENT], after["y"][step[COMMENT]])[0] == COMMENT


def test_a_comparison_shows_every_name_as_text(browser, target):
    def given(model):
        return {"order": [op.name for op in model.graph.ops]}

    def broken(_model):
        return {"order": [SCRIPT]}

    given.__name__ = TEMPLATE
    model, methods = optsolve.loads(HOSTILE), ["exact", given, broken]
    optsolve.compare(model, "schedule", methods=methods, report=target)
    with opened(browser, target) as report:
        assert report.panel("Methods").locator(".ytick").all_text_contents() == ["exact", TEMPLATE]
        assert "invalid: " in report.panel("Runs").inner_text()
    optsolve.compare({SCRIPT: model, LINK: model}, "schedule", methods=methods, report=target)
    with opened(browser, target) as report:
        assert report.titles == ["Methods", "Cases", "Runs"]
        cells = report.panel("Cases").locator(".chart")
        assert cells.locator(".ytick").all_text_contents() == [SCRIPT, LINK]
        assert report.hover(cells, 1, 1)[:2] == [TEMPLATE, LINK]


def test_a_frontier_has_a_line_for_each_case(browser, target):
    model = optsolve.loads(HOSTILE)
    optsolve.frontier({SCRIPT: model, TEMPLATE: model}, budgets=["2KiB", "16KiB"], method="fast", report=target)
    [lines] = traces(panels(target)["Frontier"])
    assert lines[SCRIPT]["x"] == [16]
    with opened(browser, target) as report:
        assert report.panel("Frontier").locator(".legendtext").all_text_contents() == [SCRIPT, TEMPLATE]
        assert report.panel("Budgets").get_by_text("infeasible").count() == 2
