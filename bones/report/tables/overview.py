"""The table that opens a report: methods by problems, ranked pair by pair on the problems that they share."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, marked
from bones.report.statistics.pairwise import schulze_ranks
from bones.report.statistics.results import ProblemResults
from bones.report.statistics.scores import skipped_and_failed
from bones.report.statistics.significance import LEVEL, holm, rank_ranges
from bones.report.tables.text_tables import METHOD, Cell, TextTable, caveats, marked_name
from bones.report.words import asked_budget, at_budgets, joined, listed, rank_range, with_proxy_mark

_SHADE_STARTS = (1.5, 3, 10, 30)
_LEAST_P = 1e-15


@dataclass(frozen=True)
class Overview:
    """Of `problems` of one modality. Each version of a method's code is an entrant of its own.

    `scores` has a row per entrant and problem. `entrants` has one each, the best first, and `pairs` one
    for each ordered pair of them that share a problem. An entrant's `order` is by the mean scores alone,
    and 0 if it is exact. `is_tied` marks, by entrants, the pairs that met and whose order is not sure.
    """

    problems: Sequence[ProblemResults]
    scores: pd.DataFrame
    entrants: pd.DataFrame
    pairs: pd.DataFrame
    is_tied: pd.DataFrame

    def csv(self) -> pd.DataFrame:
        """The numbers behind the table's cells."""
        table = self.entrants[["rank", "worst_rank"]].join(self.scores.set_index("entrant"))
        names = ["rank", "method", "method_version", "dataset", "problem_id", "metric", "score"]
        return table[[*names, "relative_to_best", "exact", "rank_on_problem", "score_is_bound", "worst_rank"]]


def overview_of(problems: Sequence[ProblemResults]) -> Overview:
    """At least one of the `problems` must have a score."""
    scores = pd.concat([_scores(each) for each in problems if each.ranked_by], ignore_index=True)
    is_mixed = scores.groupby("method")["method_version"].transform("nunique") > 1
    versions = " (version " + scores["method_version"].astype(str) + ")"
    scores["entrant"] = scores["method"] + versions.where(is_mixed, "")
    entrants = scores.groupby("entrant")[["method", "series", "family", "estimand"]].last()
    competitors = entrants.index[entrants["family"] != "control"]
    pairs = _pairs(problems, scores[scores["family"] != "control"])

    def by_entrants(column: str) -> pd.DataFrame:
        table = pairs.pivot(index="method", columns="other", values=column)
        return table.reindex(index=competitors, columns=competitors).astype(float)

    margins, evidence = by_entrants("margin"), by_entrants("z")
    corrected = pd.DataFrame(holm(2 * ndtr(-evidence.abs().to_numpy())), competitors, competitors)
    beats = (margins > 0) & (evidence > 0) & (corrected < LEVEL)
    met, is_exact = margins.count(axis=1), scores.groupby("entrant")["exact"].all()
    # Exact values lose to nothing, whichever rivals they happened to meet.
    order = pd.Series(schulze_ranks(margins.fillna(0).to_numpy()), competitors).mask(is_exact[competitors], 0)
    have_differed = by_entrants("wins") + by_entrants("losses") > 0
    is_ordered = margins.notna() & np.not_equal.outer(order.to_numpy(), order.to_numpy())
    is_tied = (have_differed | is_ordered) & ~beats & ~beats.T
    entrants = entrants.assign(order=order[met > 0], beaten=beats.sum(axis=1), met=met)
    entrants = entrants.join(_ranks(entrants["order"].dropna(), is_tied))
    found = [corrected.at[pair] for pair in zip(pairs["method"], pairs["other"], strict=True)]
    pairs = pairs.drop(columns="z").assign(corrected_p=found)
    return Overview(problems, scores, entrants.sort_values("order", kind="stable"), pairs, is_tied)


def _ranks(order: pd.Series, is_tied: pd.DataFrame) -> pd.DataFrame:
    """The best and the worst rank that each entrant may have, since its `order` does not settle a tie."""
    tied = is_tied.loc[order.index, order.index].to_numpy(bool)
    is_ahead = np.less.outer(order.to_numpy(), order.to_numpy()) & ~tied
    ranges = rank_ranges(is_ahead, tied & (order.to_numpy() > 0))
    return pd.DataFrame(ranges, order.index, ["rank", "worst_rank"], dtype="Int64")


