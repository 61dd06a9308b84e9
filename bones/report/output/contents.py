"""What goes into a report: one section across the datasets, and one for each problem."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from bones.report.metric_info import ROWS, TIMES
from bones.report.plots.canvas import Plot, Styles, styles_for
from bones.report.plots.selection import attribution_tables, plots_across, problem_plots, with_nmse_panels
from bones.report.statistics.comparable import ReadArrays
from bones.report.statistics.decision import (
    DeploymentLimits,
    break_even,
    candidates,
    notes_on_exact,
    recommendation,
)
from bones.report.statistics.overall import mean_p, with_competition
from bones.report.statistics.results import ProblemResults, problem_results
from bones.report.statistics.scores import reference_seconds, skipped_and_failed
from bones.report.tables import text_tables
from bones.report.tables.nmse_table import nmse_by_dataset, nmse_table
from bones.report.tables.overview import overview_of, overview_table
from bones.report.tables.text_tables import TextTable
from bones.support.errors import BonesError

OVERALL = "overall"


@dataclass(frozen=True)
class Section:
    """`folder` holds its files. `csv_files` are the numbers behind the `tables`, by file name."""

    title: str
    folder: str
    tables: Sequence[TextTable]
    csv_files: dict[str, pd.DataFrame]
    plots: Callable[[], Iterator[Plot]]


def sections_of(
    runs: pd.DataFrame, read: ReadArrays, instance: int = 0, limits: DeploymentLimits | None = None
) -> list[Section]:
    """The report on `runs`. `instance` is the one to plot, and `limits` ask for a recommendation."""
    ordered = runs.sort_values(["data", "problem", "problem_id"])
    problems = [problem_results(each, read) for _, each in ordered.groupby("problem_id", sort=False)]
    for each in problems:
        if not 0 <= instance < int(each.shared_value("instances") or instance + 1):
            problem = each.shared_value("problem")
            raise BonesError(f"--instance {instance} is not one of the instances, from 0, of {problem}.")
    styles = styles_for(series for each in problems for series in each.methods["series"])
    across = [_across(problems, styles)] if len(problems) > 1 else []
    panels, sections = with_nmse_panels(problems), []
    for each in problems:
        plots = partial(problem_plots, each, read, styles, instance, each.folder in panels)
        sections.append(_problem(each, attribution_tables(each, read, styles, instance), plots, limits))
    return across + sections


def _across(problems: Sequence[ProblemResults], styles: Styles) -> Section:
    """Modalities are ranked apart: they share few methods, and a shared name is another network."""
    overviews, tables = [], []
    csv_files: dict[str, pd.DataFrame] = {}
    for modality in sorted({each.shared_value("modality") for each in problems}):
        alike = [each for each in problems if each.shared_value("modality") == modality]
        if any(each.ranked_by for each in alike):
            overviews.append(overview_table(overview := overview_of(alike)))
            csv_files |= {f"overview_{modality}s": overview.csv(), f"pairs_{modality}s": overview.pairs}
        if len(alike := with_competition(alike)) > 1:
            table = mean_p(alike)
            tables.append(text_tables.overall_table(table, alike))
            csv_files |= {f"mean_p_{modality}s": table.reset_index()} if len(table) else {}
    if len(found := nmse_by_dataset((each.runs, each.methods) for each in problems)):
        tables, csv_files["nmse_by_dataset"] = [nmse_table(found), *tables], found
    tables = [*overviews, *tables]
    return Section("Across problems", OVERALL, tables, csv_files, partial(plots_across, problems, styles))


def _problem(
    results: ProblemResults,
    examples: list[TextTable],
    plots: Callable[[], Iterator[Plot]],
    limits: DeploymentLimits | None,
) -> Section:
    tables, csv_files, repayments = [text_tables.accuracy_table(results)], {}, []
    if len(results.methods):
        csv_files["leaderboard"] = _leaderboard(results)
    if results.ties and len(pairs := results.ties.pairs()):
        csv_files["ties"] = pairs
    if len(results.times) > 1:
        csv_files["times"] = pd.concat(results.times, names=["timed_on"]).reset_index()
    for setup in results.times:
        tables.append(text_tables.cost_table(results, setup))
        methods, notes = candidates(results, setup), notes_on_exact(results, setup)
        if len(table := break_even(methods)):
            tables.append(text_tables.break_even_table(table, setup, notes))
            repayments.append(table.reset_index().assign(timed_on=setup))
        if limits:
            tables.append(TextTable(f"Choice on {setup}", notes=[recommendation(methods, limits), *notes]))
    if repayments:
        csv_files["break_even"] = pd.concat(repayments)
    if len(absent := skipped_and_failed(results.runs)):
        tables.append(text_tables.skipped_and_failed_table(absent))
        csv_files["skipped_and_failed"] = absent
    title = f"{results.shared_value('problem')} (problem {results.shared_value('problem_id')})"
    return Section(title, results.folder, [*tables, *examples], csv_files, plots)


def _leaderboard(results: ProblemResults) -> pd.DataFrame:
    setup, times = next(iter(results.times.items()))
    table = results.methods.join(times.assign(timed_on=setup)).rename_axis("method").reset_index()
    numbers = [f"{name}{end}" for name in [*results.scores, *TIMES, *ROWS] for end in ("", "_low", "_high")]
    medians = [f"{name}_median" for name in results.scores if name in results.measures]
    table = table.assign(dataset=results.shared_value("data"), problem_id=results.shared_value("problem_id"))
    before = ["rank", "method", "family", "estimand", "seeds", "tied_with"]
    after = ["timed_on", "reference_l1", "dataset", "problem_id", "method_version"]
    flags = [f"{name}_is_bound" for name in results.scores if f"{name}_is_bound" in table]
    table = table.assign(reference_seconds=reference_seconds(results.runs, setup))
    last = ["budget", "background_l1", "reference_seconds", *flags]
    return table.reindex(columns=[*before, *numbers, *after, *medians, *last])
