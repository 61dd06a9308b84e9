"""Draws one player's attributions against its feature values."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from bones.library.plots.captions import (
    ERRORS_IN_95_PERCENT,
    cell_text,
    cells_of,
    counted,
    errors_of,
    fell_back,
    largest_and_rest,
    members_of,
    mixed_targets,
    number_format,
    quantity,
    titled,
)
from bones.library.plots.cells import is_continuous, is_ordered, plain
from bones.library.plots.charts import SWARM_BINS, WHISKERS, captioned_figure, player_chart, swarm_offsets
from bones.library.plots.partner import PartnerColours
from bones.library.plots.protocols import ExplanationLike
from bones.library.plots.terms import strongest_partner, terms_in
from bones.report.plots.canvas import FALL_COLOUR, REFERENCE_COLOUR, wrap_text
from bones.report.statistics.bootstrap import Floats
from bones.report.tables.formats import shortened
from bones.support.errors import BonesError, first_few

_MAX_CATEGORIES, _MAX_WHISKERS, _CROWD = 20, 100, 500
_THIN: dict[str, dict[str, Any]] = {
    "distribution_errors": {"color": "#F2D98C", "elinewidth": 4},
    "background_errors": {"color": "#CCCCCC", "elinewidth": 2.5},
    "standard_errors": {"elinewidth": 0.7, "capsize": 0},
}
_DURATIONS = ("days", "hours", "minutes", "seconds")

Slots = NDArray[np.intp]
"""The index [n] of the line or strip that holds each row's dot, or -1 for a row that is drawn elsewhere."""


@dataclass(frozen=True)
class _Dots:
    """The attributions [n] of one player, their standard errors [n] by source, and the plot's texts."""

    values: Floats
    errors: dict[str, Floats]
    title: str
    label: str
    notes: list[str]
    colours: Floats | None = None

    def draw(self, axes: Axes, slots: Slots, positions: NDArray[Any], is_upright: bool = True) -> None:
        """Draws the rows that have a slot at their `positions` [n], with the values upwards or sideways."""
        x, y = (positions, self.values) if is_upright else (self.values, positions)
        (axes.axhline if is_upright else axes.axvline)(0, color=REFERENCE_COLOUR, linewidth=0.8, zorder=0.8)
        is_crowded, rows, barred = len(slots) > _CROWD, slots >= 0, _has_whiskers(slots)
        size, alpha = (5, 0.5) if is_crowded else (14, 0.9)
        style: dict[str, Any] = {"alpha": alpha, "linewidths": 0, "rasterized": is_crowded, "zorder": 3}
        axes.scatter(
            x[rows], y[rows], size, FALL_COLOUR if self.colours is None else self.colours[rows], **style
        )
        for name, errors in self.errors.items():
            margins: dict[str, Any] = {
                "yerr" if is_upright else "xerr": ERRORS_IN_95_PERCENT * errors[barred]
            }
            axes.errorbar(x[barred], y[barred], fmt="none", **margins | WHISKERS[name] | _THIN[name])


