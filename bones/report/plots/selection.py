"""Which figures a problem, a set of problems or a single run has the results for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from bones.report.metric_info import MetricInfo
from bones.report.plots import bars
from bones.report.plots.accuracy import curves, error_against_cost, quadrant
from bones.report.plots.budgets import error_against_budget, swept_errors
from bones.report.plots.canvas import Plot, Styles, report_style
from bones.report.plots.times import time_against_features, total_time
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.comparable import WITHOUT_DATA, Arrays, ReadArrays
from bones.report.statistics.decision import break_even, candidates
from bones.report.statistics.results import ProblemResults
from bones.report.tables.text_tables import TextTable, marked_name
from bones.support.discovery import modality_module


def run_figure(modality: str, arrays: Arrays, method: str) -> bytes:
    """A PNG of one run's attributions."""
    with report_style():
        return _figure_module(modality).run_plot(arrays, method).to_bytes("png", dpi=110)


def _figure_module(modality: str) -> Any:
    """It has `run_plot`, `attribution_plots` and perhaps `attribution_tables`. The default is bars."""
    return modality_module(modality, "figure") or bars


def problem_plots(
    results: ProblemResults, read: ReadArrays, styles: Styles, instance: int, has_panel: bool = False
) -> Iterator[Plot]:
    """All the figures that one problem has the results for, but that of nmse if it `has_panel` elsewhere."""
    title, methods = results.shared_value("problem"), results.methods
    if "l1" in results.scores and methods.dropna(subset="l1")["series"].duplicated().any():
        yield error_against_cost(methods, styles, title)
    if not has_panel and "nmse" in results.scores and swept_errors([results])[1]:
        yield error_against_budget([results], "nmse", styles)
    yield from _stored_plots(results, read, styles, instance)
    for number, setup in enumerate(results.times):
        timed, rivals = results.timed_methods(setup), candidates(results, setup)
        reference = rivals.drop(timed.index)
        if (score := results.ranked_by) and timed[score].notna().any():
            seconds = next(iter(reference["inference_seconds"]), None)
            plot = quadrant(timed, score, results.measures[score], styles, title, setup, seconds)
            yield _numbered(plot, number)
        repayments, instances = break_even(rivals), int(results.shared_value("instances"))
        shown = [*replace(results, methods=timed).one_per_series().index, *reference.index, *repayments.index]
        lines = rivals[rivals.index.isin(shown)]
        yield _numbered(total_time(lines, repayments, instances, styles, title, setup), number)


class _StoredRuns:
    """One run of each series, among those whose arrays can be read."""

    def __init__(self, results: ProblemResults, read: ReadArrays, styles: Styles) -> None:
        chosen, names = results.one_per_series(), ("values", "curve_", "fractions")
        stored = {name: read(row["run_id"], names) for name, row in chosen.iterrows()}
        self.arrays = {name: arrays for name, arrays in stored.items() if arrays}
        self.methods = chosen.loc[list(self.arrays)]
        self.estimates = {
            marked_name(name, row): (stored[name]["values"], styles[row["series"]]["color"])
            for name, row in self.methods.iterrows()
        }
        run_ids = [*self.methods["run_id"], *results.runs["run_id"]] if self.arrays else []
        with_data = (each for each in run_ids if list(read(each, ("full", WITHOUT_DATA))) == ["full"])
        self.run_with_data = next(with_data, None)


def attribution_tables(
    results: ProblemResults, read: ReadArrays, styles: Styles, instance: int
) -> list[TextTable]:
    """Those of a modality whose instances can be shown as text."""
    make = getattr(_figure_module(results.shared_value("modality")), "attribution_tables", None)
    if make is None or not (runs := _StoredRuns(results, read, styles)).run_with_data:
        return []
    return list(make(runs.estimates, read(runs.run_with_data, ("",)), instance))


def _stored_plots(results: ProblemResults, read: ReadArrays, styles: Styles, instance: int) -> Iterator[Plot]:
    title, runs = results.shared_value("problem"), _StoredRuns(results, read, styles)
    chosen, stored = runs.methods, runs.arrays
    if chosen.empty:
        return
    figures = _figure_module(results.shared_value("modality")) if runs.run_with_data else bars
    whole = read(runs.run_with_data or chosen["run_id"].iloc[0], ("",))
    yield from figures.attribution_plots(runs.estimates, whole, title, instance)
    means: dict[MetricInfo, dict[str, Floats]] = defaultdict(dict)
    for (area, measure), (name, arrays) in product(results.measures.items(), stored.items()):
        if f"curve_{area}" in arrays:
            means[measure][name] = arrays[f"curve_{area}"].mean(0)
    if drawn := [name for name in chosen.index if any(name in found for found in means.values())]:
        yield curves(means, stored[drawn[0]]["fractions"], chosen.loc[drawn], styles, title)


def with_nmse_panels(problems: Sequence[ProblemResults]) -> set[str]:
    """The folders of the problems whose nmse `plots_across` draws against the budget."""
    score, swept = swept_errors(problems)
    return {each.folder for each in swept} if score == "nmse" and len(swept) > 1 else set()


def plots_across(problems: Sequence[ProblemResults], styles: Styles) -> Iterator[Plot]:
    """Times join up only where the set-up, the kind of model and a coalition's cost are the same."""
    score, swept = swept_errors(problems)
    if len(swept) > 1:
        yield from (error_against_budget(swept, score, styles, in_rows) for in_rows in (False, True))
    alike = defaultdict(list)
    for each in problems:
        game, components = f"{each.shared_value('removal')} removal", each.shared_value("components")
        game += f" over {components} rows" if components != "1" else ""
        model = " ".join(filter(None, [each.shared_value("blackbox"), each.shared_value("precision")]))
        title = "plain games" if model == "none" else f"{model}, {game}"
        for setup in each.times:
            players = int(each.shared_value("players"))
            alike[title, setup].append(each.timed_methods(setup).assign(players=players))
    number = 0
    for (title, setup), tables in alike.items():
        points = pd.concat(tables)
        sizes = points.groupby(level=0)["players"].nunique()
        widest = points.assign(sizes=sizes)[lambda rows: rows["sizes"] > 1].sort_values(["sizes", "budget"])
        if len(widest):
            shown = widest.drop_duplicates("series", keep="last").index
            yield _numbered(time_against_features(points.loc[sorted(shown)], styles, title, setup), number)
            number += 1


def _numbered(plot: Plot, number: int) -> Plot:
    return replace(plot, name=f"{plot.name}_{number + 1}") if number else plot
