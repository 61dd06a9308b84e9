"""Logarithmic axes, and errors on them: exact results, bounds and outliers."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullLocator

from bones.report.plots.canvas import NOTE_COLOUR, Styles, wrap_text
from bones.report.statistics.bounds import marked
from bones.report.words import abbreviated, significant

_OUTLIER_FACTOR, _WIDEST_BAND = 100, 100
_STRIP_COLOUR = "#F0F0F0"
_TICKS_BY_RATIO = {100: (1,), 15: (1, 3), 5: (1, 2, 5), 0: (1, 1.5, 2, 3, 5, 7)}


def use_log_scale(axes: Axes, which: str) -> None:
    """Makes the `x` or `y` axis logarithmic. The ticks depend on the range, so the data must be drawn."""
    axis: Axis = getattr(axes, f"{which}axis")
    least, most = axis.get_data_interval()
    if 0 < least <= most < 1.5 * least and getattr(axes, f"get_autoscale{which}_on")():
        axes.set(**{f"{which}lim": (least / 1.5, most * 1.5)})
    axes.set(**{f"{which}scale": "log"})
    low, high = sorted(axis.get_view_interval())
    steps = next((steps for ratio, steps in _TICKS_BY_RATIO.items() if high > ratio * low), (1,))
    axis.set_major_locator(LogLocator(subs=steps, numticks=8))
    axis.set_major_formatter(lambda value, _: abbreviated(value) if value >= 1000 else f"{value:.3g}")
    axis.set_minor_locator(NullLocator())


def error_ends(methods: pd.DataFrame, score: str) -> tuple[pd.Series, pd.DataFrame]:
    """Returns the errors, with 0 for an exact method, and their positions and intervals on a log axis."""
    is_exact = marked(methods, "is_exact") & ~marked(methods, f"{score}_is_bound")
    errors = methods[score].mask(is_exact, 0)
    ends = methods[[score, f"{score}_low", f"{score}_high"]].mask(is_exact, 0, axis=0)
    return errors, ends.clip(upper=_WIDEST_BAND * errors, axis=0).clip(lower=_error_floor(errors))


def _error_floor(errors: pd.Series) -> float:
    real = errors[errors > 0]
    return float(real.min() / 3 if len(real) else 1)


def draw_series(
    axes: Axes,
    methods: pd.DataFrame,
    costs: pd.Series,
    ends: pd.DataFrame,
    styles: Styles,
    bands: bool = True,
) -> None:
    """Draws a line through each series' budgets. Intervals are bars, or `bands` around a line."""
    for series, points in methods.sort_values("budget").groupby("series"):
        x, (y, low, high) = costs[points.index], ends.loc[points.index].to_numpy().T
        axes.plot(x, y, markersize=5, **styles[series])
        if bands and len(points) > 1:
            axes.fill_between(x, low, high, color=styles[series]["color"], alpha=0.13, linewidth=0)
        else:
            axes.vlines(x, low, high, color=styles[series]["color"], linewidth=1)


def error_axis(axes: Axes, errors: pd.Series, ends: pd.DataFrame) -> None:
    """Sets a log y axis for the result of `error_ends`. It names outliers instead of spanning them.

    Exact results lie in a grey strip, where the scale does not apply.
    """
    real = errors[errors > 0]
    usual = real.quantile(0.9, interpolation="lower" if len(real) > 9 else "higher")
    outliers = errors > _OUTLIER_FACTOR * usual
    floor, has_exact = _error_floor(errors), (errors == 0).any()
    lowest, highest = ends[~outliers].min(axis=None), ends[~outliers].max(axis=None)
    axes.set_ylim(floor * 1.4 if has_exact else lowest / 1.3, highest * 1.5)
    use_log_scale(axes, "y")
    if outliers.any():
        axes.set_title(wrap_text(f"off the top: {', '.join(errors.index[outliers])}", 24), loc="right")
    if has_exact:
        axes.set_ylim(bottom=floor / 1.5)  # This comes last, so that the strip does not thin out the ticks.
        axes.axhspan(floor / 1.5, floor * 1.5, color=_STRIP_COLOUR, zorder=0)
        ticks = [tick for tick in axes.get_yticks() if 1.5 * floor < tick <= axes.get_ylim()[1]]
        axes.set_yticks([floor, *ticks], ["exact", *(f"{tick:.3g}" for tick in ticks)])


def mark_bound(axes: Axes, methods: pd.DataFrame, score: str, is_low_better: bool = True) -> None:
    """Shades the scores that the reference cannot resolve. The y axis must be final."""
    if len(bounds := methods.loc[marked(methods, f"{score}_is_bound"), score]):
        bound, limits = bounds.iloc[0], axes.get_ylim()
        sign, edge, y, side = ("≤", 0, 0.01, "bottom") if is_low_better else ("≥", 1, 0.99, "top")
        axes.axhspan(limits[edge], bound, color=_STRIP_COLOUR, zorder=0)
        text = f"{sign}{significant(bound)}: not resolved"
        axes.text(0.01, y, text, transform=axes.transAxes, size=8, color=NOTE_COLOUR, va=side)
        axes.set_ylim(limits)
