"""The report's page in headless Chromium, at a phone's width."""

import shutil
from dataclasses import replace

import pytest

from bones.report.output.contents import Section, sections_of
from bones.report.output.files import write_report
from bones.report.tables.text_tables import Cell, TextTable
from tests.helpers.common import rng
from tests.report.made_up import Runs

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]

WIDTH = 375
NAMES = ["<i>a</i> budget=8", "unbiased_kernelshap budget=8", f"{'long' * 20} budget=8"]
AT_THE_RIGHT_END = """box => {
    box.scrollIntoView();
    box.scrollLeft = box.scrollWidth;
    const inSight = cell => {
        const {left, right, top} = cell.getBoundingClientRect();
        return [left + 2, right - 2].every(x => document.elementFromPoint(x, top + 4) === cell);
    };
    const rows = [...box.querySelectorAll("tbody tr")];
    return {
        moved: box.scrollLeft,
        texts: rows.map(row => [...row.cells].filter(inSight).map(cell => cell.innerText)),
        lastInSight: rows.every(row => inSight(row.lastElementChild)),
        fills: rows.map(row => getComputedStyle(row.querySelector(".name")).backgroundColor),
    };
}"""


def test_names_stay_in_sight_while_a_table_scrolls(tmp_path):
    from playwright.sync_api import sync_playwright

    runs, noise = Runs(), rng().exponential(size=12)
    for problem in range(6):
        for number, name in enumerate(NAMES, 1):
            runs.add(name, noise * number**3, problem=f"dataset_{problem}")
    table = TextTable("Suite", ["method", "score"], [[Cell("mine"), Cell("0.5", "[0.4, 0.6]")]])
    sections = [Section("The suite", "suite", [table], {}, lambda: iter(()))]
    sections += [replace(each, plots=sections[0].plots) for each in sections_of(runs.table(), runs.read)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": WIDTH, "height": 900})
        page.goto(write_report(sections, tmp_path).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH
        assert page.locator("h2").all_inner_texts()[:2] == ["The suite", "Across problems"]
        for section in (each.folder for each in sections[1:3]):
            found = page.locator(f"#{section} .scroll").first.evaluate(AT_THE_RIGHT_END)
            assert found["moved"] > 100 and found["lastInSight"]
            assert [row[0] for row in found["texts"]] == NAMES
            assert all(fill.startswith("rgb(") for fill in found["fills"]), (
                "a name must hide what is under it"
            )
        page.get_by_role("link", name="dataset_3", exact=True).click()
        opening = page.locator("section:target > h2 + .answers").inner_text()
        assert opening.startswith("By l1, the best method is <i>a</i> at budget 8.")
        browser.close()
