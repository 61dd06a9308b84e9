"""MLflow's UI and the report's page, in headless Chromium."""

import re
import shutil
import subprocess

import pytest

from tests.helpers.common import COMMAND, free_port, stored_runs
from tests.helpers.processes import started

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]
# From left to right, which is not their order in the page's source.
COLUMNS = """() => [...document.querySelectorAll(".ag-header-cell[col-id^='metrics.']")]
    .sort((a, b) => a.getBoundingClientRect().x - b.getBoundingClientRect().x)
    .map(cell => cell.innerText.trim())"""


@pytest.fixture
def page():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=180_000)
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        page = browser.new_page(viewport={"width": 1900, "height": 1000})
        page.set_default_timeout(180_000)
        yield page
        browser.close()


def test_a_sweeps_link_shows_metrics_that_the_printed_click_keeps_on_reload_and_back(bones, workdir, page):
    from playwright.sync_api import expect

    def expect_the_same_table():
        wanted = "l1,p_l1,l2,kendall,inference_seconds,train_seconds"
        page.wait_for_function(f"wanted => String(({COLUMNS})()) == wanted", arg=wanted)
        best = min(runs, key=lambda run: run.data.metrics["l1"])
        expect(page.locator(".ag-row[row-index='0']", has_text=best.info.run_name)).to_be_visible()

    page.set_viewport_size({"width": 2400, "height": 800})  # MLflow draws only the columns in sight.
    bones("explainer=monte_carlo", "instances=10")
    sweep = [*COMMAND, "-m", "explainer=kernelshap,permutation", "budget=16", "instances=10"]
    link, port = re.search(r"http://\S+", subprocess.check_output(sweep, text=True))[0], free_port()
    runs = stored_runs(workdir)[1:]
    with started("ui", "--port", str(port)) as ui:
        everything, advice = ui.stdout.readline().split()[1], ui.stdout.readline()
        page.goto(link.replace(":5000", f":{port}"))
        for run in runs:
            expect(page.get_by_role("link", name=run.info.run_name)).to_be_visible()
        expect(page.get_by_role("link", name="summary of sweep")).to_be_visible()
        expect(page.locator(".ag-header")).to_contain_text("p_l1")
        expect(page.locator(".ag-root")).to_contain_text(str(runs[0].data.metrics["l1"])[:4])
        expect(page.get_by_text("monte_carlo")).to_have_count(0)
        page.screenshot(path=workdir / "runs.png")

        expect_the_same_table()
        page.get_by_role("button", name=re.search(r'click "(.*)"', advice)[1]).click()
        page.reload()
        expect_the_same_table()
        page.get_by_role("link", name=runs[0].info.run_name).click()
        expect(page.get_by_role("tab", name="Artifacts")).to_be_visible()
        page.go_back()
        expect_the_same_table()

        for run in runs:
            page.locator(".ag-row", has_text=run.info.run_name).locator("input.ag-checkbox-input").check()
        page.get_by_role("button", name="Compare", exact=True).click()
        for name in ("l1", "p_l1"):
            expect(page.get_by_role("link", name=name, exact=True)).to_be_attached()
            shown = f"{runs[0].data.metrics[name]:.3f}".removesuffix(".000")
            expect(page.get_by_role("grid").filter(has_text=shown)).not_to_have_count(0)
        page.go_back()
        expect_the_same_table()

        page.goto("about:blank")
        page.goto(everything)
        expect(page.get_by_role("link", name="monks monte_carlo")).to_be_visible()
        expect(page.locator(".ag-header")).to_contain_text("p_l1")


def test_the_report_works_offline(bones, workdir, page):
    bones("instances=10"), bones("report")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((workdir / "report/index.html").as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 4 and min(widths) > 500
