"""Plots of accuracy against time, model rows and budget, and of the inclusion and exclusion curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bones.report.metric_info import MetricInfo
from bones.report.plots.canvas import (
    Plot,
    Styles,
    add_legend,
    legend_entries,
    new_chart,
    new_figure,
    wrap_text,
)
from bones.report.plots.log_axes import draw_series, error_axis, error_ends, mark_bound, use_log_scale
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.results import ProblemResults

_FAR, _MAX_TICKS = 1e6, 4
_DASHED: dict[str, Any] = {"linestyle": "--", "linewidth": 0.9}


def quadrant(results: ProblemResults, styles: Styles, setup: str) -> Plot:
    """Plots the ranking metric against the inference time on one setup."""
    score, timed = str(results.ranked_by), results.timed_methods(setup)
    info, methods = results.metrics[score], timed.dropna(subset=score)
    quantity = f"{score.upper()} error" if info.power else info.heading
    figure, axes = new_chart(results.shared["problem"], "milliseconds per instance", quantity)
    (errors, ends), milliseconds = error_ends(methods, score), 1000 * methods["inference_seconds"]
    ends = ends if info.is_zero_if_exact else methods[ends.columns]
    draw_series(axes, methods, milliseconds, ends, styles, bands=False)
    axes.axvline(milliseconds.median(), color="#999999", **_DASHED)
    axes.axhline(ends[score].median(), color="#999999", **_DASHED)
    for exact in 1000 * results.costs[setup].methods.drop(timed.index)["inference_seconds"]:
        axes.axvline(exact, color="black", linestyle=":", linewidth=1)
        across = axes.get_xaxis_transform()
        axes.text(exact, 0.98, "exact values", transform=across, rotation=90, ha="right", va="top")
    axes.margins(0.1)
    use_log_scale(axes, "x")
    if info.is_zero_if_exact:
        error_axis(axes, errors, ends)
    mark_bound(axes, methods, score, info.best == "low")
    axes.set_title(f"better: left and {info.direction}", loc="left")
    caption = f"Accuracy against inference time on {setup}. Dashed lines are medians; bars are 95% intervals."
    add_legend(figure, legend_entries(methods, styles), caption)
    return Plot("quadrant", caption, figure)


def error_against_cost(
    methods: pd.DataFrame, styles: Styles, title: str, score: str = "l1", unit: str = "model_rows"
) -> Plot:
    """Plots error against model rows or seconds: a line per sampler, and a level per trained method."""
    methods, in_rows = methods.dropna(subset=score), unit == "model_rows"
    against, label = ("model evaluations", "model rows") if in_rows else ("inference time", "milliseconds")
    errors, ends = error_ends(methods, score)
    costs, has_budget = methods[f"inference_{unit}"] * (1 if in_rows else 1000), methods["budget"].notna()
    # A closed form is counted as the enumeration that it replaces, which can lie far off the axis.
    is_off_axis = (costs > _FAR * costs[has_budget].max()) | (costs <= 0)
    levels = ~has_budget & ((methods["family"] != "traditional") | is_off_axis)
    quantity = "NMSE" if score == "nmse" else f"{score.upper()} error"
    figure, axes = new_chart(title, f"{label} per instance", quantity)
    draw_series(axes, methods[~levels], costs, ends, styles)
    if levels.all():
        axes.set(xticks=[], xlabel="")
    else:
        use_log_scale(axes, "x")
    error_axis(axes, errors, ends)
    mark_bound(axes, methods, score)
    across, is_in_view = axes.get_yaxis_transform(), ends[score] <= axes.get_ylim()[1]
    for index, (method, row) in enumerate(methods[levels & is_in_view].iterrows()):
        (y, low, high), style = ends.loc[method], styles[row["series"]]
        axes.axhline(y, color=style["color"], **_DASHED)
        axes.plot([1.02 + 0.035 * (index % 2)], [y], transform=across, clip_on=False, markersize=6, **style)
        if pd.notna(low):
            axes.axhspan(low, high, color=style["color"], alpha=0.07, linewidth=0)
    caption = f"Error against {against}. Bands are 95% intervals."
    caption += " Dashed levels are methods that take no budget." if levels.any() else ""
    add_legend(figure, legend_entries(methods, styles), caption)
    return Plot("error_against_rows" if in_rows else "error_against_time", caption, figure)


def swept_methods(results: ProblemResults, score: str) -> pd.DataFrame:
    """Returns the methods that take a budget, if one of them has the score at several budgets."""
    methods = results.methods.dropna(subset=[score, "budget"]) if score in results.scores else pd.DataFrame()
    return methods if len(methods) and methods["series"].duplicated().any() else pd.DataFrame()


def error_against_budget(
    problems: Sequence[ProblemResults], score: str, styles: Styles, in_rows: bool = False
) -> Plot:
    """Plots error against the budget, or `in_rows` against the model rows spent, with a panel per problem."""
    down, across = math.ceil(len(problems) / 2), min(2, len(problems))
    against = "model rows per instance" if in_rows else "the budget, in coalitions per player (d)"
    caption = f"Error against {against}. Bands are 95% intervals."
    figure, names = new_figure(caption, 1 + 1.8 * down), [each.shared["data"] for each in problems]
    swept = [swept_methods(each, score) for each in problems]
    for index, (results, methods, name) in enumerate(zip(problems, swept, names, strict=True)):
        axes = figure.add_subplot(down, across, index + 1, ylabel="" if index % 2 else f"mean {score}")
        players, (errors, ends) = int(results.shared["players"]), error_ends(methods, score)
        costs = methods["inference_model_rows"] if in_rows else methods["budget"] / players
        draw_series(axes, methods, costs, ends, styles)
        use_log_scale(axes, "x")
        error_axis(axes, errors, ends)
        mark_bound(axes, methods, score)
        if not in_rows:
            ticks = sorted(set(costs))[:: math.ceil(costs.nunique() / _MAX_TICKS)]
            axes.set_xticks(ticks, [f"{tick:.0f}d" if tick >= 100 else f"{tick:.3g}d" for tick in ticks])
        title = f"{name}, {players} players" if names.count(name) == 1 else results.shared["problem"]
        above_outliers = "\n" * len(axes.get_title("right").splitlines())
        axes.set_title(wrap_text(title, 54 // across, 5) + above_outliers)
        axes.tick_params(labelsize=8)
        axes.grid()
    shown = pd.concat(swept).set_index("series", drop=False).sort_index()
    add_legend(figure, legend_entries(shown, styles))
    return Plot(f"error_against_{'rows' if in_rows else 'budget'}", caption, figure)


def curves(
    means: Mapping[MetricInfo, Mapping[str, Floats]],
    fractions: Floats,
    methods: pd.DataFrame,
    styles: Styles,
    title: str,
) -> Plot:
    """Plots `means`, which holds the mean curve at the `fractions` by metric and then by method."""
    figure = new_figure(title, 0.3 + 2.2 * len(means))
    panels = figure.subplots(len(means), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (info, by_method) in zip(panels, means.items(), strict=True):
        for index, (method, curve) in enumerate(by_method.items()):
            marks = 1 if len(fractions) <= 13 else (index % 4, 4)
            axes.plot(fractions, curve, markersize=4, markevery=marks, **styles[methods.at[method, "series"]])
        axes.set(title=f"{info.heading} ({info.direction} is better)", ylabel="mean output for the target")
        axes.grid()
    panels[-1].set_xlabel("share of players added or removed")
    caption = "The mean curves behind the areas, for each method's first seed."
    add_legend(figure, legend_entries(methods, styles, by_series=False), caption)
    return Plot("curves", caption, figure)