def dependence(explanation: ExplanationLike, column: Hashable) -> Figure:
    """Draws numbers and dates along an axis, and each category on a line of its own."""
    player, cells = _find(explanation, column)
    dots = _dots(explanation, player, str(column))
    partner = _partner_colours(explanation, player, dots.notes)
    dots = dots if partner is None else replace(dots, colours=partner.colours)
    if cells is None:
        cells = _group_cells(explanation, player, dots.notes)
    cells = plain(cells)
    is_flag = cells.dtype.kind in "iuf" and cells.dropna().isin([0, 1]).all()
    if is_continuous(cells) and not is_flag and cells.replace([-np.inf, np.inf], np.nan).notna().any():
        figure = _along_axis(dots, cells)
    else:
        figure = _by_category(dots, cells, is_continuous(cells) or is_ordered(cells))
    if dots.errors:
        figure.axes[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    if partner is not None:
        partner.add_key(figure)
    return figure


def _partner_colours(explanation: ExplanationLike, player: int, notes: list[str]) -> PartnerColours | None:
    """Returns the colours of the player's strongest partner if it has cells, and adds a note on it."""
    if (partner := strongest_partner(explanation, player)) is None:
        return None
    name, cells = shortened(explanation.values.columns[partner], 50), cells_of(explanation, partner)
    cells = _one_hot_categories(members_of(explanation, partner)) if cells is None else cells
    if cells is None or cells.isna().all():
        notes.append(f"Its strongest partner is {name}, which has no single column to colour the dots by.")
        return None
    notes.append(f"The colour is that of its strongest partner, {name}.")
    return PartnerColours(cells.rename(name))


def _find(explanation: ExplanationLike, column: Hashable) -> tuple[int, pd.Series | None]:
    """Returns the index of the player that is or contains the `column`, and the cells [n] of the latter."""
    players = {
        str(name): player
        for player, name in enumerate(explanation.values.columns[: terms_in(explanation).players])
    }
    owners = {member: group for group, members in explanation.groups.items() for member in members}
    if (name := str(column)) in players:
        return players[name], cells_of(explanation, players[name])
    if name in owners and explanation.data is not None:
        return players[owners[name]], explanation.data[name]
    names = [*players, *owners]
    guess = "".join(f"Did you mean {each!r}? " for each in get_close_matches(name, names, n=1))
    raise BonesError(f"No column is named {column!r}. {guess}Choices: {first_few(names, 20)}")


def _dots(explanation: ExplanationLike, player: int, column: str) -> _Dots:
    """If the rows explain different targets, their signs are not comparable, so the values are absolute."""
    values, mixed = explanation.values.iloc[:, player].to_numpy(float), mixed_targets(explanation)
    tables = {name: errors_of(explanation, name) for name in WHISKERS}
    errors = {name: table[:, player] for name, table in tables.items() if table is not None}
    notes = [*mixed, *fell_back(explanation)]
    if explanation.standard_errors is None:
        notes.append("The method reports no errors of its own.")
    if explanation.order > 1 and explanation.index not in ("sii", "bii"):
        # These singles leave out the interactions, so the partner would not show in them.
        terms = terms_in(explanation)
        shares = terms.by_size(lambda size: 2 ** (1 - size) if explanation.index == "fbii" else 1 / size)
        shares *= terms.sums(torch.arange(terms.players) == player)
        values = explanation.values.to_numpy(float) @ shares.numpy()
        notes.append("A dot is the player's own term plus its share of each of its interactions.")
        notes += ["Their errors are not independent, so there are no error bars."] if errors else []
        errors = {}
    if errors and len(values) > _MAX_WHISKERS:
        notes.append("Error bars are drawn for a random sample of the rows.")
    names = dict.fromkeys([str(explanation.values.columns[player]), column])
    subject = " against ".join(shortened(name, 50) for name in names)
    title = titled(f"{subject}: {counted(len(values), 'row')}", explanation)
    label = f"{'absolute ' if mixed else ''}effect on the {quantity(explanation)}"
    return _Dots(np.abs(values) if mixed else values, errors, title, label, notes)


def _group_cells(explanation: ExplanationLike, player: int, notes: list[str]) -> pd.Series:
    """Returns a one-hot group's categories [n]. Any other player without cells has one, and gets a note."""
    members = members_of(explanation, player)
    if members is None:
        notes.append("This player has no feature values to be drawn against.")
    elif (categories := _one_hot_categories(members)) is not None:
        return categories
    else:
        names = first_few([shortened(name) for name in members.columns], 3)
        notes.append(f"This is a group. To draw it against one of its columns ({names}), name that column.")
    return pd.Series(["all rows"] * len(explanation.values))


def _one_hot_categories(members: pd.DataFrame | None) -> pd.Series | None:
    if members is None or not members.isin([0, 1]).all(axis=None):
        return None
    flags = members.astype(int)
    is_one_hot = flags.sum(axis=1).max() <= 1
    return flags.idxmax(axis=1).where(flags.any(axis=1), "none of the columns") if is_one_hot else None


def _along_axis(dots: _Dots, cells: pd.Series) -> Figure:
    """Infinite and missing cells have no place on the axis, so they get a panel at its right."""
    positions, unit = _positions(cells)
    apart = {"missing": np.isnan(positions)}
    if cells.dtype.kind == "f":
        apart = {"-inf": np.isneginf(positions), "inf": np.isposinf(positions), **apart}
    apart = {name: rows for name, rows in apart.items() if rows.any()}
    figure = captioned_figure(dots.title, dots.notes, 8, 4.2)
    widths = [10, len(apart)] if apart else [1]
    axes, *panels = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)[0]
    dots.draw(axes, np.where(np.isfinite(positions), 0, -1), positions)
    axes.set(xlabel=shortened(cells.name, 80) + unit, ylabel=wrap_text(dots.label, 45, 2))
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 9))
    axes.grid()
    if cells.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator())
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=cells.dtype.kind in "iu"))
        axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 9))
    for panel in panels:
        slots = np.select(list(apart.values()), range(len(apart)), -1)
        dots.draw(panel, slots, _swarms(dots.values, slots))
        panel.set_xticks(range(len(apart)), list(apart))
        panel.set_xlim(-0.6, len(apart) - 0.4)
        panel.spines["left"].set_visible(False)
        panel.tick_params(axis="y", length=0)
        panel.grid(axis="y")
    return figure


