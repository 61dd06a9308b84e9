"""The figures, swarms of dots and error bars that an explanation's plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from bones.report.plots.canvas import FALL_COLOUR, NOTE_COLOUR, RISE_COLOUR, StyledFigure, wrap_text
from bones.report.statistics.bootstrap import Floats

WHISKERS: dict[str, dict[str, Any]] = {
    "distribution_errors": {
        "label": "95%, from fitting the distribution",
        "color": "#E6B422",
        "elinewidth": 7,
    },
    "background_errors": {"label": "95%, from the background's draw", "color": "#999999", "elinewidth": 4},
    "standard_errors": {"label": "95%, from the method", "color": "black", "capsize": 2.5},
}
SWARM_BINS = 80
LOW_TO_HIGH = LinearSegmentedColormap.from_list("cells", [FALL_COLOUR, "#9A5FA8", RISE_COLOUR])
UNORDERED_COLOUR = "#AAAAAA"
_HALF_HEIGHT, _MAX_STEP = 0.38, 0.13


def swarm_offsets(values: Floats, edges: Floats) -> Floats:
    """Returns offsets [n] that stack the dots of one bin alternately above and below their line."""
    bins = pd.Series(np.digitize(values, edges))
    turn = bins.groupby(bins).cumcount().to_numpy()
    layers = (turn + 1) // 2 * (-1) ** turn
    return np.asarray(layers * min(_MAX_STEP, _HALF_HEIGHT / max(1, np.abs(layers).max())))


def player_chart(
    title: str, x: str, names: Sequence[str], numbers: Sequence[str], notes: Sequence[str], line: float = 0.3
) -> tuple[Figure, Axes]:
    """Returns a chart with `line` inches for each of the `names`, from the top, and a number at its right."""
    width = 8 + 0.07 * max(0, max(map(len, names)) - 30)
    figure = captioned_figure(title, notes, width, 1.3 + line * len(names))
    axes = figure.subplots()
    axes.set(xlabel=wrap_text(x, 70, 2), ylim=(len(names) - 0.4, -0.6))
    axes.set_yticks(range(len(names)), names)
    (right := axes.secondary_yaxis("right")).set_ticks(range(len(names)), numbers)
    for side in (axes, right):
        side.tick_params(axis="y", length=0)
        side.spines[["left", "right"]].set_visible(False)
    axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 9))
    axes.locator_params(axis="x", nbins=5)
    axes.grid()
    return figure, axes


def captioned_figure(title: str, notes: Sequence[str], width: float, height: float) -> Figure:
    """Returns an empty figure with a title, which is made taller for the `notes` at its foot."""
    footnote = "\n".join(wrap_text(note, 120) for note in notes)
    figure = StyledFigure((width, height + 0.14 * len(footnote.splitlines())), layout="constrained")
    figure.suptitle(wrap_text(title, 100))
    if footnote:
        figure.supxlabel(footnote, color=NOTE_COLOUR)
    return figure
