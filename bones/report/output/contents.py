"""Assembles a report's sections: one across the problems of each index, and one for each problem."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from bones.games.index import SHAPLEY
from bones.report.metric_info import ROWS, TIMES
from bones.report.plots.canvas import Plot, Styles, styles_for
from bones.report.plots.selection import attribution_tables, plots_across, problem_plots, swept_problems
from bones.report.statistics.comparable import ReadArrays
from bones.report.statistics.decision import DeploymentLimits, recommendation
from bones.report.statistics.overall import mean_p, nmse_by_dataset, overview_of, with_competition
from bones.report.statistics.results import ProblemResults, problem_results
from bones.report.statistics.scores import reference_seconds, skipped_and_failed
from bones.report.tables.leaderboard import (
    accuracy_table,
    break_even_table,
    cost_table,
    skipped_and_failed_table,
)
from bones.report.tables.overview import nmse_table, overall_table, overview_table
from bones.report.tables.text_tables import TextTable
from bones.support.errors import BonesError

OVERALL, ACROSS = "overall", "Across problems"
_SHAPLEY = str(SHAPLEY)


@dataclass(frozen=True)
class Section:
    """A part of a report, whose files go into `folder`. `csv_files` holds the tables' numbers by name."""

    title: str
    folder: str
    tables: Sequence[TextTable]
    csv_files: dict[str, pd.DataFrame]
    plots: Callable[[], Iterable[Plot]] = tuple


def sections_of(
    runs: pd.DataFrame, read: ReadArrays, instance: int = 0, limits: DeploymentLimits | None = None
) -> list[Section]:
    """Returns the report on `runs`. `instance` is the one to plot, and `limits` ask for a recommendation."""
    ordered = runs.sort_values(["data", "problem", "problem_id"])
    problems = [problem_results(each, read) for _, each in ordered.groupby("problem_id", sort=False)]
    for each in problems:
        if not 0 <= instance < int(each.shared["instances"] or instance + 1):
            problem = each.shared["problem"]
            raise BonesError(f"--instance {instance} is not one of the instances, from 0, of {problem}.")
    styles = styles_for(series for each in problems for series in each.methods["series"])
    overall, sections = [], []
    for index in sorted({each.shared["index_name"] for each in problems}, key=lambda x: (x != _SHAPLEY, x)):
        group = [each for each in problems if each.shared["index_name"] == index]
        overall += [_across(group, styles, index)] if len(group) > 1 else []
        with_nmse = swept_problems(group)[0] != "nmse"
        for each in group:
            plots = partial(problem_plots, each, read, styles, instance, with_nmse)
            sections.append(_problem(each, attribution_tables(each, read, styles, instance), plots, limits))
    return overall + sections


def _across(problems: Sequence[ProblemResults], styles: Styles, index: str) -> Section:
    """Ranks each modality separately: they share few methods, and an equal name means another network."""
    overviews, tables = [], []
    csv_files: dict[str, pd.DataFrame] = {}
    for modality in sorted({each.shared["modality"] for each in problems}):
        group = [each for each in problems if each.shared["modality"] == modality]
        if any(each.ranked_by for each in group):
            overviews.append(overview_table(overview := overview_of(group)))
            csv_files |= {f"overview_{modality}s": overview.csv(), f"pairs_{modality}s": overview.pairs}
        if len(group := with_competition(group)) > 1:
            table = mean_p(group)
            tables.append(overall_table(table, group))
            csv_files |= {f"mean_p_{modality}s": table.reset_index()} if len(table) else {}
    if len(found := nmse_by_dataset((each.runs, each.methods) for each in problems)):
        tables, csv_files["nmse_by_dataset"] = [nmse_table(found), *tables], found
    tables = [*overviews, *tables]
    title, folder = ACROSS, OVERALL
    if index != _SHAPLEY:
        title, folder = f"{title}: {index}", "-".join([folder, *index.lower().split()])
    return Section(title, folder, tables, csv_files, partial(plots_across, problems, styles))


def _problem(
    results: ProblemResults,
    examples: list[TextTable],
    plots: Callable[[], Iterable[Plot]],
    limits: DeploymentLimits | None,
) -> Section:
    tables, csv_files, break_evens = [accuracy_table(results)], {}, []
    if len(results.methods):
        csv_files["leaderboard"] = _leaderboard(results)
    if results.ties and len(pairs := results.ties.pairs()):
        csv_files["ties"] = pairs
    if len(results.times) > 1:
        csv_files["times"] = pd.concat(results.times, names=["timed_on"]).reset_index()
    for setup, costs in results.costs.items():
        tables.append(cost_table(results, setup))
        if len(costs.break_even):
            tables.append(break_even_table(costs, setup))
            break_evens.append(costs.break_even.reset_index().assign(timed_on=setup))
        if limits:
            notes = [recommendation(costs.methods, limits), *costs.notes]
            tables.append(TextTable(f"Choice on {setup}", notes=notes))
    if break_evens:
        csv_files["break_even"] = pd.concat(break_evens)
    if len(absent := skipped_and_failed(results.runs)):
        tables.append(skipped_and_failed_table(absent))
        csv_files["skipped_and_failed"] = absent
    title = f"{results.shared['problem']} (problem {results.shared['problem_id']})"
    return Section(title, results.folder, [*tables, *examples], csv_files, plots)


def _leaderboard(results: ProblemResults) -> pd.DataFrame:
    setup, times = next(iter(results.times.items()))
    table = results.methods.join(times.assign(timed_on=setup)).rename_axis("method").reset_index()
    numbers = [f"{name}{end}" for name in [*results.scores, *TIMES, *ROWS] for end in ("", "_low", "_high")]
    medians = [f"{name}_median" for name in results.scores if name in results.metrics]
    table = table.assign(dataset=results.shared["data"], problem_id=results.shared["problem_id"])
    before = ["rank", "method", "family", "estimand", "seeds", "tied_with"]
    after = ["timed_on", "reference_l1", "dataset", "problem_id", "method_version"]
    flags = [f"{name}_is_bound" for name in results.scores if f"{name}_is_bound" in table]
    table = table.assign(reference_seconds=reference_seconds(results.runs, setup))
    last = ["budget", "background_l1", "distribution_l1", "reference_seconds", *flags]
    return table.reindex(columns=[*before, *numbers, *after, *medians, *last])
