"""Plots of time against the number of instances, and against the number of features."""

from typing import Any

import numpy as np
import pandas as pd

from bones.report.plots.canvas import NOTE_COLOUR, Plot, Styles, add_legend, legend_entries, new_chart
from bones.report.plots.log_axes import use_log_scale
from bones.report.statistics.decision import explanations_in_words
from bones.report.statistics.results import ProblemResults, one_per_series

_REFERENCE_STYLE = {"color": NOTE_COLOUR, "marker": "*"}


def total_time(results: ProblemResults, styles: Styles, setup: str) -> Plot:
    """Plots training plus inference time against the number of instances, on one setup."""
    costs, timed = results.costs[setup], results.timed_methods(setup)
    instances = int(results.shared["instances"])
    other_budgets = timed.index.difference([*one_per_series(timed).index, *costs.break_even.index])
    methods = costs.methods.drop(other_budgets)
    counts = costs.break_even.get("seconds_break_even", pd.Series(dtype=float)).dropna()
    volumes = np.geomspace(1, max(1e6, 100 * instances, *(10 * counts[np.isfinite(counts)])), 80)
    styles = dict.fromkeys(methods["series"], _REFERENCE_STYLE) | dict(styles)
    entries = dict(legend_entries(methods, styles, by_series=False))
    figure, axes = new_chart(results.shared["problem"], "explained instances", "total seconds")
    for _, row in methods.iterrows():
        style, training, each = styles[row["series"]], row["train_seconds"], row["inference_seconds"]
        dashed = {"linestyle": "--", "linewidth": 1, "markevery": [-1], "fillstyle": "none", **style}
        axes.plot(volumes, training + volumes * each, **dashed)
        axes.plot(instances, training + instances * each, markersize=6, zorder=3, **style)
    for method, count in counts.clip(lower=1).items():
        own, found = methods.loc[method], costs.break_even.loc[method]
        dotted: dict[str, Any] = {"color": styles[own["series"]]["color"], "linestyle": ":", "linewidth": 1}
        ring = {"marker": "o", "markersize": 10, "fillstyle": "none", **dotted}
        axes.plot(volumes, found["seconds_rival_setup"] + volumes * found["seconds_rival_each"], **dotted)
        if np.isfinite(count):
            axes.plot(count, own["train_seconds"] + count * own["inference_seconds"], **ring)
        entries[f"{method} pays off against {found['seconds_rival']}: {explanations_in_words(found)}"] = ring
    use_log_scale(axes, "x")
    use_log_scale(axes, "y")
    caption = (
        f"Total time on {setup}, with training. Filled markers are measured, at {instances:,} instances. "
        "The dashed lines are extrapolated from them. The methods differ in error."
    )
    if len(counts):
        caption += " A ring marks a break-even point against a dotted line, a method with no higher error."
    add_legend(figure, entries, caption)
    return Plot("total_time", caption, figure)


def time_against_features(points: pd.DataFrame, styles: Styles, title: str, setup: str) -> Plot:
    """Plots `points`, which has a row per method and problem, indexed by method, with `players` and times."""
    figure, axes = new_chart(title, "features", "milliseconds per instance")
    for _, own in points.groupby(level=0):
        style, milliseconds = styles[own["series"].iloc[0]], 1000 * own["inference_seconds"]
        axes.plot(milliseconds.groupby(own["players"]).mean(), color=style["color"], linewidth=1)
        axes.plot(own["players"], milliseconds, linestyle="", markersize=6, **style)
    use_log_scale(axes, "y")
    if points["players"].max() > 10 * points["players"].min():
        use_log_scale(axes, "x")
    else:
        axes.locator_params(axis="x", integer=True)
    caption = f"Inference time on {setup}. Each marker is a problem, and the lines only join them."
    add_legend(figure, legend_entries(points, styles, by_series=False), caption)
    return Plot("time_against_features", caption, figure)