def _leaders(ranked: pd.DataFrame, is_tied: pd.DataFrame) -> pd.DataFrame:
    """The entrants that come first in the order, and any that are tied with one of those."""
    is_first = ranked["order"] == ranked["order"].min()
    return ranked[is_first | is_tied.loc[ranked.index, ranked.index[is_first]].any(axis=1)]


def _scores(results: ProblemResults) -> pd.DataFrame:
    """No ratio reaches an exact result or a bound, so errors are relative to the best of the others."""
    assert results.ranked_by and results.ties
    name, exact = results.ranked_by, results.ties.exact
    methods = results.methods.loc[exact.index]
    measure = results.measures[name]
    # Of a user's other metrics it is not known that 0 is perfect, and without that a ratio means nothing.
    is_error = bool(measure.power) or (measure.is_built_in and measure.is_error)
    is_bound = marked(methods, f"{name}_is_bound")
    best = methods.loc[~exact & ~is_bound & (methods["family"] != "control"), name].min()
    table = methods[["method_version", "series", "family", "estimand"]].assign(
        dataset=results.shared_value("data"),
        problem_id=results.shared_value("problem_id"),
        metric=name,
        score=methods[name],
        relative_to_best=(methods[name] / best).mask(exact | is_bound) if is_error and best > 0 else np.nan,
        exact=exact & is_error,
        rank_on_problem=methods["rank"],
        score_is_bound=is_bound,
    )
    return table.rename_axis("method").reset_index()


def _pairs(problems: Sequence[ProblemResults], scores: pd.DataFrame) -> pd.DataFrame:
    """`margin` is wins less losses, where the problems of one dataset together count once.

    `z` joins the problems' own tests by Stouffer's method, and is positive if they favour `method`. A
    problem on which the two share a rank is no evidence.
    """
    meetings = []
    for results in problems:
        own = scores[scores["problem_id"] == results.shared_value("problem_id")]
        if results.ties is None:
            continue
        first, second = np.nonzero(~np.eye(len(own), dtype=bool))
        is_equal = results.ties.equal.loc[own["method"], own["method"]].to_numpy()[first, second]
        names = {"method": own["entrant"].to_numpy()[first], "other": own["entrant"].to_numpy()[second]}
        outcomes = np.sign(second - first) * ~is_equal
        p = results.ties.uncorrected.loc[own["method"], own["method"]].to_numpy()[first, second]
        found = {
            "outcome": outcomes,
            "z": np.where(is_equal, np.nan, -outcomes * ndtri(p.clip(_LEAST_P) / 2)),
        }
        meetings.append(pd.DataFrame({**names, "dataset": results.shared_value("data"), **found}))
    met = pd.concat(meetings).assign(
        shared=1, wins=lambda t: t["outcome"] > 0, losses=lambda t: t["outcome"] < 0
    )
    by_dataset = (
        met.groupby(["method", "other", "dataset"])[["outcome", "z"]].mean().groupby(["method", "other"])
    )
    joined_tests = {
        "margin": by_dataset["outcome"].sum().round(9),
        "z": by_dataset["z"].sum(min_count=1) / by_dataset["z"].count() ** 0.5,
    }
    return (
        met.groupby(["method", "other"])[["shared", "wins", "losses"]]
        .sum()
        .assign(**joined_tests)
        .reset_index()
    )


def overview_table(overview: Overview) -> TextTable:
    """A cell for each method and problem, which names the hole where there is no score."""
    problems, entrants = overview.problems, overview.entrants
    columns = [_cells(overview, each) for each in problems]
    rows = []
    for entrant, row in entrants.iterrows():
        rank, beats = (
            ("", "-")
            if pd.isna(row["rank"])
            else (rank_range(row["rank"], row["worst_rank"]), f"{row.beaten:.0f} of {row.met:.0f}")
        )
        start = [Cell(str(rank)), Cell(marked_name(entrant, row)), Cell(beats)]
        rows.append([*start, *(column[entrant] for column in columns)])

    counts = Counter(each.shared_value("data") for each in problems)
    names = [(each.shared_value("data"), each.shared_value("problem_id")) for each in problems]
    headings = [data if counts[data] == 1 else f"{data} {identity[:4]}" for data, identity in names]
    explained = ["", METHOD, "of the methods that it met"]
    explained += [_meaning(overview, each) for each in problems]
    notes = [
        "One method beats another if it scores better on more of the datasets that both ran on, and its "
        "lead over all of them is significant. The ranks follow from these pairs, and ignore cost. Methods "
        "that cannot be told apart get a range of ranks.",
        *caveats(entrants),
    ]
    if (overview.scores["score_is_bound"] & ~overview.scores["exact"]).any():
        notes.append(f"unresolved: the sampled reference gives only a bound. {REFINE_ON_COMMAND_LINE}")
    ranked = entrants["rank"].count()
    if apart := (ranked * (ranked - 1) - len(overview.pairs)) // 2:
        notes.append(f"{apart} pair(s) share no problem, so their order rests on results against others.")
    return TextTable(
        f"Overview of the {problems[0].shared_value('modality')} problems",
        ["#", "method", "beats", *headings],
        rows,
        notes,
        name_columns=2,
        meanings=explained,
        answers=_answers(overview),
        links=["", "", "", *(each.folder for each in problems)],
    )


