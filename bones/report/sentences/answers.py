"""The sentences that open a section: which method is best at each cost, and whether it is significant."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from bones.explainers.budget import Budget
from bones.report.sentences.payoff import payoff, speed_of_exact_values
from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, marked, shown_score
from bones.report.statistics.overall import Overview
from bones.report.statistics.results import FEW_INSTANCES, ProblemResults
from bones.report.statistics.scores import skipped_and_failed
from bones.report.statistics.ties import Ties, is_trained
from bones.report.words import at_budgets, joined, listed, significant, with_proxy_mark

_MAX_NAMES = 2
_VERDICTS = {"is significant": "and", "is not significant": "nor", "cannot be tested": "nor"}


@dataclass(frozen=True)
class _Group:
    """Two or more `methods`, best first, that share a `budget` or that `scope` describes."""

    methods: pd.DataFrame
    budget: str = ""
    scope: str = ""

    def name(self, method: str) -> str:
        """Returns the method's name, without the budget if the sentence states it."""
        return str(self.methods.at[method, "series"]) if self.budget else method

    def winners(self, ties: Ties) -> list[str]:
        """Returns the best method, and any that shares its rank."""
        best = self.methods.index[0]
        return [method for method in self.methods.index if method == best or ties.equal.at[best, method]]


def answers(results: ProblemResults) -> list[str]:
    """Returns sentences on the best method at each cost, its lead, the break-even point, and caveats."""
    if results.ranked_by is None or results.ties is None:
        unranked = ["No method has a score, so none is ranked."] if len(results.methods) else []
        return [each for each in (*unranked, _bounds(results), speed_of_exact_values(results, [])) if each]
    ties, scored = results.ties, results.ranked
    competitors = scored[scored["family"] != "control"]
    groups = _groups(competitors)
    opening = [_best(groups, results, ties), _leads(groups, ties)] if groups else [_alone(results)]
    winners = [each.methods.index[0] for each in groups if each.budget]
    costs = [payoff(results), speed_of_exact_values(results, winners)]
    sentences = [*opening, _bounds(results), _control(scored, ties), *costs, _limits(results, groups, ties)]
    return [sentence for sentence in sentences if sentence]


def _groups(competitors: pd.DataFrame) -> list[_Group]:
    """Returns a group per shared budget, one of the neural methods, and one of all if some are left over."""
    shared = [each for _, each in competitors.groupby("budget") if len(each) > 1]
    groups = [_Group(each, "/".join(sorted(set(each["method_budget"])))) for each in shared]
    neural = competitors[(competitors["family"] == "neural") & competitors["budget"].isna()]
    if 1 < len(neural) < len(competitors):
        groups.append(_Group(neural, scope="among the neural methods without a budget"))
    if len(competitors) > max(1, sum(map(len, shared))):
        groups.append(_Group(competitors, scope="among all methods"))
    return groups


def _where(groups: Sequence[_Group]) -> str:
    budgets = [each.budget for each in groups if each.budget]
    parts = [at_budgets(budgets)] if budgets else []
    return " and ".join([*parts, *(each.scope for each in groups if each.scope)])


def _alone(results: ProblemResults) -> str:
    name, methods = str(results.ranked_by), results.ranked
    competitors, info = methods[methods["family"] != "control"], results.metrics[name]
    if competitors.empty:
        return "Only the control has a score, so no method is ranked."
    only = competitors.iloc[0]
    but = " besides the control" if len(methods) > 1 else ""
    return (
        f"{with_proxy_mark(only.name, only)} is the only method{but} with a score, so there is no "
        f"comparison. Its {info.heading} is {shown_score(only, name, info)}."
    )


def _best(groups: Sequence[_Group], results: ProblemResults, ties: Ties) -> str:
    by_winner = defaultdict(list)
    for group in groups:
        winners = group.winners(ties)
        names = [with_proxy_mark(group.name(each), group.methods.loc[each]) for each in winners]
        if len(winners) > 1:
            reason = _why_equal(group.methods.loc[winners], str(results.ranked_by))
            text = f"{' or '.join(names)} (both {reason})"
            text = text if len(names) == 2 else f"any of {listed(names, _MAX_NAMES)} (all {reason})"
        else:
            is_exact = group.budget and group.methods["is_exact"].iloc[0]
            text = names[0] + (" (with exact values)" if is_exact else "")
        by_winner[text].append(group)
    clauses = [f"{text} {_where(won)}" for text, won in by_winner.items()]
    info = results.metrics[str(results.ranked_by)]
    metric = info.heading + ("" if info.needs_reference else ", which uses no reference")
    return f"By {metric}, the best method is {joined(clauses)}."


def _why_equal(winners: pd.DataFrame, metric: str) -> str:
    if winners["is_exact"].all():
        return "exact"
    is_within = marked(winners, f"{metric}_is_bound").all()
    return "closer than the reference can resolve" if is_within else "with an equal score"


def _bounds(results: ProblemResults) -> str:
    if not len(limits := results.methods.get("l1_bound", pd.Series()).dropna()):
        return ""
    return (
        f"The sampled reference gives only a bound for {listed(limits.index, _MAX_NAMES)}: an L1 error of "
        f"at most {significant(limits.max())}. {REFINE_ON_COMMAND_LINE}"
    )


