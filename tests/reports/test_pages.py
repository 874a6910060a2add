"""The HTML reports, as a browser shows them."""

import json
from html.parser import HTMLParser

import pandas as pd
import pytest

from servesim import Demand, Search, Traffic, compare, sweep
from servesim.files.bundled import GPU_SPECS, MODEL_SPECS
from servesim.reports.charts import Chart, Series
from servesim.reports.compare_plot import ComparisonCharts
from tests.reports import browser as chromium

ODD_NAME = "</script><b id='odd'>$x^$ %{y}</b>"
LOAD = {"input_len": "2000", "output_len": "20", "num_requests": 200}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a model and a GPU whose names look like markup."""
    folder = tmp_path_factory.mktemp("pages")
    for specs, name, file in ((MODEL_SPECS, "qwen3-8b", "m.yaml"), (GPU_SPECS, "h200", "g.yaml")):
        spec = (specs / f"{name}.yaml").read_text()
        (folder / file).write_text(
            spec.replace(f"name: {name}", f"name: {json.dumps(ODD_NAME)}", 1)
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module")
def comparison(folder):
    search = Search(
        model="m.yaml",
        gpu=("h100", "g.yaml"),
        price=("h100=2", "g.yaml=3"),
        layout=("tp=1", "tp=2"),
        ttft_ms=800,
        max_num_batched_tokens=4096,
        max_num_seqs=32,
    )
    return compare(search, Demand(**LOAD, request_rate=20), workers=1)


@pytest.fixture(scope="module")
def pages(folder, comparison):
    odd_path = folder / "<b id='odd'>.yaml"
    odd_path.write_text((folder / "g.yaml").read_text())
    vary = {"request_rate": [1, 8, 40], "gpu": ["h100", odd_path.name]}
    swept = sweep({"model": "m.yaml"}, Traffic(**LOAD), vary, ttft_ms=300, workers=1)
    for name, result in {"compare": comparison, "sweep": swept}.items():
        (folder / f"{name}.html").write_text(result.to_html(), encoding="utf-8")
    return {name: folder / f"{name}.html" for name in ("compare", "sweep")}


@pytest.fixture(scope="module")
def browser():
    if not all(chromium.PROGRAMS):
        pytest.skip("needs chromium and chromedriver")
    with chromium.start() as browser:
        yield browser


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.attributes, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.attributes += attrs

    def handle_data(self, data):
        self.text += "" if self.lasttag in ("script", "style", "title") else data


@pytest.mark.parametrize("name", ["compare", "sweep"])
def test_a_page_fetches_nothing_and_keeps_names_as_text(pages, name):
    page = Parsed(pages[name])
    assert [link for key, link in page.attributes if key in ("src", "href")] == ["data:,"]
    assert ("id", "odd") not in page.attributes
    assert page.text.lstrip().startswith(ODD_NAME)


def test_a_comparison_opens_with_the_decision(pages, comparison):
    best, text = comparison.recommendation, Parsed(pages["compare"]).text
    hourly, monthly = f"${best['cost_per_hour']:.2f}", f"${best['cost_per_hour'] * 730:,.0f}"
    marks = ("Recommended", hourly, monthly, "Runner-up", "assumptions", "Throughput against")
    places = [text.index(mark) for mark in (*marks, comparison.launch_command)]
    assert places == sorted(places)


def test_a_bar_whose_interval_has_no_end_says_so():
    bars = {"x": ["sure", "risky"], "y": [2.5, 1.5], "low": [2, 1], "high": [3, float("nan")]}
    chart = Chart("Cost", "bars", [Series("", pd.DataFrame(bars | {"row": [0, 1]}))], "$")
    assert chart.totals == {"sure": "2.50", "risky": "1.50, with no upper bound"}


def test_the_frontier_has_a_colour_for_each_gpu_and_no_line_across_them(comparison):
    series = ComparisonCharts(comparison).frontier().series
    marks = {}
    for each in series:
        if each.marker is not None:
            assert each.dashes is None
            marks.setdefault(each.color, []).extend(each.points.to_dict("records"))
    assert sorted({mark["gpu"] for mark in own}.pop() for own in marks.values()) == [
        "g.yaml",
        "h100",
    ]
    for line in (each for each in series if each.marker is None):
        own = marks[line.color]
        assert len({mark["gpu"] for mark in own}) == 1
        assert set(line.points["x"]) <= {mark["x"] for mark in own}


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("name", ["compare", "sweep"])
def test_a_page_draws_every_chart_within_the_screen(browser, pages, name, width):
    chromium.show(browser, pages[name], width)
    charts = browser.find_elements("css selector", ".chart")
    marks = [len(chart.find_elements("css selector", ".point")) for chart in charts]
    assert len(marks) >= 5
    assert min(marks) > 0
    assert min(chart.size["height"] for chart in charts) > 130
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    legends = " ".join(each.text for each in browser.find_elements("css selector", ".legendtext"))
    assert "<b id='odd'>" in legends
    assert browser.find_elements("id", "odd") == []
    assert browser.get_log("browser") == []


def test_a_reader_can_sort_filter_and_hover(browser, pages):
    from selenium.webdriver import ActionChains
    from selenium.webdriver.support.wait import WebDriverWait

    def find(selector):
        return browser.find_elements("css selector", selector)

    def rates():
        return [int(cell.text) for cell in find("td:first-child") if cell.is_displayed()]

    chromium.show(browser, pages["sweep"], 1280)
    ActionChains(browser).move_to_element(find(".scatterlayer .point")[0]).perform()
    hovering = WebDriverWait(browser, 10).until(lambda _: find(".hovertext"))
    assert "request-rate 1, gpu" in hovering[0].text
    for _ in range(2):
        find("th button")[0].click()
    assert rates() == [40, 40, 8, 8, 1, 1]
    find("input")[0].send_keys("H100")
    assert rates() == [40, 8, 1]
    marks = find(".chart")[0].find_elements("css selector", ".scatterlayer .point")
    assert [mark.value_of_css_property("opacity") == "1" for mark in marks] == [True] * 3 + [
        False
    ] * 3