def _meaning(overview: Overview, results: ProblemResults) -> str:
    if results.ranked_by is None:
        return "no scores"
    own = overview.scores[overview.scores["problem_id"] == results.shared_value("problem_id")]
    heading, has_ratios = results.measures[results.ranked_by].heading, own["relative_to_best"].notna().any()
    best = (
        "best resolved one"
        if own["score_is_bound"].any()
        else "best inexact one"
        if own["exact"].any()
        else "best"
    )
    return f"{heading} relative to the {best}" if has_ratios else f"rank by {heading}"


def _cells(overview: Overview, results: ProblemResults) -> dict[str, Cell]:
    holes = dict.fromkeys(results.runs["method"], "no score")
    absent = skipped_and_failed(results.runs)
    holes |= dict(zip(absent["method"], absent["outcome"], strict=True))
    own = overview.scores[overview.scores["problem_id"] == results.shared_value("problem_id")]
    holes |= dict.fromkeys(own["method"], "other version")
    cells = {
        entrant: Cell(holes.get(name, "not run")) for entrant, name in overview.entrants["method"].items()
    }
    return cells | {
        row["entrant"]: _cell(row, own[["exact", "score_is_bound"]].any(axis=None))
        for _, row in own.iterrows()
    }


def _cell(row: pd.Series, beside_better: bool) -> Cell:
    if row["exact"]:
        return Cell("exact", shade=1)
    if row["score_is_bound"]:
        return Cell("unresolved", shade=1)
    if pd.isna(ratio := row["relative_to_best"]):
        return Cell(f"rank {row['rank_on_problem']}")
    digits = f"{ratio:.2f}" if ratio < 1.995 else f"{ratio:.1f}" if ratio < 9.95 else f"{ratio:,.0f}"
    text = (
        "best" if ratio == 1 and not beside_better else f"{digits if ratio < 1e6 else format(ratio, '.0e')}x"
    )
    return Cell(text, shade=1 + bisect(_SHADE_STARTS, ratio))


def _answers(overview: Overview) -> list[str]:
    ranked = overview.entrants.dropna(subset="rank")
    if ranked.empty:
        return ["No two methods have a score on the same problem, so none is ranked."]
    first, ran_on = _leaders(ranked, overview.is_tied), overview.scores.groupby("entrant").size()
    total = len(overview.problems)
    names = [
        with_proxy_mark(name, row)
        + (f" (scored on {ran_on[name]} of {total})" if ran_on[name] < total else "")
        for name, row in first.iterrows()
    ]
    verb = "ranks first" if len(first) == 1 else "share the first rank"
    problems = f"{overview.problems[0].shared_value('modality')} problem"
    scope = f"Over the {total} {problems}s" if total > 1 else f"On the one {problems}"
    return [
        f"{scope}, {listed(names, 2)} {verb}, regardless of cost.",
        *_first_at_each_budget(ranked, overview.is_tied),
    ]


def _first_at_each_budget(ranked: pd.DataFrame, is_tied: pd.DataFrame) -> list[str]:
    """Budgets go by how they were asked for, since 8d is another number of coalitions on each problem."""
    budgets = np.array([asked_budget(row) for _, row in ranked.set_index("method").iterrows()])
    by_first = defaultdict(list)
    for budget in sorted(set(budgets) - {""}, key=lambda asked: float(asked.rstrip("drows"))):
        if len(same := ranked[budgets == budget]) > 1:
            first = _leaders(same, is_tied)
            names = (with_proxy_mark(row["series"], row) for _, row in first.iterrows())
            by_first[listed(names, 2, "or")].append(str(budget))
    clauses = [f"{names} {at_budgets(won)}" for names, won in by_first.items()]
    return [f"At equal budgets, the highest rank goes to {joined(clauses)}."] if clauses else []
