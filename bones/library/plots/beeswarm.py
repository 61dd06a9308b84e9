"""All rows of an explanation: a dot for each row and player."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from bones.library.plots.captions import (
    cells_of,
    counted,
    largest_and_rest,
    mixed_targets,
    number_format,
    quantity,
    titled,
)
from bones.report.plots.canvas import FALL_COLOUR, RISE_COLOUR, player_chart
from bones.report.statistics.bootstrap import Floats
from bones.report.tables.formats import shortened

if TYPE_CHECKING:
    from bones.library.results import Explanation

_LOW_TO_HIGH = LinearSegmentedColormap.from_list("cells", [FALL_COLOUR, "#9A5FA8", RISE_COLOUR])
_NO_ORDER = "#AAAAAA"
_BINS, _HALF_HEIGHT, _WIDEST_STEP = 80, 0.38, 0.13


def beeswarm(explanation: "Explanation", players: int) -> Figure:
    """The `players` with the largest mean absolute values get a line each, and the rest share one.

    Where the rows explain different targets, their signs do not compare, so only sizes are drawn.
    """
    values = explanation.values.to_numpy(float)
    shown, rest = largest_and_rest(np.abs(values).mean(0), players)
    names = [shortened(name, 40) for name in explanation.values.columns[shown]]
    dots, ranks = values[:, shown], [_ranks(cells_of(explanation, player), len(values)) for player in shown]
    if len(rest):
        names.append(f"{len(rest):,} others, summed")
        dots, ranks = np.column_stack([dots, values[:, rest].sum(1)]), [*ranks, _ranks(None, len(values))]
    dots = np.abs(dots) if (mixed := mixed_targets(explanation)) else dots
    shades, sizes = np.column_stack(ranks), np.abs(dots).mean(0)
    is_coloured = ~np.isnan(shades)

    notes = [*mixed, "At the right is each line's mean absolute value."]
    if is_coloured.any() and not is_coloured[:, : len(shown)].all():
        notes.append("A grey dot's feature is missing, text, constant or a group.")
    title = titled(counted(len(values), "row"), explanation)
    numbers = list(map(number_format(sizes.max()), sizes))
    effect = f"{'absolute ' if mixed else ''}effect on the {quantity(explanation)}"
    figure, axes = player_chart(title, effect, names, numbers, notes)
    axes.axvline(0, color="#999999", linewidth=0.8, zorder=0.8)
    edges = np.linspace(dots.min(), dots.max(), _BINS)
    heights = np.column_stack([line + _spread(each, edges) for line, each in enumerate(dots.T)])
    colours = _LOW_TO_HIGH.with_extremes(bad=_NO_ORDER if is_coloured.any() else FALL_COLOUR)(shades.ravel())
    is_crowded = len(values) > 500
    axes.scatter(dots, heights, 5 if is_crowded else 14, colours, linewidths=0, rasterized=is_crowded)
    if is_coloured.any():
        bar = figure.colorbar(
            ScalarMappable(cmap=_LOW_TO_HIGH), ax=axes, aspect=12 + 2 * len(names), pad=0.02
        )
        bar.set_ticks([0, 1], labels=["low", "high"])
        bar.set_label("feature value", labelpad=-14 if len(names) > 3 else 2)
        bar.ax.set_frame_on(False)
    return figure


def _ranks(cells: pd.Series | None, rows: int) -> Floats:
    """[n] from 0 to 1, so that one wild cell does not take the whole scale. NaN where there is no order."""
    if cells is not None and isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.cat.codes.where(cells.notna()) if cells.cat.ordered else None
    if cells is None or (cells := cells.infer_objects()).dtype.kind not in "biufmM" or cells.nunique() < 2:
        return np.full(rows, np.nan)
    ranks = np.full(rows, np.nan)
    ranks[cells.notna()] = cells.dropna().rank()  # pandas 2 gives a missing whole number a rank too.
    return np.asarray((ranks - np.nanmin(ranks)) / (np.nanmax(ranks) - np.nanmin(ranks)))


def _spread(values: Floats, edges: Floats) -> Floats:
    """Offsets [n] that stack the dots of one bin above and below their line in turn."""
    bins = pd.Series(np.digitize(values, edges))
    turn = bins.groupby(bins).cumcount().to_numpy()
    layers = (turn + 1) // 2 * (-1) ** turn
    return np.asarray(layers * min(_WIDEST_STEP, _HALF_HEIGHT / max(1, np.abs(layers).max())))
