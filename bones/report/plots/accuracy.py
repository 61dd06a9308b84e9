"""Accuracy against time, against model rows, and along the curves."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from bones.report.metric_info import MetricInfo
from bones.report.plots.canvas import (
    Plot,
    Styles,
    add_legend,
    error_axis,
    error_ends,
    mark_bound,
    new_chart,
    use_log_scale,
    wrap_text,
)
from bones.report.statistics.bootstrap import Floats

_FAR = 1e6


def quadrant(
    methods: pd.DataFrame,
    score: str,
    measure: MetricInfo,
    styles: Styles,
    title: str,
    setup: str,
    exact_seconds: float | None = None,
) -> Plot:
    """The `score` that ranks the methods, against their inference time on one set-up.

    `exact_seconds` is the time of exact values, if none of the `methods` shows it.
    """
    is_error = bool(measure.power) or (measure.is_built_in and measure.is_error)
    methods = methods.dropna(subset=score)
    caption = f"Accuracy against inference time on {setup}. Dashed lines are medians; bars are 95% intervals."
    quantity = f"{score.upper()} error" if measure.power else measure.heading
    figure, axes = new_chart(title, "milliseconds per instance", quantity, caption)
    errors, ends = error_ends(methods, score)
    ends = ends if is_error else methods[ends.columns]
    milliseconds = 1000 * methods["inference_seconds"]
    for series, points in methods.sort_values("budget").groupby("series"):
        x, (y, low, high) = milliseconds[points.index], ends.loc[points.index].to_numpy().T
        axes.plot(x, y, linewidth=0.8, markersize=7, **styles[series])
        axes.vlines(x, low, high, color=styles[series]["color"], linewidth=1)
    axes.axvline(milliseconds.median(), color="#999999", linestyle="--", linewidth=0.8)
    axes.axhline(ends[score].median(), color="#999999", linestyle="--", linewidth=0.8)
    if exact_seconds is not None:
        axes.axvline(1000 * exact_seconds, color="black", linestyle=":", linewidth=1)
        across = axes.get_xaxis_transform()
        axes.text(
            1000 * exact_seconds, 0.98, "exact values", transform=across, rotation=90, ha="right", va="top"
        )
    axes.margins(0.1)
    use_log_scale(axes, "x")
    if is_error:
        error_axis(axes, errors, ends)
    mark_bound(axes, methods, score, measure.best == "low")
    axes.set_title(f"better: left and {measure.direction}", loc="left")
    add_legend(axes, methods, styles)
    return Plot("quadrant", caption, figure)


def error_against_cost(
    methods: pd.DataFrame, styles: Styles, title: str, score: str = "l1", unit: str = "model_rows"
) -> Plot:
    """Against model rows or seconds: a line for each sampler, and a level for a method that trains."""
    methods, in_rows = methods.dropna(subset=score), unit == "model_rows"
    against, label = ("the model's work", "model rows") if in_rows else ("inference time", "milliseconds")
    errors, ends = error_ends(methods, score)
    costs, has_budget = methods[f"inference_{unit}"] * (1 if in_rows else 1000), methods["budget"].notna()
    # A closed form is counted as the enumeration that it replaces, which can lie far off the axis.
    is_off_axis = (costs > _FAR * costs[has_budget].max()) | (costs <= 0)
    levels = ~has_budget & ((methods["family"] != "traditional") | is_off_axis)
    caption = f"Error against {against}. Bands are 95% intervals."
    caption += " Dashed levels take no budget." if levels.any() else ""
    error_label = "NMSE" if score == "nmse" else f"{score.upper()} error"
    figure, axes = new_chart(title, f"{label} per instance", error_label, caption)
    for series, points in methods[~levels].sort_values("budget").groupby("series"):
        x, (y, low, high) = costs[points.index], ends.loc[points.index].to_numpy().T
        axes.plot(x, y, markersize=5, **styles[series])
        if len(points) > 1:
            axes.fill_between(x, low, high, color=styles[series]["color"], alpha=0.13, linewidth=0)
        else:
            axes.vlines(x, low, high, color=styles[series]["color"], linewidth=1)
    if levels.all():
        axes.set(xticks=[], xlabel="")
    else:
        use_log_scale(axes, "x")
    error_axis(axes, errors, ends)
    mark_bound(axes, methods, score)
    across, is_in_view = axes.get_yaxis_transform(), ends[score] <= axes.get_ylim()[1]
    for place, (method, row) in enumerate(methods[levels & is_in_view].iterrows()):
        (y, low, high), style = ends.loc[method], styles[row["series"]]
        axes.axhline(y, color=style["color"], linestyle="--", linewidth=1)
        axes.plot([1.015 + 0.028 * (place % 2)], [y], transform=across, clip_on=False, markersize=6, **style)
        if pd.notna(low):
            axes.axhspan(low, high, color=style["color"], alpha=0.07, linewidth=0)
    add_legend(axes, methods, styles)
    return Plot("error_against_rows" if in_rows else "error_against_time", caption, figure)


def curves(
    means: Mapping[MetricInfo, Mapping[str, Floats]],
    fractions: Floats,
    methods: pd.DataFrame,
    styles: Styles,
    title: str,
) -> Plot:
    """`means` holds, by area and then by method, the mean curve at the `fractions`."""
    figure = Figure((3.4 + 3.4 * len(means), 3.8))
    panels = figure.subplots(1, len(means), sharey=True, squeeze=False)[0]
    for axes, (measure, by_method) in zip(panels, means.items(), strict=True):
        for place, (method, curve) in enumerate(by_method.items()):
            marks = 1 if len(fractions) <= 13 else (place % 4, 4)
            style = styles[methods.loc[method, "series"]]
            axes.plot(fractions, curve, markersize=4, markevery=marks, **style)
        axes.set(title=f"{measure.heading} ({measure.direction} is better)", xlabel="share of players moved")
        axes.grid()
    panels[0].set_ylabel("mean output for the target")
    figure.suptitle(wrap_text(title, 45 + 30 * len(means)))
    add_legend(panels[-1], methods, styles, by_series=False)
    return Plot("curves", "The mean curves behind the areas, for each method's first seed.", figure)
