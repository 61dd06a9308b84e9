"""Time against the number of instances, and against the number of features."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bones.report.plots.canvas import Plot, Styles, add_legend, new_chart, use_log_scale, wrap_text
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.decision import explanations_in_words

_OF_THE_REFERENCE = {"color": "#777777", "marker": "*"}


def total_time(
    methods: pd.DataFrame, repayments: pd.DataFrame, instances: int, styles: Styles, title: str, setup: str
) -> Plot:
    """Training and inference time against the number of instances, on one set-up.

    `repayments` is what `break_even` found.
    """
    caption = (
        f"Total time on {setup}, training included. Filled markers are measured, at {instances:,} instances. "
        "The dashed lines are extrapolated from them."
    )
    counts = repayments.get("seconds_break_even", pd.Series(dtype=float)).dropna()
    if len(counts):
        caption += (
            " They differ in error. A ring marks a break-even, against a dotted rival that errs no more."
        )
    figure, axes = new_chart(title, "explained instances", "seconds in all", caption)
    volumes = np.geomspace(1, max(1e6, 100 * instances, *(10 * counts[np.isfinite(counts)])), 80)
    styles = dict.fromkeys(methods["series"], _OF_THE_REFERENCE) | dict(styles)
    for _, row in methods.iterrows():
        style, training, each = styles[row["series"]], row["train_seconds"], row["inference_seconds"]
        dashed = {"linestyle": "--", "linewidth": 1, "markevery": [-1], "fillstyle": "none", **style}
        axes.plot(volumes, training + volumes * each, **dashed)
        axes.plot(instances, training + instances * each, markersize=7, zorder=3, **style)
    for number, method in enumerate(counts.index):
        own = methods.loc[method]
        _mark_break_even(axes, own, repayments.loc[method], volumes, styles[own["series"]]["color"], number)
    use_log_scale(axes, "x")
    use_log_scale(axes, "y")
    add_legend(axes, methods, styles, by_series=False)
    return Plot("total_time", caption, figure)


def _mark_break_even(
    axes: Axes, own: pd.Series, repayment: pd.Series, volumes: Floats, colour: str, number: int
) -> None:
    rival = repayment["seconds_rival_setup"] + volumes * repayment["seconds_rival_each"]
    axes.plot(volumes, rival, linestyle=":", linewidth=1, color=colour)
    if np.isfinite(count := max(1, repayment["seconds_break_even"])):
        seconds = own["train_seconds"] + count * own["inference_seconds"]
        axes.plot(count, seconds, "o", markersize=11, fillstyle="none", color=colour, gid="break-even")
    text = f"{own.name} pays off against {repayment['seconds_rival']}: {explanations_in_words(repayment)}"
    axes.text(
        0.01, 0.97 - 0.05 * number, wrap_text(text, 90, 1), transform=axes.transAxes, size=7, color=colour
    )


def time_against_features(points: pd.DataFrame, styles: Styles, title: str, setup: str) -> Plot:
    """`points` has a row per method and problem, indexed by method, with its `players` and its times."""
    caption = f"Inference time on {setup}. Each marker is a problem; lines only join them."
    methods = points[~points.index.duplicated()]
    figure, axes = new_chart(title, "features", "milliseconds per instance", caption)
    for _, own in points.groupby(level=0):
        style, milliseconds = styles[own["series"].iloc[0]], 1000 * own["inference_seconds"]
        axes.plot(milliseconds.groupby(own["players"]).mean(), color=style["color"], linewidth=1)
        axes.plot(own["players"], milliseconds, linestyle="", markersize=6, **style)
    use_log_scale(axes, "y")
    if points["players"].max() > 10 * points["players"].min():
        use_log_scale(axes, "x")
    else:
        axes.locator_params(axis="x", integer=True)
    add_legend(axes, methods, styles, by_series=False)
    return Plot("time_against_features", caption, figure)
