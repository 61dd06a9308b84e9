"""The sentences on a problem's costs: when a neural method pays off, and how fast exact values are."""

import math
from collections.abc import Sequence

import pandas as pd

from bones.report.statistics.decision import Costs, explanations_in_words
from bones.report.statistics.results import ProblemResults
from bones.report.words import listed, milliseconds, with_proxy_mark


def payoff(results: ProblemResults) -> str:
    """States the break-even point of the most accurate neural method, if there is a neural method."""
    neural = results.methods[results.methods["family"] == "neural"]
    if neural.empty:
        return ""
    if "l1" not in neural or (neural := neural.dropna(subset="l1")).empty:
        return "There is no break-even for a neural method, since that needs its l1."
    best = neural.loc[neural["l1"].idxmin()]
    is_alone_first = len(neural) > 1 and (neural["l1"] == best["l1"]).sum() == 1
    subject = with_proxy_mark(best.name, best)
    subject += f", which has the lowest l1 of the {len(neural)} neural methods," if is_alone_first else ""
    timed = {setup: costs for setup, costs in results.costs.items() if best.name in costs.methods.index}
    setup = max(timed, key=lambda each: (timed[each].methods["family"] == "traditional").sum())
    return f"{_on(setup, results)}{subject} {_when(timed[setup], str(best.name))}."


def _on(setup: str, results: ProblemResults) -> str:
    return f"On {setup}, " if len(results.times) > 1 else ""


def _when(costs: Costs, name: str) -> str:
    found = costs.break_even.loc[name]
    rival, count = found["seconds_rival"], found["seconds_break_even"]
    if pd.isna(count):
        if found["l1_is_bound"]:
            return f"has no break-even, since {found['note']}"
        if not (costs.methods["family"] == "traditional").any():
            return "has no break-even, since no sampler was timed on the same setup"
        return "has no break-even yet, since no sampler that was timed on the same setup is as accurate"
    if math.isinf(count):
        return f"never pays off, since {rival} is at least as accurate and as fast"
    if pd.notna(found["note"]):
        return (
            f"pays off after {explanations_in_words(found)} explanation{'s' if count > 1 else ''}, against "
            f"the time of {rival}, which is at least as accurate. No sampler was measured at an equal error, "
            "and against one it may take longer"
        )
    when = f"after {'about ' if count >= 100 else ''}{explanations_in_words(found)} explanations"
    when = when if count > 1 else "from the first explanation"
    return f"pays off {when}, against the time of {rival}, the fastest traditional method at that error"


def speed_of_exact_values(results: ProblemResults, winners: Sequence[str]) -> str:
    """States the shortest time that exact values took, and which of the `winners` were slower."""
    for setup, (methods, *_) in results.costs.items():
        seconds = methods["inference_seconds"].dropna()
        is_exact = methods["is_exact"] & (methods["family"] == "traditional")
        for name, each in seconds[is_exact[seconds.index]].nsmallest(1).items():
            source = f"by {name}" if name in results.times[setup].index else "as the reference"
            opening = f"{_on(setup, results)}exact" if len(results.times) > 1 else "Exact"
            text = f"{opening} values took {milliseconds(each)} per explanation, {source}"
            slower = [
                one for one in winners if seconds.get(one, 0) > each and not methods.at[one, "is_exact"]
            ]
            return f"{text}, which is faster than {listed(slower, 2)}." if slower else f"{text}."
    return ""
