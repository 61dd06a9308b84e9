"""MLflow's UI and the report's page, in headless Chromium."""

import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tests.helpers.common import COMMAND, free_port, stored_runs
from tests.helpers.processes import started

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]
# From left to right, which is not their order in the page's source.
COLUMNS = """() => [...document.querySelectorAll(".ag-header-cell[col-id^='metrics.']")]
    .sort((a, b) => a.getBoundingClientRect().x - b.getBoundingClientRect().x)
    .map(cell => cell.innerText.trim())"""
# The horizontal distance in pixels between a word in an element and the last visible character before it.
GAP = """(element, word) => {
    const nodes = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), boxes = [];
    let text = "";
    while (nodes.nextNode())
        for (const character of nodes.currentNode.data.matchAll(/\\S/g)) {
            const range = new Range();
            range.setStart(nodes.currentNode, character.index);
            range.setEnd(nodes.currentNode, character.index + 1);
            boxes.push(range.getBoundingClientRect());
            text += character[0];
        }
    return boxes[text.indexOf(word)].left - boxes[text.indexOf(word) - 1].right;
}"""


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

    page.set_viewport_size({"width": 2400, "height": 800})  # MLflow draws only the visible columns.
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


@pytest.fixture(scope="module")
def site(tmp_path_factory, empty_database):
    """`bones ui` on three sweeps, the last of which resumes the first, and what each command printed."""
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    shutil.copy(empty_database, folder)
    first = ("explainer=kernelshap,permutation", "budget=16")
    later = [("explainer=monte_carlo",), (*first, "resume=true")]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        printed = [
            subprocess.check_output([*COMMAND, "-m", "instances=10", *sweep], text=True)
            for sweep in (first, *((*each, "tracking.summary=false") for each in later))
        ]
        with started("ui", "--port", str(port)) as ui:
            printed.insert(0, ui.stdout.readline() + ui.stdout.readline())
            links = [re.search(r"http://\S+", text)[0].replace(":5000/", f":{port}/") for text in printed]
            yield SimpleNamespace(
                folder=folder,
                printed=printed,
                links=links,
                address=lambda run, tab="": (
                    links[0].partition("?")[0] + f"/{run.info.run_id}{tab}?workflowType=machine_learning"
                ),
                summary=stored_runs(folder, summaries=True)[0],
            )


def test_following_the_printed_advice_saves_no_filter_that_hides_a_later_sweep(site, page):
    from playwright.sync_api import expect

    for text, link in zip(site.printed[:2], site.links[:2], strict=True):
        if button := re.search(r'click "(.*)"', text):
            page.goto(link)
            page.get_by_role("button", name=button[1]).click()
            page.wait_for_url(lambda url: "viewStateShareKey" not in url)
    later = stored_runs(site.folder)[-1]
    page.goto(site.address(later))
    expect(page.get_by_role("tab", name="Artifacts")).to_be_visible()
    page.get_by_role("link", name="Runs", exact=True).last.click()
    expect(page.get_by_role("link", name="monks permutation")).to_be_visible()
    assert page.get_by_role("link", name=later.info.run_name).count() == 1


def test_a_resumed_sweeps_link_shows_the_runs_that_had_finished_before(site, page):
    from playwright.sync_api import expect

    page.goto(site.links[-1])
    for explainer in ("kernelshap", "permutation"):
        expect(page.get_by_role("link", name=f"monks {explainer}")).to_be_visible()


def test_a_summarys_cells_are_apart_and_its_description_fits_between_mlflows_panels(site, page):
    page.set_viewport_size({"width": 1500, "height": 900})
    page.goto(site.address(site.summary))
    description = page.locator(".note-editor-preview-content")
    grid = description.locator("pre, table").first
    assert grid.evaluate(GAP, "kernelshap") > 12
    assert description.bounding_box()["width"] <= 880


@pytest.mark.parametrize("width", [1500, 390], ids=["desktop", "phone"])
def test_the_reports_links_work_in_the_artifact_viewer(site, page, width):
    page.set_viewport_size({"width": width, "height": 600})
    page.goto(site.address(site.summary, "/artifacts/index.html"))
    report = page.frame_locator("iframe.mlflow-html-iframe")
    report.locator("section").first.wait_for(state="attached")
    frame = page.frames[-1]
    frame.wait_for_load_state()
    # The sandbox allows no navigation and no download, so a file is named and not linked.
    assert report.locator("a[href]:not([href^='#'])").count() == 0
    assert re.search(r"monks-\w+/leaderboard\.csv", report.locator("body").text_content())
    link = report.locator("a[href^='#']").last
    link.dispatch_event("click")
    section = report.locator(link.get_attribute("href"))
    assert frame.evaluate("scrollY") > 0 and abs(section.evaluate("e => e.getBoundingClientRect().top")) < 2


def test_the_report_works_offline(bones, workdir, page):
    bones("instances=10"), bones("report")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((workdir / "report/index.html").as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 4 and min(widths) > 500