def _leads(groups: Sequence[_Group], ties: Ties) -> str:
    """States whether each lead is significant. It must be so over every rival, not only the runner-up."""
    verdicts: dict[str, dict[str, list[_Group]]] = defaultdict(lambda: defaultdict(list))
    for group in (each for each in groups if len(each.winners(ties)) == 1):
        best, *rivals = group.methods.index
        untested = [each for each in ties.untested_with(best) if each in rivals]
        if tied := [each for each in ties.tied_with(best) if each in rivals and each not in untested]:
            verdict, remark = "is not significant", f"tied with {group.name(tied[0])}"
        elif untested:
            verdict, remark = "cannot be tested", f"against {group.name(untested[0])}"
        else:
            verdict, remark = "is significant", f"next is {group.name(rivals[0])}"
        verdicts[verdict][remark].append(group)
    clauses = []
    for verdict, conjunction in _VERDICTS.items():
        if parts := [f"{_where(same)} ({remark})" for remark, same in verdicts[verdict].items()]:
            clauses.append(f"{verdict} {joined(parts, conjunction)}")
    return f"The lead {'. It '.join(clauses)}." if clauses else ""


def _control(scored: pd.DataFrame, ties: Ties) -> str:
    is_control = scored["family"] == "control"
    if is_control.all() or not is_control.any():
        return ""
    control = is_control.idxmax()
    ahead = scored.index[: scored.index.get_loc(control)]
    if set(ahead) <= set(ties.tied_with(control)) and not set(ahead) & set(ties.untested_with(control)):
        return f"No method is significantly better than the control, {control}."
    return ""


def _limits(results: ProblemResults, groups: Sequence[_Group], ties: Ties) -> str:
    clauses = _missing(results, groups, ties)
    instances = int(results.shared["instances"])
    if groups and instances == 1:
        clauses.append("a single instance allows no test")
    elif groups and instances < FEW_INSTANCES:
        clauses.append(f"a test on {instances} instances can detect only a large difference")
    close = [each.methods.index[:2] for each in groups if not each.methods["is_exact"].iloc[0]]
    leading = results.methods[results.methods.index.isin([name for pair in close for name in pair])]
    for seeds, count in ((1, "one training run"), (2, "two training runs")):
        if len(few := leading.index[is_trained(leading) & (leading["seeds"] == seeds)]):
            clauses.append(f"a test on {count} of {listed(few)} can detect only a large difference")
    return f"Note that {joined(clauses)}." if clauses else ""


def _missing(results: ProblemResults, groups: Sequence[_Group], ties: Ties) -> list[str]:
    """Returns clauses on the methods that have no score, and on the winners that lack some of their runs."""
    absent = skipped_and_failed(results.runs)
    outcomes = dict(zip(absent["method"], absent["outcome"], strict=True))
    no_score = f"no {results.metrics[str(results.ranked_by)].heading}"
    unscored = sorted(set(results.runs["method"]) - set(ties.equal.index))
    names = [f"{method} ({outcomes.get(method, no_score)})" for method in unscored]
    clauses = [f"this leaves out {listed(names, _MAX_NAMES)}"] if names else []
    if partial := sorted(outcomes.keys() & {name for each in groups for name in each.winners(ties)}):
        clauses.append(f"some runs of {listed(partial)} gave no result")
    return clauses


def overview_answers(overview: Overview) -> list[str]:
    """Returns sentences on the methods that rank first across problems, overall and at each budget."""
    problems = f"{overview.problems[0].shared['modality']} problem"
    if (ranked := overview.entrants.dropna(subset="rank")).empty:
        return [f"No two methods have a score on the same {problems}, so none is ranked on those problems."]
    first, total, names = _leaders(ranked, overview), len(overview.problems), []
    for name, row in first.iterrows():
        count = (overview.scores["entrant"] == name).sum()
        names.append(
            with_proxy_mark(name, row) + (f" (scored on {count} of {total})" if count < total else "")
        )
    verb = "ranks first" if len(first) == 1 else "share the first rank"
    scope = f"Over the {total} {problems}s" if total > 1 else f"On the one {problems}"
    # Budgets are grouped as they were given, since 8d is another number of coalitions on each problem.
    by_leaders = defaultdict(list)
    for budget, same in sorted(ranked.groupby("method_budget"), key=lambda item: Budget.of(item[0]).amount):
        if len(same) > 1:
            leaders = (with_proxy_mark(row["series"], row) for _, row in _leaders(same, overview).iterrows())
            by_leaders[listed(leaders, _MAX_NAMES, "or")].append(budget)
    clauses = [f"{leaders} {at_budgets(budgets)}" for leaders, budgets in by_leaders.items()]
    at_equal = [f"At equal budgets, the highest rank goes to {joined(clauses)}."] if clauses else []
    return [f"{scope}, {listed(names, _MAX_NAMES)} {verb}, regardless of cost.", *at_equal]


def _leaders(ranked: pd.DataFrame, overview: Overview) -> pd.DataFrame:
    """Returns the entrants that come first in the order, and any that are tied with one of them."""
    is_first = ranked["order"] == ranked["order"].min()
    return ranked[is_first | overview.is_tied.loc[ranked.index, ranked.index[is_first]].any(axis=1)]
