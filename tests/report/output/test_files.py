import csv
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pandas as pd
import pytest
from matplotlib.figure import Figure
from rich.console import Console

from bones.report.output.contents import sections_of
from bones.report.output.files import write_report
from bones.report.output.terminal import terminal
from bones.report.plots.canvas import report_style
from bones.report.plots.log_axes import error_axis, error_ends
from bones.report.statistics.decision import DeploymentLimits
from bones.report.tables.text_tables import Cell, TextTable
from tests.helpers.common import rng
from tests.report.made_up import Runs

pytestmark = pytest.mark.xdist_group("one report")

NAMES = ["<b>", "50%_a&b", "$x", "=1+1", "[red]", r"$\frac{$", "_a|b~é雪"]


@pytest.fixture(scope="module")
def sections():
    runs, noise = Runs(), rng().exponential(size=12)
    for number, name in enumerate(NAMES, 1):
        runs.add(name, noise * number, problem="../<i>$", names=NAMES[2:6:3], inference_seconds=number / 100)
    runs.add(f"{NAMES[0]} budget=8", noise * 9, problem="../<i>$")
    runs.add("=cmd()", noise, problem="../<i>$", skipped="<script>\x1b[2J")
    return sections_of(runs.table(), runs.read, limits=DeploymentLimits(5, 10))


@pytest.fixture(scope="module")
def out(sections, tmp_path_factory):
    return write_report(sections, tmp_path_factory.mktemp("report")).parent


def test_the_page_shows_names_as_text_and_needs_nothing_else(out):
    class Reader(HTMLParser):
        tags, texts, sources = set(), [], []

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)
            self.sources += [value for name, value in attributes if name in ("src", "href")]

        def handle_data(self, data):
            self.texts.append(data)

    (reader := Reader()).feed((out / "index.html").read_text())
    assert set(NAMES) <= set(reader.texts) and not reader.tags & {"b", "i"}
    assert (out / "index.html").read_text().count("<script") == 1, "only the page's own"
    assert sum(each.startswith("data:image/png") for each in reader.sources) == 5
    assert all(each.startswith(("data:", "#")) or (out / each).is_file() for each in reader.sources)


def test_csv_holds_no_live_formula(out):
    cells = {cell for path in out.rglob("*.csv") for row in csv.reader(path.open()) for cell in row}
    assert {"'=1+1", "'=cmd()", "<b>", "50%_a&b"} <= cells and not any(cell.startswith("=") for cell in cells)


def test_markdown_renders_names_as_text(out):
    from markdown_it import MarkdownIt

    html = MarkdownIt().enable("table").render((out / "report.md").read_text())
    assert all(f"<td>{name}</td>" in html for name in ("&lt;b&gt;", "50%_a&amp;b", "[red]", "_a|b~é雪"))


def test_the_terminal_shows_names_and_every_digit_at_any_width(sections):
    with (console := Console(width=60)).capture() as capture:
        console.print(*(terminal(table, 60) for table in sections[0].tables))
    text = capture.get()
    assert all(name in text for name in NAMES) and "\x1b[2J" not in text and "…" not in text
    assert all(cell.interval in text for row in sections[0].tables[0].rows for cell in row)


@pytest.mark.parametrize("compact", [False, True])
def test_the_terminal_never_breaks_a_name_inside_a_word(compact):
    row = [Cell("unbiased_kernelshap budget=8"), *[Cell("0.00123")] * 8]
    with (console := Console(width=60)).capture() as capture:
        console.print(terminal(TextTable("", ["method", *"abcdefgh"], [row]), 60, compact))
    text = capture.get()
    assert text.count("unbiased_kernelshap") == text.count("method") > 1 and text.count("0.00123") == 8


@pytest.mark.parametrize("ratio", [1.1, 2, 5, 20, 60, 400, 1e6])
@pytest.mark.parametrize("has_exact", [False, True])
def test_an_axis_of_errors_has_at_least_two_numbers(ratio, has_exact):
    methods = pd.DataFrame({"l1": [0.11, 0.11 * ratio, 0.11], "is_exact": [False, False, has_exact]})
    axes = Figure().subplots()
    error_axis(axes, *error_ends(methods.assign(l1_low=methods["l1"], l1_high=methods["l1"]), "l1"))
    low, high = axes.get_ylim()
    assert sum(low <= tick <= high for tick in axes.get_yticks()) >= 2 + has_exact


def test_plots_are_vectors_with_one_style_per_method_and_plain_labels(sections, out):
    assert all(b"/Subtype /Image" not in path.read_bytes() for path in out.rglob("*.pdf"))
    styles = set()
    with report_style():
        for plot in sections[0].plots():
            (legend,) = plot.figure.legends
            if plot.name not in ("attributions", "instance"):
                entries = zip(legend.texts, legend.legend_handles, strict=True)
                styles |= {
                    (text.get_text().split()[0], line.get_color(), line.get_marker())
                    for text, line in entries
                }
            assert ("extrapolated" in legend.get_title().get_text()) == (plot.name == "total_time")
    assert (
        sorted(name for name, *_ in styles) == sorted(NAMES)
        and len({tuple(rest) for _, *rest in styles}) == 7
    )


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler"
)
def test_the_latex_compiles_and_shows_the_names(out, tmp_path):
    subprocess.run(
        ["pdflatex", "-halt-on-error", out / "report.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )
    text = subprocess.check_output(["pdftotext", "report.pdf", "-"], cwd=tmp_path, text=True)
    assert all(name in text for name in [*NAMES[:6], "[U+96EA]"])
    assert not re.search("Overfull", (tmp_path / "report.log").read_text(errors="ignore"))


def test_an_earlier_reports_files_go_and_the_users_stay(out, tmp_path):
    shutil.copytree(out, tmp_path, dirs_exist_ok=True)
    (folder,) = (each for each in tmp_path.iterdir() if each.is_dir())
    (folder / "my notes.txt").touch()
    runs = Runs().add("a", 1, status="FAILED")
    write_report(sections_of(runs.table(), runs.read), tmp_path)
    assert [each.name for each in folder.iterdir()] == ["my notes.txt"]


@pytest.mark.parametrize(("small", "is_exact"), [(1e-9, False), (1e-4, True)])
def test_an_error_is_drawn_as_exact_by_the_references_size_and_not_by_its_own(small, is_exact):
    methods = pd.DataFrame({"l1": [10 * small, small], "is_exact": [False, is_exact]})
    axes = Figure().subplots()
    error_axis(axes, *error_ends(methods.assign(l1_low=methods["l1"], l1_high=methods["l1"]), "l1"))
    assert ("exact" in [label.get_text() for label in axes.get_yticklabels()]) == is_exact
