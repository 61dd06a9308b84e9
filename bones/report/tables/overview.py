"""The tables across problems: the overview that opens a report, nmse by dataset, and mean P."""

from bisect import bisect
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from bones.explainers.budget import Budget
from bones.report.metric_info import MetricInfo
from bones.report.sentences.answers import overview_answers
from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, shown_score
from bones.report.statistics.overall import Overview
from bones.report.statistics.results import ProblemResults
from bones.report.statistics.scores import skipped_and_failed
from bones.report.tables.text_tables import (
    METHOD_MEANING,
    Cell,
    TextTable,
    caveats,
    marked_name,
    scores_table,
)
from bones.report.words import rank_range

_SHADE_STARTS = (1.5, 3, 10, 30)


def overview_table(overview: Overview) -> TextTable:
    """Returns a cell for each method and problem. A cell without a score says why it has none."""
    problems, entrants, scores = overview.problems, overview.entrants, overview.scores
    counts = Counter(each.shared["data"] for each in problems)
    headings, meanings, columns = ["#", "method", "beats"], ["", METHOD_MEANING, "of those compared"], []
    for results in problems:
        data, problem_id = results.shared["data"], results.shared["problem_id"]
        own = scores[scores["problem_id"] == problem_id]
        headings.append(data if counts[data] == 1 else f"{data} {problem_id[:4]}")
        meanings.append(_meaning(results, own))
        columns.append(_cells(results, own, entrants))
    rows = []
    for entrant, row in entrants.iterrows():
        is_ranked = pd.notna(row["rank"])
        rank = rank_range(row["rank"], row["worst_rank"]) if is_ranked else ""
        beats = f"{row.beaten:.0f} of {row.met:.0f}" if is_ranked else "-"
        rows.append(
            [*map(Cell, (rank, marked_name(entrant, row), beats)), *(each[entrant] for each in columns)]
        )

    notes = [
        "One method beats another if it scores better on more of the datasets that both ran on, and its "
        "lead over all of them is significant. The ranks follow from these pairs, and ignore cost. Tied "
        "methods get a range of ranks.",
        *caveats(entrants),
    ]
    if (scores["score_is_bound"] & ~scores["exact"]).any():
        notes.append(f"unresolved: the sampled reference gives only a bound. {REFINE_ON_COMMAND_LINE}")
    ranked = entrants["rank"].count()
    if apart := (ranked * (ranked - 1) - len(overview.pairs)) // 2:
        notes.append(
            f"{apart} pair(s) share no problem, so they are ordered by their results against others."
        )
    title = f"Overview of the {problems[0].shared['modality']} problems"
    links = ["", "", "", *(each.folder for each in problems)]
    return TextTable(title, headings, rows, notes, 2, (), meanings, overview_answers(overview), links)


def _meaning(results: ProblemResults, scores: pd.DataFrame) -> str:
    if results.ranked_by is None:
        return "no scores"
    heading = results.metrics[results.ranked_by].heading
    if scores["relative_to_best"].isna().all():
        return f"rank by {heading}"
    kind = (
        " resolved one" if scores["score_is_bound"].any() else " inexact one" if scores["exact"].any() else ""
    )
    return f"{heading} relative to the best{kind}"


def _cells(results: ProblemResults, scores: pd.DataFrame, entrants: pd.DataFrame) -> dict[str, Cell]:
    absent, reasons = skipped_and_failed(results.runs), dict.fromkeys(results.runs["method"], "no score")
    reasons |= zip(absent["method"], absent["outcome"], strict=True)
    reasons |= dict.fromkeys(scores["method"], "other version")
    cells = {entrant: Cell(reasons.get(name, "not run")) for entrant, name in entrants["method"].items()}
    has_better = scores[["exact", "score_is_bound"]].any(axis=None)
    return cells | {row["entrant"]: _cell(row, has_better) for _, row in scores.iterrows()}


def _cell(row: pd.Series, has_better: bool) -> Cell:
    """A ratio of 1 is not called the best if another method `has_better`, exact or unresolved, values."""
    if row["exact"] or row["score_is_bound"]:
        return Cell("exact" if row["exact"] else "unresolved", shade=1)
    if pd.isna(ratio := row["relative_to_best"]):
        return Cell(f"rank {row['rank_on_problem']}")
    digits = ".2f" if ratio < 1.995 else ".1f" if ratio < 9.95 else ",.0f" if ratio < 1e6 else ".0e"
    text = "best" if ratio == 1 and not has_better else f"{ratio:{digits}}x"
    return Cell(text, shade=1 + bisect(_SHADE_STARTS, ratio))


def nmse_table(found: pd.DataFrame) -> TextTable:
    """Formats the result of `nmse_by_dataset` as methods by datasets, with each median under its mean."""
    datasets, rows, info = found.drop_duplicates("dataset"), [], MetricInfo("nmse")
    amounts = found["method_budget"].dropna().map(lambda asked: float(Budget.of(asked).amount))
    ordered = found.assign(amount=amounts).sort_values(["amount", "series"])
    for method, own in ordered.groupby("method", sort=False):
        rows.append([Cell(marked_name(method, own.iloc[0]))])
        for _, scores in own.set_index("dataset").reindex(datasets["dataset"]).iterrows():
            mean, median = (shown_score(scores, name, info) for name in ("nmse", "nmse_median"))
            rows[-1].append(Cell(mean, "" if median == "-" else f"({median})"))
    notes = ["Each cell is the mean over the instances, with the median in parentheses."]
    if found["nmse_is_bound"].any():
        notes.append(f"≤ marks a score that a sampled reference cannot resolve. {REFINE_ON_COMMAND_LINE}")
    for each in datasets.itertuples():
        if (count := len(each.problem_ids.split())) > 1 or not each.problem.startswith(f"{each.dataset}:"):
            averaged = f", averaged over {count} problem seeds" if count > 1 else ""
            notes.append(f"{each.dataset} is {each.problem}{averaged}.")
    return TextTable("nmse by dataset", ["method", *datasets["dataset"]], rows, notes)


def overall_table(table: pd.DataFrame, problems: Sequence[ProblemResults]) -> TextTable:
    """Formats the result of `mean_p` for these problems."""
    title = f"Mean P over {', '.join(sorted({each.shared['data'] for each in problems}))}"
    versions = pd.concat([each.methods["method_version"] for each in problems]).groupby(level=0).nunique()
    mixed = ", ".join(versions.index[versions > 1])
    left_out = f"These are left out, as the problems have different versions of their code: {mixed}."
    notes = [left_out] if mixed else []
    if table.empty:
        reason = "Mean P needs two methods that ran on all of these problems. The overview ranks the methods."
        return TextTable(title, notes=[reason, *notes])
    scope = (
        f"P is computed among the methods that all {len(problems)} problems share. Each dataset counts once."
    )
    names = [name for name in table if f"{name}_low" in table]
    return scores_table(title, table, names, problems[0].metrics, [scope, *notes, *caveats(table)])
