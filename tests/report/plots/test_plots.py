from collections import defaultdict
from itertools import combinations, product

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgba_array
from scipy.spatial.distance import pdist

from bones.report.output.contents import sections_of
from bones.report.plots.canvas import plot_style, styles_for, wrap_text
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
    with plot_style():
        return {plot.name: plot for plot in sections_of(runs.table(), runs.read)[0].plots()}


def test_no_text_leaves_its_figure_or_runs_into_an_axis_label(plots):
    for plot in plots.values():
        with plot_style():
            plot.to_bytes("png")
            inches = plot.figure.get_tightbbox(FigureCanvasAgg(plot.figure).get_renderer())
        assert (inches.min >= 0).all() and (inches.max <= plot.figure.get_size_inches()).all(), plot.name
        for axis in (plot.figure.axes[0].xaxis, plot.figure.axes[0].yaxis):
            label = axis.label.get_window_extent()
            assert not label.count_overlaps([each.get_window_extent() for each in axis.get_ticklabels()])
        boxes = [each.get_tightbbox() for each in (*plot.figure.axes, *plot.figure.legends)]
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2)), plot.name
    assert len(plots) == 5


@pytest.mark.parametrize(("count", "least_distance"), [(7, 0.25), (24, 0.2), (300, 0.05), (2000, 0.01)])
def test_no_two_methods_share_a_colour(count, least_distance):
    colours = to_rgba_array([each["color"] for each in styles_for(map(str, range(count))).values()])
    assert len(colours) == count and pdist(colours).min() > least_distance


def test_a_method_keeps_its_colour_and_marker_in_every_plot_of_a_report():
    runs = Runs()
    for problem, players, first in (("p", "2", 0), ("q", "4", 3)):
        for number, budget in product(range(first, 9), (8, 64)):
            own = {"problem": problem, "players": players, "inference_model_rows": float(budget)}
            runs.add(f"m{number} budget={budget}", np.array([1, 3]) * (1 + number) / budget, **own)
    colours, markers = defaultdict(set), defaultdict(set)
    with plot_style():
        for plot in (plot for each in sections_of(runs.table(), runs.read) for plot in each.plots()):
            if plot.name in ("attributions", "instance"):
                for axes in plot.figure.axes:
                    colours[axes.get_title()[:2]].add(to_hex(axes.collections[0].get_facecolor()))
                continue
            (legend,) = plot.figure.legends
            for text, line in zip(legend.texts, legend.legend_handles, strict=True):
                colours[text.get_text()[:2]].add(to_hex(line.get_color()))
                markers[text.get_text()[:2]].add(line.get_marker())
    assert [len(each) for each in (*colours.values(), *markers.values())] == [1] * 18
    assert len(set.union(*colours.values())) == 9


def test_many_problems_are_spread_over_figures_and_none_is_left_out():
    runs = Runs()
    for problem, budget in product(range(11), (8, 64)):
        runs.add(f"m budget={budget}", np.array([1, 3]) / budget, problem=f"p{problem}")
    with plot_style():
        found = {plot.name: len(plot.figure.axes) for plot in sections_of(runs.table(), runs.read)[0].plots()}
    names = [f"error_against_{axis}{end}" for axis in ("budget", "rows") for end in ("", "_2")]
    assert found == dict(zip(names, [6, 5, 6, 5], strict=True))


def test_text_wraps_between_words():
    name = "shap-permutation approximator=RegressionMSR"
    assert wrap_text(name, 20).split() == ["shap-permutation", "approximator=", "RegressionMSR"]
    assert wrap_text("a" * 30 + "_2", 12) == "aaaaaaa…aa_2"


def test_the_bars_are_as_long_as_the_values(plots):
    axes = plots["instance"].figure.axes[0]
    estimate, reference = ([path.vertices[1, 0] for path in bars.get_paths()] for bars in axes.collections)
    error = 0.5e-4 / int(axes.get_title("right").rpartition("=")[2])
    assert reference == [0.5, -0.2] and estimate == pytest.approx([0.5 + error, -0.2 - error], abs=1e-12)
    assert axes.get_xlim()[0] < -0.2 and axes.get_xlim()[1] > 0.5 and axes.yaxis_inverted()


def test_a_pdf_embeds_truetype(plots):
    with plot_style():
        pdf = plots["instance"].to_bytes("pdf")
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"LastResort" not in pdf
