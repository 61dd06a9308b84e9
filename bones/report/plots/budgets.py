"""Error against budget or model rows, with a panel for each problem."""

import math
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bones.report.plots.canvas import (
    Plot,
    Styles,
    error_axis,
    error_ends,
    mark_bound,
    use_log_scale,
    wrap_text,
)
from bones.report.plots.margins import BESIDE_Y_AXIS, LINE, set_margins, text_width
from bones.report.statistics.results import ProblemResults
from bones.report.tables.text_tables import marked_name

_PANELS_ACROSS, _MOST_PANELS = 5, 30
_MOST_TICKS = 6


def swept_errors(problems: Sequence[ProblemResults]) -> tuple[str, list[ProblemResults]]:
    """The error to draw, and the problems where it was measured for some method at several budgets."""
    swept = {score: [each for each in problems if len(_lines(each, score))] for score in ("nmse", "l1")}
    score = max(swept, key=lambda name: len(swept[name]))
    return score, swept[score][:_MOST_PANELS]


def error_against_budget(
    problems: Sequence[ProblemResults], score: str, styles: Styles, in_rows: bool = False
) -> Plot:
    """The panels go by modality, and then by the number of players. `in_rows` draws what was spent."""
    problems = sorted(problems, key=lambda each: (each.shared_value("modality") != "table", _players(each)))
    down = math.ceil(len(problems) / _PANELS_ACROSS)
    across = math.ceil(len(problems) / down)
    figure = Figure((max(7, 0.6 + 2.5 * across), 1.2 + 2.6 * down))
    grid = [figure.add_subplot(down, across, place + 1) for place in range(len(problems))]
    names = [each.shared_value("data") for each in problems]
    for axes, results, name in zip(grid, problems, names, strict=True):
        methods = _lines(results, score)
        cost = methods["inference_model_rows"] if in_rows else methods["budget"] / _players(results)
        _panel(axes, methods, cost, score, styles)
        if not in_rows:
            _mark_budgets(axes, cost)
        title = f"{name}, {_players(results)} players"
        axes.set_title(wrap_text(title if names.count(name) == 1 else results.shared_value("problem"), 34))
    for axes in grid[::across]:
        axes.set_ylabel(f"mean {score}")
    shown = (
        pd.concat([_lines(each, score) for each in problems]).drop_duplicates("series").sort_values("series")
    )
    handles = [Line2D([], [], **styles[series]) for series in shown["series"]]
    texts = [wrap_text(marked_name(row["series"], row), 36, 2) for _, row in shown.iterrows()]
    columns = max(1, int(figure.get_figwidth() // (0.75 + text_width(texts, 8))))
    figure.legend(handles, texts, loc="lower center", ncols=columns, borderaxespad=0.1)
    legend_lines = math.ceil(len(texts) / columns) * max(len(text.splitlines()) for text in texts)
    figure.set_figheight(figure.get_figheight() + LINE * legend_lines)
    against = "model rows per instance" if in_rows else "the budget, in coalitions per player (d)"
    figure.suptitle(caption := f"Error against {against}. Bands are 95% intervals.")
    above = 0.1 + LINE * max(len(axes.get_title().splitlines()) for axes in grid)
    set_margins(figure, BESIDE_Y_AXIS, 0.25, above, 0.3, across=0.7, legend=0.1 + 1.1 * LINE * legend_lines)
    return Plot(f"error_against_{'rows' if in_rows else 'budget'}", caption, figure)


def _players(results: ProblemResults) -> int:
    return int(results.shared_value("players"))


def _lines(results: ProblemResults, score: str) -> pd.DataFrame:
    """The methods that take a budget, if one of them has the score at several."""
    if score not in results.scores:
        return pd.DataFrame()
    methods = results.methods.dropna(subset=[score, "budget"])
    return methods.sort_values("budget") if methods["series"].duplicated().any() else pd.DataFrame()


def _panel(axes: Axes, methods: pd.DataFrame, cost: pd.Series, score: str, styles: Styles) -> None:
    errors, ends = error_ends(methods, score)
    for series, points in methods.groupby("series"):
        x, (y, low, high) = cost[points.index], ends.loc[points.index].to_numpy().T
        axes.plot(x, y, markersize=4, **styles[series])
        axes.fill_between(x, low, high, color=styles[series]["color"], alpha=0.13, linewidth=0)
    use_log_scale(axes, "x")
    error_axis(axes, errors, ends)
    mark_bound(axes, methods, score)
    axes.grid()


def _mark_budgets(axes: Axes, budgets: pd.Series) -> None:
    ticks = budgets.unique()
    ticks = ticks if len(ticks) <= _MOST_TICKS else ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
    axes.set_xticks(ticks, [f"{tick:.0f}d" if tick >= 100 else f"{tick:.3g}d" for tick in ticks])
