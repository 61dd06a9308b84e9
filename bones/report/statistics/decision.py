"""Which method to deploy: the break-even point of training, and the cheapest method within limits."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, marked
from bones.report.statistics.scores import is_exact_by_design, reference_seconds
from bones.report.words import listed, milliseconds, significant
from bones.support.errors import BonesError
from bones.support.schema import Count, Positive, check_value

UNITS = ("seconds", "model_rows")


class Costs(NamedTuple):
    """The costs on one setup, which the sentences, the tables and the plots all show.

    `methods` are those that were timed there. If none is exact by design, an exact reference is added as
    `exact`, and `notes` say whether its time is known.
    """

    methods: pd.DataFrame
    break_even: pd.DataFrame
    notes: list[str]


class _Rival(NamedTuple):
    """A traditional method at a given error, with its cost per explanation and its one-time cost."""

    name: str
    each: float
    setup: float


def costs_on(setup: str, methods: pd.DataFrame, runs: pd.DataFrame) -> Costs:
    """Computes the costs of the `methods` that were timed on that setup, among one problem's `runs`."""
    if is_exact_by_design(methods).any():
        notes = []
    elif (seconds := reference_seconds(runs, setup)) is not None:
        name = "exact" if "exact" not in methods.index else "exact (the reference)"
        row = {"explainer": "exact", "series": name, "family": "traditional", "estimand": "game"}
        costs = {"train_seconds": 0.0, "inference_seconds": seconds, "is_exact": True}
        methods = pd.concat([methods, pd.DataFrame([row | costs], [name])])
        notes = [f"exact did not run here. It is timed by the exact reference: {milliseconds(seconds)} each."]
    elif (runs["reference_kind"] == "exact").any():
        notes = ["exact was not measured on this setup, and may be faster. Run explainer=exact to compare."]
    else:
        notes = ["exact was not measured, and there is no exact reference. Run explainer=exact if you can."]
    # An exact method's distance from the reference is rounding, or the reference's own error.
    errors = methods.columns.intersection(["l1", "l1_low", "l1_high", "reference_l1"])
    methods.loc[methods["is_exact"], errors] = 0.0
    methods = methods.assign(l1_is_bound=marked(methods, "l1_is_bound") & ~methods["is_exact"])
    return Costs(methods, break_even(methods), notes)


def break_even(methods: pd.DataFrame) -> pd.DataFrame:
    """Returns, per neural method and unit, after how many explanations it has cost less than every rival.

    A rival is a traditional method with no higher L1 error, and `<unit>_rival` is the last to be overtaken.
    `<unit>_break_even` is infinite if that never happens. If no sampler brackets the error, `note` says why.
    A sampler at equal error could then only be cheaper than the rivals, so the number is a lower bound.
    """
    if "l1" not in methods:
        return pd.DataFrame()
    scored = methods[methods["l1"].notna()]
    is_bound, rows = marked(scored, "l1_is_bound"), {}
    traditional = scored[scored["family"] == "traditional"]
    samplers = traditional[~is_bound[traditional.index]].dropna(subset="budget")
    for method, own in scored[scored["family"] == "neural"].iterrows():
        # If a method's error is only a bound, only exact values are certain to be as accurate.
        error = 0 if is_bound[method] else own["l1"]
        row = rows[method] = {"estimand": own["estimand"], "l1": own["l1"], "l1_is_bound": is_bound[method]}
        for unit in UNITS:
            at_equal_error = [] if is_bound[method] else _interpolated(samplers, error, unit)
            rivals = [*at_equal_error, *_measured_rivals(traditional, error, unit)]
            if overtaken := [(_explanations_to_overtake(own, each, unit), each) for each in rivals]:
                count, last = max(overtaken, key=lambda pair: (pair[0], -pair[1].each))
                row |= zip(_columns(unit), (last.name, last.each, count, last.setup), strict=True)
        row["note"] = None if at_equal_error else _why_unbracketed(traditional, own)
    names = [name for unit in UNITS for name in _columns(unit)]
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    return table.reindex(columns=["estimand", "l1", "note", *names, "l1_is_bound"])


