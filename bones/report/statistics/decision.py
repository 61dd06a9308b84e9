"""Which method to deploy: when training pays for itself, and what is cheapest within a limit."""

import math
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

from bones.report.numbers import significant
from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, marked
from bones.report.statistics.results import ProblemResults
from bones.report.statistics.scores import ran_exact, reference_seconds
from bones.report.words import listed, milliseconds
from bones.support.errors import BonesError
from bones.support.schema import Count, Positive, check_value

UNITS = ("seconds", "model_rows")
_EXACT = "exact"


@dataclass(frozen=True)
class Alternative:
    """A traditional method at a given error, and its costs in one unit."""

    name: str
    each: float
    setup: float


def candidates(results: ProblemResults, setup: str) -> pd.DataFrame:
    """The methods timed on that set-up. If none is exact by design, an exact reference stands for `exact`."""
    methods = results.timed_methods(setup)
    if not ran_exact(methods) and (seconds := reference_seconds(results.runs, setup)) is not None:
        name = _EXACT if _EXACT not in methods.index else f"{_EXACT} (the reference)"
        row = {"explainer": _EXACT, "series": name, "family": "traditional", "estimand": "game"}
        costs = {"train_seconds": 0.0, "inference_seconds": seconds, "is_exact": True}
        methods = pd.concat([methods, pd.DataFrame([row | costs], [name])])
    # An exact method's distance from the reference is rounding, or the reference's own error.
    errors = methods.columns.intersection(["l1", "l1_low", "l1_high", "reference_l1"])
    methods.loc[methods["is_exact"], errors] = 0.0
    return methods.assign(l1_is_bound=marked(methods, "l1_is_bound") & ~methods["is_exact"])


def notes_on_exact(results: ProblemResults, setup: str) -> list[str]:
    """What there is to say of the cost of exact values, where no exact method ran on that set-up."""
    if ran_exact(results.timed_methods(setup)):
        return []
    if (seconds := reference_seconds(results.runs, setup)) is not None:
        time = f"{milliseconds(seconds)} each"
        return [f"exact did not run here. It is weighed by the time that the exact reference took, {time}."]
    if results.has_exact_reference():
        return ["exact was not measured on this set-up, and may be cheaper. Run explainer=exact to weigh it."]
    return ["exact was not measured, and there is no exact reference. Run explainer=exact if you can."]


def break_even(methods: pd.DataFrame) -> pd.DataFrame:
    """Per neural method and unit: the explanations after which it has cost less than every rival.

    The sentence, the table and the plot on break-even all show these numbers. A rival is a traditional
    method with no more L1 error, and `<unit>_rival` is the last one to be overtaken. `<unit>_break_even` is
    infinite if that never happens. Where no sampler brackets the error, `note` says why. A sampler at equal
    error could then only be cheaper than the rivals, so the number is a lower bound.
    """
    if "l1" not in methods:
        return pd.DataFrame()
    scored = methods[methods["l1"].notna()]
    is_bound, rows = marked(scored, "l1_is_bound"), {}
    traditional = scored[scored["family"] == "traditional"]
    samplers = traditional[~is_bound[traditional.index]].dropna(subset="budget")
    for method, own in scored[scored["family"] == "neural"].iterrows():
        # Only exact values are sure to err no more than a method whose error is just a bound.
        error = 0 if is_bound[method] else own["l1"]
        row = rows[method] = {"estimand": own["estimand"], "l1": own["l1"], "l1_is_bound": is_bound[method]}
        for unit in UNITS:
            at_equal_error = [] if is_bound[method] else _interpolated(samplers, error, unit)
            rivals = [*at_equal_error, *_measured_rivals(traditional, error, unit)]
            if last := max(
                rivals, key=lambda each: (_repaid_after(own, each, unit), -each.each), default=None
            ):
                row |= {f"{unit}_rival": last.name, f"{unit}_rival_each": last.each}
                row |= {
                    f"{unit}_rival_setup": last.setup,
                    f"{unit}_break_even": _repaid_after(own, last, unit),
                }
        row["note"] = None if at_equal_error else _why_unbracketed(traditional, own)
    names = [
        f"{unit}_{end}" for unit in UNITS for end in ("rival", "rival_each", "break_even", "rival_setup")
    ]
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    return table.reindex(columns=["estimand", "l1", "note", *names, "l1_is_bound"])


def explanations_in_words(repayment: pd.Series, unit: str = "seconds") -> str:
    """The break-even in one row of `break_even`. Times are too noisy for more than two digits."""
    if not math.isfinite(count := repayment[f"{unit}_break_even"]):
        return "never" if count > 0 else "-"
    return f"{'at least ' if pd.notna(repayment['note']) else ''}{max(1, float(f'{count:.2g}')):,.0f}"


