"""A sweep on texts, from the command line to its pictures, its page and its export."""

import html
import re
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from bones.modalities.text.figure import attribution_tables, run_plot
from bones.report.plots.canvas import plot_style
from bones.report.tables.formats import latex_document
from bones.tracking.sharing.export_contents import unpacked_arrays
from tests.helpers.common import stored_arrays, stored_runs
from tests.modalities.text.models import AWKWARD, save_table


def arrays_of(*spans):
    values = np.linspace(-1, 1, len(spans))[None]
    ends = {
        "empty": np.zeros(1),
        "full": np.ones(1),
        "target": np.zeros(1, int),
        "classes": np.array(["$a_b$"]),
    }
    return {"values": values, "reference": -2 * values, "spans": np.array([spans]), **ends}


def test_every_word_is_drawn_inside_the_figure_on_its_spans_colour():
    spans = [AWKWARD, " " + "many words " * 40, " " + "W" * 300, " $\\frac{$\x1b[0m"]
    with plot_style():
        figure = run_plot(arrays_of(*spans), "mine").figure
        FigureCanvasAgg(figure).draw()
        drawn = [(text.get_text(), text.get_window_extent()) for text in figure.axes[0].texts]
    names = [text for text, _ in drawn]
    caption = next(index for index, name in enumerate(names) if name.startswith("Red text"))
    rows = drawn[names.index("reference") + 1 : names.index("mine")], drawn[names.index("mine") + 1 : caption]
    for row in rows:
        assert "".join("".join(text for text, _ in row).split()) == re.sub(r"\s|\x1b", "", "".join(spans))
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 and box.y0 >= 0 for _, box in drawn)
    assert all(box.count_overlaps([other for _, other in drawn]) == 1 for _, box in drawn)
    colours = figure.axes[0].collections[0].get_facecolors()
    redness = colours[:, 0] - colours[:, 2]
    reference_first, reference_last, own_first, own_last = redness[[0, len(rows[0]) - 1, len(rows[0]), -1]]
    assert reference_first > own_last > 0 > own_first > reference_last


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler"
)
def test_the_latex_compiles_and_shows_the_words(tmp_path):
    arrays = arrays_of(AWKWARD, " “fine” €5… a,,b !`", " " + "many words " * 400)
    tables = list(attribution_tables({"m_1": (arrays["values"], "")}, arrays, 0))
    (tmp_path / "report.tex").write_text(latex_document([("Texts", tables)]), encoding="utf-8")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "report.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )
    text = subprocess.check_output(["pdftotext", "report.pdf", "-"], cwd=tmp_path, text=True)
    assert all(word in text for word in ["[U+1F600]", "[MASK]", "$x^2$", "\\input{x}", "100%", "a,,b"])
    assert (
        text.count("U+") == 2
        and text.count("many") == 800
        and "Overfull" not in (tmp_path / "report.log").read_text(errors="ignore")
    )


def test_a_sweep_shows_the_texts_and_exports_them_only_when_asked(bones, workdir, tiny_text):
    data = save_table(workdir / "mine.csv", [(AWKWARD, label) for label in ("negative", "positive") * 5])
    status, out, _ = bones("-m", *tiny_text, *data, "explainer=kernelshap,random")
    assert status == 0 and "mine.csv: model fp32, 4 spans, mask removal" in out
    run = stored_runs(workdir)[0]
    assert run.data.tags["modality"] == "text" and run.data.params["texts_too_long"] == "0"
    assert ["".join(spans) for spans in stored_arrays(workdir, run)["spans"]] == [AWKWARD] * 2

    assert bones("report", "--out", "report")[0] == 0
    page = (workdir / "report/index.html").read_text(encoding="utf-8")
    shaded = [html.unescape(words) for words in re.findall("<bdi>([^<]*)</bdi>", page)]
    assert " ".join(shaded).split() == AWKWARD.split() * 3 and "<b>" not in page
    assert "&lt;b&gt;so" in (workdir / "report/report.md").read_text(encoding="utf-8")
    assert len(list((workdir / "report").glob("*/shaded_texts.p*"))) == 2

    for name, flags in (("private.zip", ()), ("whole.zip", ("--with-data",))):
        assert bones("export", name, *flags)[0] == 0
        with zipfile.ZipFile(workdir / name) as export:
            stored = [
                unpacked_arrays(export.read(each)) for each in export.namelist() if each.endswith(".npz")
            ]
        assert [("spans" in arrays) for arrays in stored] == [bool(flags)] * 2