def _columns(unit: str) -> list[str]:
    return [f"{unit}_{end}" for end in ("rival", "rival_each", "break_even", "rival_setup")]


def explanations_in_words(row: pd.Series, unit: str = "seconds") -> str:
    """Formats the count in one row of `break_even`. Times are too noisy for more than two digits."""
    if not math.isfinite(count := row[f"{unit}_break_even"]):
        return "never" if count > 0 else "-"
    return f"{'at least ' if pd.notna(row['note']) else ''}{max(1, float(f'{count:.2g}')):,.0f}"


def _measured_rivals(traditional: pd.DataFrame, error: float, unit: str) -> list[_Rival]:
    costs = traditional.loc[traditional["l1"] <= error, [f"inference_{unit}", f"train_{unit}"]].dropna()
    return [_Rival(*each) for each in costs.itertuples()]


def _explanations_to_overtake(own: pd.Series, rival: _Rival, unit: str) -> float:
    """Returns after how many explanations a method has cost less than `rival`, or infinity if never."""
    saved, owed = rival.each - own[f"inference_{unit}"], own[f"train_{unit}"] - rival.setup
    return max(0, math.ceil(owed / saved)) if saved > 0 else math.inf


def _interpolated(samplers: pd.DataFrame, error: float, unit: str) -> list[_Rival]:
    """Interpolates each sampler's cost at that error, as a power law between two neighbouring budgets."""
    rivals = []
    for series, points in samplers.sort_values("budget").groupby("series"):
        for (_, coarse), (_, fine) in pairwise(points.iterrows()):
            if not fine["l1"] <= error <= coarse["l1"] or fine["l1"] == coarse["l1"]:
                continue
            if fine["l1"] > 0:
                along = math.log(coarse["l1"] / error) / math.log(coarse["l1"] / fine["l1"])
            else:  # A power law never reaches an error of zero.
                along = (coarse["l1"] - error) / (coarse["l1"] - fine["l1"])
            keys = "budget", f"inference_{unit}"
            budget, each = (coarse[key] ** (1 - along) * fine[key] ** along for key in keys)
            rivals.append(_Rival(f"{series} near budget={budget:.0f}", each, fine[f"train_{unit}"]))
    return rivals


def _why_unbracketed(traditional: pd.DataFrame, own: pd.Series) -> str:
    errors, error = traditional.dropna(subset="budget")["l1"], own["l1"]
    if own.get("l1_is_bound"):
        return "the reference cannot resolve its error"
    if errors.empty:
        return "no sampler ran on this setup"
    if (errors > error).all():
        return "no sampler brackets its error: all are less accurate, so sweep larger budgets"
    if (errors < error).all():
        return "no sampler brackets its error: all are more accurate, even at their smallest budget"
    return "no sampler brackets its error: sweep more budgets"


@dataclass(frozen=True)
class DeploymentLimits:
    """A demand for `volume` explanations, within a mean L1 error and within `max_latency` seconds each."""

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
    """Names the measured method, never an interpolated one, with the least total time within the limits."""
    fit = methods[methods["family"] != "control"]
    if limits.max_error and "l1" not in fit:
        return f"For {limits}: no method can be chosen, since L1 was not measured on this problem."
    if limits.max_latency:
        fit = fit[fit["inference_seconds"] <= limits.max_latency]
    totals = fit["train_seconds"] + limits.volume * fit["inference_seconds"]
    is_within = fit["l1"] <= limits.max_error if limits.max_error else pd.Series(True, fit.index)
    might_win = marked(fit, "l1_is_bound") & ~is_within & ~(totals >= totals[is_within].min())
    doubt = f" The reference cannot tell whether {listed(fit.index[might_win], 2, 'or')} is accurate enough."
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
