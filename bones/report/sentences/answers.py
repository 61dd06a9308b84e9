"""The sentences that open a problem: which method is best at each cost, and whether its lead is real."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from bones.report.numbers import significant
from bones.report.sentences.payoff import payoff, speed_of_exact_values
from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, marked, shown_score
from bones.report.statistics.results import FEW_INSTANCES, ProblemResults
from bones.report.statistics.scores import skipped_and_failed
from bones.report.statistics.ties import Ties, is_trained
from bones.report.words import asked_budget, at_budgets, joined, listed, with_proxy_mark

_MOST_NAMES = 2
_UNTESTED = "cannot be tested"


@dataclass(frozen=True)
class _Contest:
    """Two or more `methods`, the best first, that share a `budget`, or else are those that `scope` names."""

    methods: pd.DataFrame
    budget: str = ""
    scope: str = ""

    def name(self, method: str) -> str:
        """Without the budget, where the sentence gives it."""
        return str(self.methods.at[method, "series"]) if self.budget else method

    def winners(self, ties: Ties) -> list[str]:
        """The best method, and any whose score equals its own."""
        best = self.methods.index[0]
        return [method for method in self.methods.index if method == best or ties.equal.at[best, method]]


def answers(results: ProblemResults) -> list[str]:
    """The best method at each cost, its lead and the break-even, and then whatever limits these claims."""
    if results.ranked_by is None or results.ties is None:
        unranked = ["No method has a score, so none is ranked."] if len(results.methods) else []
        return [each for each in (*unranked, _bounds(results), speed_of_exact_values(results, [])) if each]
    ties, scored = results.ties, results.methods.dropna(subset=results.ranked_by)
    competitors = scored[scored["family"] != "control"]
    contests = _contests(competitors)
    opening = [_best(contests, results, ties), _leads(contests, ties)] if contests else [_alone(results)]
    winners = [each.methods.index[0] for each in contests if each.budget]
    costs = [payoff(results), speed_of_exact_values(results, winners)]
    sentences = [*opening, _bounds(results), _control(scored, ties), *costs, _limits(results, contests, ties)]
    return [sentence for sentence in sentences if sentence]


def _contests(competitors: pd.DataFrame) -> list[_Contest]:
    """One for each shared budget, one for the neural methods, and one for all if some have no such budget."""
    shared = [each for _, each in competitors.groupby("budget") if len(each) > 1]
    contests = []
    for methods in shared:
        asked = {asked_budget(row) for _, row in methods.iterrows()}
        contests.append(_Contest(methods, "/".join(sorted(asked))))
    neural = competitors[(competitors["family"] == "neural") & competitors["budget"].isna()]
    if 1 < len(neural) < len(competitors):
        contests.append(_Contest(neural, scope="among the neural methods without a budget"))
    if len(competitors) > max(1, sum(map(len, shared))):
        contests.append(_Contest(competitors, scope="among all methods"))
    return contests


def _where(contests: Sequence[_Contest]) -> str:
    budgets = [each.budget for each in contests if each.budget]
    places = [at_budgets(budgets)] if budgets else []
    return " and ".join([*places, *(each.scope for each in contests if each.scope)])


def _metric(results: ProblemResults) -> str:
    measure = results.measures[str(results.ranked_by)]
    return measure.heading + ("" if measure.needs_reference else ", which uses no reference")


def _alone(results: ProblemResults) -> str:
    name, methods = str(results.ranked_by), results.methods.dropna(subset=results.ranked_by)
    competitors, measure = methods[methods["family"] != "control"], results.measures[name]
    if competitors.empty:
        return "Only the control has a score, so no method is ranked."
    only = competitors.iloc[0]
    but = " but the control" if len(methods) > 1 else ""
    return (
        f"{with_proxy_mark(only.name, only)} is the only method{but} with a score, so it has no rival. "
        f"Its {measure.heading} is {shown_score(only, name, measure)}."
    )


def _best(contests: Sequence[_Contest], results: ProblemResults, ties: Ties) -> str:
    by_winner = defaultdict(list)
    for contest in contests:
        winners = contest.winners(ties)
        names = [with_proxy_mark(contest.name(each), contest.methods.loc[each]) for each in winners]
        if len(winners) > 1:
            reason = _why_equal(contest.methods.loc[winners], str(results.ranked_by))
            text = f"{' or '.join(names)} (both {reason})"
            text = text if len(names) == 2 else f"any of {listed(names, _MOST_NAMES)} (all {reason})"
        else:
            text = names[0] + (" (with exact values)" if ties.exact[winners[0]] and contest.budget else "")
        by_winner[text].append(contest)
    clauses = [f"{text} {_where(won)}" for text, won in by_winner.items()]
    return f"By {_metric(results)}, the best method is {joined(clauses)}."


def _why_equal(winners: pd.DataFrame, metric: str) -> str:
    if winners["is_exact"].all():
        return "exact"
    is_within = marked(winners, f"{metric}_is_bound").all()
    return "closer than the reference can resolve" if is_within else "with an equal score"


def _bounds(results: ProblemResults) -> str:
    if not len(limits := results.methods.get("l1_bound", pd.Series()).dropna()):
        return ""
    return (
        f"The sampled reference only bounds the scores of {listed(limits.index, _MOST_NAMES)}, at an L1 of "
        f"at most {significant(limits.max())}. {REFINE_ON_COMMAND_LINE}"
    )


def _leads(contests: Sequence[_Contest], ties: Ties) -> str:
    """A lead must be significant over every rival, since the third may be noisier than the next."""
    verdicts: dict[str, dict[str, list[_Contest]]] = defaultdict(lambda: defaultdict(list))
    for contest in (each for each in contests if len(each.winners(ties)) == 1):
        best, *rivals = contest.methods.index
        untested = [each for each in ties.untested_with(best) if each in rivals]
        if tied := [each for each in ties.tied_with(best) if each in rivals and each not in untested]:
            verdict, remark = "is not significant", f"tied with {contest.name(tied[0])}"
        elif untested:
            verdict, remark = _UNTESTED, f"against {contest.name(untested[0])}"
        else:
            verdict, remark = "is significant", f"next is {contest.name(rivals[0])}"
        verdicts[verdict][remark].append(contest)
    clauses = []
    for verdict, conjunction in (
        ("is significant", "and"),
        ("is not significant", "nor"),
        (_UNTESTED, "nor"),
    ):
        if places := [f"{_where(same)} ({remark})" for remark, same in verdicts[verdict].items()]:
            clauses.append(f"{verdict} {joined(places, conjunction)}")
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


def _limits(results: ProblemResults, contests: Sequence[_Contest], ties: Ties) -> str:
    clauses = _missing(results, contests, ties)
    instances = int(results.shared_value("instances") or FEW_INSTANCES)
    if contests and instances == 1:
        clauses.append("one instance allows no test")
    elif contests and instances < FEW_INSTANCES:
        clauses.append(f"a test on {instances} instances can show only a wide gap")
    close = [each.methods.index[:2] for each in contests if not ties.exact[each.methods.index[0]]]
    leading = results.methods[results.methods.index.isin([name for pair in close for name in pair])]
    for seeds, count in ((1, "one training"), (2, "two trainings")):
        if len(few := leading.index[is_trained(leading) & (leading["seeds"] == seeds)]):
            clauses.append(f"{count} of {listed(few)} can show only a wide gap")
    return f"Note that {joined(clauses)}." if clauses else ""


def _missing(results: ProblemResults, contests: Sequence[_Contest], ties: Ties) -> list[str]:
    """The methods that might have won if they had a score, and the winners that lack some of theirs."""
    absent = skipped_and_failed(results.runs)
    outcomes = dict(zip(absent["method"], absent["outcome"], strict=True))
    no_score = f"no {results.measures[str(results.ranked_by)].heading}"
    unscored = sorted(set(results.runs["method"]) - set(ties.exact.index))
    names = [f"{method} ({outcomes.get(method, no_score)})" for method in unscored]
    clauses = [f"this leaves out {listed(names, _MOST_NAMES)}"] if names else []
    if partial := sorted(outcomes.keys() & {name for each in contests for name in each.winners(ties)}):
        clauses.append(f"some runs of {listed(partial)} gave no result")
    return clauses
