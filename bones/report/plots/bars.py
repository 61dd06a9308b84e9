"""Bar charts of attributions beside the reference, for any players that have names."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from bones.games.terms import terms_of
from bones.report.plots.canvas import (
    FALL_COLOUR,
    LINE,
    REFERENCE_COLOUR,
    WIDTH,
    Plot,
    add_legend,
    new_figure,
    text_width,
    wrap_text,
)
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.comparable import Arrays
from bones.report.tables.formats import shortened

_MAX_PLAYERS = 12

Estimates = Mapping[str, tuple[Floats, str]]
"""Each method's values [n, d] and its colour, by its label."""


def run_plot(arrays: Arrays, method: str) -> Plot:
    """Returns the figure that is stored with a run."""
    return _bars({method: (arrays["values"], FALL_COLOUR)}, arrays, "", None)


def attribution_plots(estimates: Estimates, arrays: Arrays, title: str, instance: int) -> Iterator[Plot]:
    """Yields a problem's figures in the report. `arrays` are those of one of its runs."""
    return (_bars(estimates, arrays, title, shown) for shown in (None, instance))


def _bars(estimates: Estimates, arrays: Arrays, title: str, instance: int | None) -> Plot:
    """Draws a panel per method, of one instance's values or else of the mean absolute values."""

    def summary(values: Floats) -> Floats:
        return np.abs(values).sum(0) / _instances_with(arrays) if instance is None else values[instance]

    truth = summary(arrays["reference"]) if "reference" in arrays else None
    lengths = np.stack([summary(values) for values, _ in estimates.values()])
    sizes = np.abs(lengths).mean(0) if truth is None else np.abs(truth)
    shown = np.argsort(-sizes, kind="stable")[:_MAX_PLAYERS]
    kind, labels = (
        ("interaction", arrays["terms"]) if "terms" in arrays else ("attribution", arrays["players"])
    )
    players = [shortened(name, 45) if "terms" in arrays else shortened(name) for name in labels[shown]]
    what = f"Mean absolute {kind}" if instance is None else f"{kind.title()}s of instance {instance}"
    what += f", the {len(shown)} largest of {len(sizes)}" if len(shown) < len(sizes) else ""

    across = min(len(estimates), 2 if text_width(players) < 0.4 * WIDTH else 1)
    down = math.ceil(len(estimates) / across)
    titles = [wrap_text(name, 40 // across, 4) for name in estimates]
    above = LINE * max(len(each.splitlines()) for each in titles)
    figure = new_figure(f"{what}\n{title}", 0.1 + down * (0.45 + above + LINE * len(shown)))
    for index, (_, colour) in enumerate(estimates.values()):
        axes = figure.add_subplot(down, across, index + 1, sharex=figure.axes[0] if index else None)
        _add_bars(axes, lengths[index, shown], -0.4, 0.4 if truth is None else 0, colour)
        if truth is not None:
            _add_bars(axes, truth[shown], 0, 0.4, REFERENCE_COLOUR)
        names = [] if index % across else players
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(shown) - 0.5, -0.5)
        axes.set_title(titles[index], loc="center" if across > 1 else "right")
        axes.locator_params(axis="x", nbins=3)
        axes.tick_params(labelsize=8)
        axes.grid(axis="x")
    if truth is not None:
        add_legend(figure, {"reference": {"color": REFERENCE_COLOUR, "linewidth": 5}})
    return Plot("attributions" if instance is None else "instance", f"{what}.", figure)


def _instances_with(arrays: Arrays) -> Floats | int:
    """Returns how many instances have each term [terms]. The zeros that pad the others are no values."""
    if "sizes" not in arrays:
        return len(arrays["values"])
    order = int(arrays["orders"].max()) if "orders" in arrays else 1
    last_players = terms_of(len(arrays["players"]), order).members[order][:, -1].numpy()
    return (last_players < arrays["sizes"][:, None]).sum(0, dtype=float)  # type: ignore[no-any-return]


def _add_bars(axes: Axes, lengths: Floats, start: float, end: float, colour: str) -> None:
    """Draws bars from `start` to `end` around each index. One collection is far faster than `barh`."""
    corners = [
        [(0, index + start), (length, index + start), (length, index + end), (0, index + end)]
        for index, length in enumerate(lengths)
    ]
    bars = PolyCollection(corners, facecolors=colour, linewidths=0)
    bars.sticky_edges.x.append(0)
    axes.add_collection(bars)
    axes.autoscale(axis="x")
