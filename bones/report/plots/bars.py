"""Attributions as bars beside the reference, which suits any players that have names."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from bones.report.plots.canvas import REFERENCE_COLOUR, Plot, wrap_text
from bones.report.plots.margins import LINE, set_margins, text_width
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.comparable import Arrays
from bones.report.tables.formats import shortened

_MOST_PLAYERS = 12
_PANELS_ACROSS = 4

Estimates = Mapping[str, tuple[Floats, str]]
"""By title: a method's values [n, d] and its colour."""


def attribution_plots(estimates: Estimates, arrays: Arrays, title: str, instance: int) -> Iterator[Plot]:
    """A problem's figures in the report. `arrays` are those of one of its runs."""
    return (_bars(estimates, arrays, title, shown) for shown in (None, instance))


def _bars(estimates: Estimates, arrays: Arrays, title: str, instance: int | None) -> Plot:
    """One panel per method: the mean absolute values, or else one instance's."""

    def summary(values: Floats) -> Floats:
        return np.abs(values).mean(0) if instance is None else values[instance]

    truth = summary(arrays["reference"]) if "reference" in arrays else None
    heights = {name: summary(values) for name, (values, _) in estimates.items()}
    sizes = np.abs(np.stack(list(heights.values()))).mean(0) if truth is None else np.abs(truth)
    shown = np.argsort(-sizes, kind="stable")[:_MOST_PLAYERS]

    across = min(_PANELS_ACROSS, len(estimates))
    down = math.ceil(len(estimates) / across)
    players, titles = _player_names(arrays, shown), [wrap_text(name, 28) for name in estimates]
    left, above = 0.25 + text_width(players, 9), 0.1 + LINE * max(len(each.splitlines()) for each in titles)
    figure = Figure((max(6.5, 0.6 + left + 2.1 * across), 1 + down * (0.45 + above + 0.19 * len(shown))))
    grid = figure.add_gridspec(down, across)
    for place, (name, (_, colour)) in enumerate(estimates.items()):
        axes = figure.add_subplot(grid[place], sharex=figure.axes[0] if place else None, title=titles[place])
        names = players if place % across == 0 else []
        _panel(axes, heights[name][shown], None if truth is None else truth[shown], colour, names)

    what = "Mean absolute attribution" if instance is None else f"Attributions of instance {instance}"
    what += f", the {len(shown)} largest of {len(sizes)}" if len(shown) < len(sizes) else ""
    figure.suptitle(f"{what}\n{wrap_text(title, 60 + 12 * across)}")
    if truth is not None:
        figure.legend([Patch(color=REFERENCE_COLOUR)], ["reference"], loc="lower right", borderaxespad=0.1)
    set_margins(figure, left, 0.25, above, 0.3, across=0.4, legend=LINE)
    return Plot("attributions" if instance is None else "instance", f"{what}.", figure)


def run_plot(arrays: Arrays, method: str) -> Plot:
    """The figure that a run carries. Its layout is fixed, since every job draws one."""
    values = np.abs(arrays["values"]).mean(0)
    truth = np.abs(arrays["reference"]).mean(0) if "reference" in arrays else None
    shown = np.argsort(-(values if truth is None else truth), kind="stable")[:_MOST_PLAYERS]
    figure = Figure((7, 4))
    axes = figure.add_axes((0.3, 0.12, 0.66, 0.76))
    _panel(
        axes, values[shown], None if truth is None else truth[shown], "#0072B2", _player_names(arrays, shown)
    )
    axes.set(title=wrap_text(method, 70, 2), xlabel="mean absolute attribution")
    axes.legend(["estimate", "reference"][: len(axes.collections)], loc="lower right")
    return Plot("attributions", "Mean absolute attribution.", figure)


def _panel(axes: Axes, values: Floats, truth: Floats | None, colour: str, names: list[str]) -> None:
    if truth is None:
        _add_bars(axes, values, -0.35, 0.35, colour)
    else:
        _add_bars(axes, values, -0.4, 0, colour)
        _add_bars(axes, truth, 0, 0.4, REFERENCE_COLOUR)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(values) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="x")


def _add_bars(axes: Axes, lengths: Floats, start: float, end: float, colour: str) -> None:
    """Each spans from `start` to `end` around its place. One collection draws far faster than `barh`."""
    corners = [
        [(0, place + start), (length, place + start), (length, place + end), (0, place + end)]
        for place, length in enumerate(lengths)
    ]
    bars = PolyCollection(corners, facecolors=colour, linewidths=0)
    bars.sticky_edges.x.append(0)
    axes.add_collection(bars)
    axes.autoscale(axis="x")


def _player_names(arrays: Arrays, shown: NDArray[np.intp]) -> list[str]:
    return [shortened(name) for name in arrays["players"][shown]]