def _positions(cells: pd.Series) -> tuple[NDArray[Any], str]:
    """Returns the cells [n] as floats or as dates in their own time zone, and the unit for the label."""
    if cells.dtype.kind == "M":
        return cells.dt.tz_localize(None).to_numpy(), f" ({cells.dt.tz})" if cells.dt.tz else ""
    if cells.dtype.kind == "m":
        fitting = (each for each in _DURATIONS if cells.abs().max() >= pd.Timedelta(2, each))
        unit = next(fitting, "seconds")
        return (cells / pd.Timedelta(1, unit)).to_numpy(float, na_value=np.nan), f" ({unit})"
    return cells.to_numpy(float, na_value=np.nan), ""


def _by_category(dots: _Dots, cells: pd.Series, keeps_order: bool) -> Figure:
    """Draws the most frequent categories, in their own order or else by their mean, and then the rest."""
    codes, categories = pd.factorize(cells, sort=keeps_order)
    summary = pd.Series(dots.values).groupby(codes).agg(["size", "mean"]).drop(-1, errors="ignore")
    shown, rest = largest_and_rest(summary["size"].to_numpy(), _MAX_CATEGORIES)
    shown = np.sort(shown) if keeps_order else shown[np.argsort(-summary["mean"].to_numpy()[shown])]
    lines = [(_category_name(categories[code]), codes == code) for code in shown]
    lines += [(f"({len(rest):,} rarer categories)", np.isin(codes, rest))] if len(rest) else []
    lines += [("(missing)", codes < 0)] if (codes < 0).any() else []
    means = np.array([dots.values[rows].mean() for _, rows in lines])
    show = number_format(np.abs(means).max())
    numbers = [f"{show(mean, '+')} ({rows.sum():,})" for mean, (_, rows) in zip(means, lines, strict=True)]
    notes = [*dots.notes, "At the right are each line's mean and its number of rows."]
    names, height = [name for name, _ in lines], float(np.clip(3 / len(lines), 0.3, 1))
    figure, axes = player_chart(dots.title, dots.label, names, numbers, notes, height)
    slots = np.select([rows for _, rows in lines], range(len(lines)))
    dots.draw(axes, slots, _swarms(dots.values, slots), is_upright=False)
    return figure


def _category_name(cell: Any) -> str:
    """Quotes a name that is empty or has spaces at its ends, which would not show."""
    text = cell_text(cell)
    return shortened(text if text and text == text.strip() else repr(text), 40)


def _has_whiskers(slots: Slots) -> NDArray[np.bool_]:
    """Marks the rows [n] that get error bars. The slots share them evenly, so a rare category has some."""
    shuffled = pd.Series(slots).sample(frac=1, random_state=0)
    turns = shuffled.groupby(shuffled).cumcount().sort_index().to_numpy()
    most = _MAX_WHISKERS // (slots.max() + 1) if len(slots) > _MAX_WHISKERS else len(slots)
    return np.asarray((slots >= 0) & (turns < most))


def _swarms(values: Floats, slots: Slots) -> Floats:
    """Returns positions [n] that spread the dots of each slot around its index."""
    positions, edges = slots.astype(float), np.linspace(values.min(), values.max(), SWARM_BINS)
    for slot in np.unique(slots):
        positions[slots == slot] += swarm_offsets(values[slots == slot], edges)
    return positions
