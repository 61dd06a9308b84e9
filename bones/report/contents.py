"""What goes into a report: one section across the datasets, and one for each problem."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from bones.errors import BonesError
from bones.report import sheets
from bones.report.decision import Need, break_even, recommendation
from bones.report.numbers import ROWS, TIMES
from bones.report.overall import contested, mean_p
from bones.report.plots.canvas import Plot, Styles, styles_for
from bones.report.plots.choice import plots_across, problem_plots
from bones.report.sheets import Sheet
from bones.report.standing import ReadArrays, Standing, standing_of


@dataclass(frozen=True)
class Section:
    """`folder` holds its files. `tables` are the numbers behind the `sheets`, by file name."""

    title: str
    folder: str
    sheets: Sequence[Sheet]
    tables: dict[str, pd.DataFrame]
    plots: Callable[[], Iterator[Plot]]


def sections_of(
    runs: pd.DataFrame, read: ReadArrays, instance: int = 0, need: Need | None = None
) -> list[Section]:
    ordered = runs.sort_values(["data", "problem", "problem_id"])
    standings = [standing_of(each, read) for _, each in ordered.groupby("problem_id", sort=False)]
    for each in standings:
        if not 0 <= instance < int(each.fact("instances") or instance + 1):
            raise BonesError(
                f"--instance {instance} is not one of the instances, from 0, of {each.fact('problem')}."
            )
    styles = styles_for(series for each in standings for series in each.methods["series"])
    across = [_across(standings, styles)] if len(standings) > 1 else []
    return across + [_problem(each, read, styles, instance, need) for each in standings]


def _across(standings: Sequence[Standing], styles: Styles) -> Section:
    """Tables and images are ranked apart: they share few methods, and a shared name is another network."""
    found = []
    tables: dict[str, pd.DataFrame] = {}
    for modality in ("table", "image"):
        alike = contested([each for each in standings if (each.fact("modality") or "table") == modality])
        if len(alike) > 1:
            table = mean_p(alike)
            found.append(sheets.overall_sheet(table, alike))
            tables |= {f"mean_p_{modality}s": table.reset_index()} if len(table) else {}
    return Section("Across problems", "overall", found, tables, partial(plots_across, standings, styles))


def _problem(
    standing: Standing, read: ReadArrays, styles: Styles, instance: int, need: Need | None
) -> Section:
    found, tables, repayments = [sheets.accuracy_sheet(standing)], {}, []
    if len(standing.methods):
        tables["leaderboard"] = _leaderboard(standing)
    if len(standing.times) > 1:
        tables["times"] = pd.concat(standing.times, names=["timed_on"]).reset_index()
    for setup in standing.times:
        found.append(sheets.cost_sheet(standing, setup))
        if len(table := break_even(standing.timed(setup))):
            found.append(sheets.break_even_sheet(table, setup))
            repayments.append(table.reset_index().assign(timed_on=setup))
        if need:
            found.append(Sheet(f"Choice on {setup}", notes=[recommendation(standing.timed(setup), need)]))
    if repayments:
        tables["break_even"] = pd.concat(repayments)
    if len(absent := sheets.absentees(standing.runs)):
        found.append(sheets.absentee_sheet(absent))
        tables["skipped_and_failed"] = absent
    identity = standing.fact("problem_id")
    folder = re.sub(r"[^A-Za-z0-9-]+", "_", f"{standing.fact('data')[:40]}-{identity}")
    plots = partial(problem_plots, standing, read, styles, instance)
    return Section(f"{standing.fact('problem')} (problem {identity})", folder, found, tables, plots)


def _leaderboard(standing: Standing) -> pd.DataFrame:
    setup, times = next(iter(standing.times.items()))
    table = standing.methods.join(times.assign(timed_on=setup)).rename_axis("method").reset_index()
    measures = [f"{name}{end}" for name in [*standing.scores, *TIMES, *ROWS] for end in ("", "_low", "_high")]
    columns = [
        "rank",
        "method",
        "family",
        "estimand",
        "seeds",
        "tied_with",
        *measures,
        "timed_on",
        "reference_l1",
    ]
    return table.reindex(columns=columns).assign(
        dataset=standing.fact("data"), problem_id=standing.fact("problem_id")
    )
