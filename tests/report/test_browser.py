"""The report in a real browser."""

import os

import pytest
from made_up_results import add, fail, study

from campaign.state.records import Group

FLAGS = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
FLAGS += ["disable-background-networking", "disable-component-update"]
# The tables that reach beyond the window or their box, or have a cell that cuts off its text.
CLIPPED = """return [...document.querySelectorAll("table")].filter((table) =>
    table.getBoundingClientRect().right > document.documentElement.clientWidth ||
    [table.parentElement, ...table.querySelectorAll("td")]
        .some((box) => box.scrollWidth > box.clientWidth + 1)
).map((table) => table.closest("[id]").id)"""


@pytest.fixture(scope="module")
def browser(program):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS + (["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


@pytest.fixture(scope="module")
def page(tmp_path_factory, collect):
    results = study(tmp_path_factory.mktemp("browser"))
    grid = {f"a_parameter_with_a_long_name_{at}": [10**-at] for at in range(9)} | {"path": ["/x" * 80, "y"]}
    add(
        results,
        Group("wide", "", grid, "m0"),
        [1, 2],
        lambda seed, **_: {f"m{at}": seed + at for at in range(30)},
    )
    fail(results, results.runs[-1], "error", "ValueError: " + "unbroken" * 30)
    return (collect(results, figures=True).path / "report.html").as_uri()


@pytest.mark.parametrize("width", [1200, 400])
def test_tables_sort_and_filter_and_none_is_clipped(browser, page, width):
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(page)
    if width == 1200:
        assert (
            browser.execute_script("return document.querySelector('header').getBoundingClientRect().bottom")
            <= 800
        )
    browser.execute_async_script(
        "document.querySelectorAll('details').forEach((each) => { each.open = true });"
        "setTimeout(arguments[0], 200)"
    )
    assert browser.execute_script("return innerWidth") == width
    assert len(browser.find_elements("css selector", "table")) > 15 and browser.execute_script(CLIPPED) == []
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width

    table = browser.find_element("id", "table-regression-runs")

    def scores():
        cells = "[...arguments[0].querySelectorAll('tr:not([hidden]) [data-label=score]')]"
        return [
            float(text) for text in browser.execute_script(f"return {cells}.map((c) => c.textContent)", table)
        ]

    heading = table.find_element("xpath", ".//th/button[text()='score']")
    heading.click()
    heading.click()
    assert len(scores()) == 25 and scores()[0] > 10  # by number, and over the hidden rows too
    table.find_element("css selector", ".more").click()
    assert len(scores()) == 160 and scores() == sorted(scores(), reverse=True)
    table.find_element("css selector", ".filter").send_keys("CLCRN collapsed")
    assert scores() == [5.003]
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