def _measured_rivals(traditional: pd.DataFrame, error: float, unit: str) -> list[Alternative]:
    costs = traditional.loc[traditional["l1"] <= error, [f"inference_{unit}", f"train_{unit}"]].dropna()
    return [Alternative(*each) for each in costs.itertuples()]


def _repaid_after(own: pd.Series, rival: Alternative, unit: str) -> float:
    """After how many explanations a method has cost less than its `rival`. Infinite if it saves nothing."""
    saved, owed = rival.each - own[f"inference_{unit}"], own[f"train_{unit}"] - rival.setup
    return max(0, math.ceil(owed / saved)) if saved > 0 else math.inf


def _interpolated(samplers: pd.DataFrame, error: float, unit: str) -> list[Alternative]:
    """Between two neighbouring budgets, cost is taken to be a power of the error."""
    rivals = []
    for series, points in samplers.sort_values("budget").groupby("series"):
        for (_, coarse), (_, fine) in pairwise(points.iterrows()):
            if not fine["l1"] <= error <= coarse["l1"] or fine["l1"] == coarse["l1"]:
                continue
            if fine["l1"] > 0:
                along = math.log(coarse["l1"] / error) / math.log(coarse["l1"] / fine["l1"])
            else:  # No power reaches an exact answer.
                along = (coarse["l1"] - error) / (coarse["l1"] - fine["l1"])
            keys = "budget", f"inference_{unit}"
            budget, each = (coarse[key] ** (1 - along) * fine[key] ** along for key in keys)
            rivals.append(Alternative(f"{series} near budget={budget:.0f}", each, fine[f"train_{unit}"]))
    return rivals


def _why_unbracketed(traditional: pd.DataFrame, own: pd.Series) -> str:
    errors, error = traditional.dropna(subset="budget")["l1"], own["l1"]
    if own.get("l1_is_bound"):
        return "the reference cannot resolve its error"
    if errors.empty:
        return "no sampler was run beside it"
    if (errors > error).all():
        return "no sampler brackets its error: all err more, so sweep larger budgets"
    if (errors < error).all():
        return "no sampler brackets its error: all err less, even at their smallest budget"
    return "no sampler brackets its error: sweep more budgets"


@dataclass(frozen=True)
class DeploymentLimits:
    """`volume` explanations, each within a mean L1 of `max_error` and within `max_latency` seconds."""

    volume: int
    max_error: float | None = None
    max_latency: float | None = None

    def __post_init__(self) -> None:
        if self.volume is None or (self.max_error is None and self.max_latency is None):
            raise BonesError("A choice needs --volume and at least one of --max-error and --max-latency.")
        check_value("--volume", self.volume, Count)
        check_value("--max-error", self.max_error, Positive | None)
        check_value("--max-latency", self.max_latency, Positive | None)

    def __str__(self) -> str:
        bounds = [f"an L1 of at most {self.max_error:g}"] if self.max_error else []
        bounds += [f"at most {self.max_latency:g} s each"] if self.max_latency else []
        return f"{self.volume:,} explanations with {' and '.join(bounds)}"


def recommendation(methods: pd.DataFrame, limits: DeploymentLimits) -> str:
    """The measured method, never an interpolated one, with the least total time within the limits."""
    fit = methods[methods["family"] != "control"]
    if limits.max_error and "l1" not in fit:
        return f"For {limits}: no method can be chosen, since L1 was not measured on this problem."
    if limits.max_latency:
        fit = fit[fit["inference_seconds"] <= limits.max_latency]
    totals = fit["train_seconds"] + limits.volume * fit["inference_seconds"]
    is_within = fit["l1"] <= limits.max_error if limits.max_error else pd.Series(True, fit.index)
    might_win = marked(fit, "l1_is_bound") & ~is_within & ~(totals >= totals[is_within].min())
    doubt = f" The reference cannot tell whether {listed(fit.index[might_win], 2, 'or')} would do."
    doubt = f"{doubt} {REFINE_ON_COMMAND_LINE}" if might_win.any() else ""
    if (totals := totals[is_within]).empty:
        return f"For {limits}: no measured method {'is known to meet' if doubt else 'meets'} that.{doubt}"
    best = fit.loc[totals.idxmin()]
    text = f"For {limits}: the cheapest is {best.name}, at {significant(totals.min())} s in all"
    bound = "at most " if best.get("l1_is_bound") else ""
    text += f" and an L1 of {bound}{significant(best['l1'])}." if pd.notna(best.get("l1")) else "."
    if limits.max_error and best["l1_high"] > limits.max_error:
        text += f" Its error may be over the limit: the interval reaches {significant(best['l1_high'])}."
    return text + (" It is a proxy." if best["estimand"] == "proxy" else "") + doubt
