import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from bones.report.output.contents import sections_of
from bones.report.plots.canvas import plot_style
from bones.report.plots.font import small_font
from tests.report.made_up import Runs

PLAYERS = ["W" * 40, "é"]


@pytest.fixture(scope="module")
def plots():
    runs = Runs()
    for number in range(9):
        for budget in (8, 64):
            name = f"m{number} {'width=128 ' * number}budget={budget}"
            costs = {"inference_seconds": 1.5e-7 * budget, "inference_model_rows": float(budget)}
            runs.add(name, np.array([1, 3]) * 1e-4 * (1 + number) / budget, names=PLAYERS, **costs)
    with plot_style(), small_font():
        return {plot.name: plot for plot in sections_of(runs.table(), runs.read)[0].plots()}


def test_no_text_leaves_its_figure_or_runs_into_an_axis_label(plots):
    for plot in plots.values():
        with plot_style():
            inches = plot.figure.get_tightbbox(FigureCanvasAgg(plot.figure).get_renderer())
        assert (inches.min >= 0).all() and (inches.max <= plot.figure.get_size_inches()).all(), plot.name
        for axis in (plot.figure.axes[0].xaxis, plot.figure.axes[0].yaxis):
            label = axis.label.get_window_extent()
            assert not label.count_overlaps([each.get_window_extent() for each in axis.get_ticklabels()])
    assert len(plots) == 5


def test_the_bars_are_as_long_as_the_values(plots):
    axes = plots["instance"].figure.axes[0]
    estimate, reference = ([path.vertices[1, 0] for path in bars.get_paths()] for bars in axes.collections)
    error = 0.5e-4 / int(axes.get_title().rpartition("=")[2])
    assert reference == [0.5, -0.2] and estimate == pytest.approx([0.5 + error, -0.2 - error], abs=1e-12)
    assert axes.get_xlim()[0] < -0.2 and axes.get_xlim()[1] > 0.5 and axes.yaxis_inverted()


def test_a_pdf_embeds_truetype_and_takes_rare_characters_from_the_whole_font(plots):
    with plot_style():
        pdf = plots["instance"].to_bytes("pdf")
    assert pdf.count(b"/FontFile2") > 1 and b"/Type3" not in pdf and b"LastResort" not in pdf
