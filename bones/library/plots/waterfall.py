"""One row of an explanation, from its base value to its output."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bones.library.plots.captions import (
    ERRORS_IN_95_PERCENT,
    cell_text,
    cells_of,
    errors_of,
    largest_and_rest,
    number_format,
    quantity,
    row_name,
    titled,
    unattributed,
)
from bones.report.plots.canvas import FALL_COLOUR, REFERENCE_COLOUR, RISE_COLOUR, player_chart
from bones.report.tables.formats import shortened

if TYPE_CHECKING:
    from bones.library.results import Explanation

_WHISKERS: dict[str, dict[str, Any]] = {
    "background_errors": {"label": "95%, from the background's draw", "color": "#999999", "elinewidth": 4},
    "standard_errors": {"label": "95%, from the method's sampling", "color": "black", "capsize": 2.5},
}


def waterfall(explanation: "Explanation", row: int, players: int) -> Figure:
    """`row` is a position. The `players` largest values get a bar each, and the rest share one."""
    values = explanation.values.to_numpy(float)[row]
    shown, rest = largest_and_rest(np.abs(values), players)
    steps = [(_player_name(explanation, row, player), values[player]) for player in shown]
    steps += [(f"{len(rest):,} others, summed", values[rest].sum())] if len(rest) else []
    colours = [RISE_COLOUR if step > 0 else FALL_COLOUR for _, step in steps]
    notes = []
    if gap := unattributed(explanation)[row]:
        steps, colours = [*steps, ("not attributed", gap)], [*colours, REFERENCE_COLOUR]
        notes.append("This method's values do not add up to the output.")
    if explanation.at_cap is not None and explanation.at_cap[row]:
        notes.append("This row's error was not shown to be within the tolerance.")
    errors = {name: found for name in _WHISKERS if (found := errors_of(explanation, name)) is not None}
    if errors and len(rest):
        notes.append("The sum of the others has no error bar, since their errors are not independent.")

    base, output = explanation.empty[row], explanation.full[row]
    names, sizes = [name for name, _ in steps], np.array([step for _, step in steps])
    show, ends = number_format(np.abs(sizes).max()), base + np.cumsum([0, *sizes])
    title = titled(row_name(explanation, row), explanation)
    numbers = [show(base), *(show(size, "+") for size in sizes), show(output)]
    figure, axes = player_chart(
        title, quantity(explanation, row), ["base value", *names, "output"], numbers, notes
    )
    places = np.arange(1, len(steps) + 1)
    axes.use_sticky_edges = False
    axes.barh(places, sizes, 0.62, left=ends[:-1], color=colours)
    axes.vlines(ends, np.arange(len(ends)), np.arange(len(ends)) + 1, color="#555555", linewidth=0.7)
    _mark_ends(axes, base, output, len(steps) + 1)
    for name, table in errors.items():
        reach = ERRORS_IN_95_PERCENT * table[row, shown]
        tips = ends[1 : len(shown) + 1]
        axes.errorbar(tips, places[: len(shown)], xerr=reach, fmt="none", **_WHISKERS[name])
    if errors:
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    return figure


def _player_name(explanation: "Explanation", row: int, player: int) -> str:
    name, cells = shortened(explanation.values.columns[player]), cells_of(explanation, player)
    return name if cells is None else f"{name} = {shortened(cell_text(cells.iloc[row]))}"


def _mark_ends(axes: Axes, base: float, output: float, last: int) -> None:
    axes.axvline(base, color="#999999", linestyle="--", linewidth=0.8, zorder=0.8)
    axes.plot([base, output], [0, last], "D", color="black", markersize=5)
    labels = axes.get_yticklabels()
    for label in (labels[0], labels[-1]):
        label.set_fontweight("bold")
