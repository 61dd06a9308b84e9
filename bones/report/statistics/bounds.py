"""What the reference can tell about each method: that it is exact, its scores, or only a bound on them."""

import numpy as np
import pandas as pd

from bones.report.metric_info import MetricInfo, MetricInfos
from bones.report.numbers import significant

RESOLUTION = 3
"""A sampled reference resolves an L1 of over this many times its own. Its noise then adds under 6%."""

REFINE_ON_COMMAND_LINE = "Raise reference.budget, or use reference.mode=exact."
_RELATIVE_ROUNDING = 1e-6
_SUM_OF_ROUNDINGS = 4  # An L1 adds up the rounding of every player's value.


def with_bounds(
    methods: pd.DataFrame, measures: MetricInfos, l1: pd.Series, rounding: float, own_error: float | None
) -> pd.DataFrame:
    """Replaces by a bound each score that a sampled reference cannot resolve.

    `l1` are the methods' mean distances from the reference, of which `rounding` explains that much.
    `own_error` is a sampled reference's estimate of its own L1, and None for any other reference.
    The column `is_exact` says which methods are exact by design, and an exact reference overrules it.

    If a score is replaced, `<metric>_is_bound` marks it, and `l1_bound` holds the bound on the L1 of
    each method that is not resolved.
    """
    if own_error is None:
        return methods.assign(
            is_exact=(l1 <= _SUM_OF_ROUNDINGS * rounding) | (l1.isna() & methods["is_exact"])
        )
    # An exact method's distance is the reference's true error, which its own estimate may have missed.
    limit = max(RESOLUTION * np.fmax(own_error, l1[methods["is_exact"]].max()), rounding)
    is_unresolved = ~(l1 > limit)
    bounded = methods.copy()
    for name, measure in measures.items():
        if measure.needs_reference and name in methods and methods.loc[is_unresolved, name].notna().any():
            columns = _bounded(methods, name, measure, is_unresolved, limit if name == "l1" else None)
            bounded = bounded.assign(**columns, l1_bound=np.where(is_unresolved, limit, np.nan))
    return bounded


def _bounded(
    methods: pd.DataFrame, name: str, measure: MetricInfo, is_unresolved: pd.Series, limit: float | None
) -> dict[str, pd.Series]:
    """The reference's noise makes a score look worse, so the worst unresolved score bounds them all.

    That does not hold for a score that is best near a number, such as coverage, which is left out instead.
    """
    scores, names = methods[name], methods.columns.intersection([name, f"{name}_median"])
    if not isinstance(measure.best, str):
        return {each: methods[each].mask(is_unresolved) for each in names}
    worst = "max" if measure.best == "low" else "min"
    bound = scores[is_unresolved].agg(worst) if limit is None else limit
    is_bound = measure.loss(scores) <= measure.loss(bound)
    columns = {each: methods[each].mask(is_bound, methods.loc[is_bound, each].agg(worst)) for each in names}
    return columns | {name: scores.mask(is_bound, bound), f"{name}_is_bound": is_bound}


def marked(methods: pd.DataFrame, column: str) -> pd.Series:
    """A column of flags, such as `is_exact`, which is false wherever the table lacks it."""
    return methods.get(column, pd.Series(False, methods.index)).eq(True)


def shown_score(row: pd.Series, column: str, measure: MetricInfo) -> str:
    """A method's mean or median as a table prints it, with a sign before it if it is a bound."""
    if pd.isna(score := row.get(column)):
        return "-"
    is_bound = row.get(f"{column.removesuffix('_median')}_is_bound") in (True,)
    return ("" if not is_bound else "≤" if measure.best == "low" else "≥") + measure.show(score)


def without_rounding(methods: pd.DataFrame, name: str, measure: MetricInfo) -> pd.Series:
    """The scores, where all exact methods get one of theirs.

    That is the best, or for a distance the worst, so that a method within rounding of any of them joins them.
    """
    scores = methods[name].astype(float)
    exact = scores[marked(methods, "is_exact")].dropna()
    return scores.mask(
        scores.index.isin(exact.index),
        (max if measure.power else min)(exact, key=measure.loss, default=np.nan),
    )


def with_ranks(methods: pd.DataFrame, name: str, measure: MetricInfo) -> pd.DataFrame:
    """The rows in order of that score, with its `rank` from 1. Those that lack the score come last.

    Methods share a rank if they are exact, lie within one bound, or differ by rounding alone.
    """
    scores = without_rounding(methods, name, measure).to_numpy()
    order = np.argsort(measure.loss(scores), kind="stable")
    losses = measure.loss(scores[order] ** (1 / (measure.power or 1)))
    rounding = np.maximum(
        _RELATIVE_ROUNDING * np.abs(scores[order]) ** (1 / (measure.power or 1)), measure.tolerance
    )
    starts = np.where(np.diff(losses, prepend=-np.inf) > rounding, np.arange(1, len(order) + 1), 0)
    ranks = np.where(np.isnan(losses), np.nan, np.maximum.accumulate(starts))[order.argsort()]
    return methods.assign(rank=pd.array(ranks, "Int64")).sort_values("rank", kind="stable")


def reference_note(methods: pd.DataFrame, refine: str = REFINE_ON_COMMAND_LINE) -> str:
    """What a sampled reference means for a table of these methods. `refine` says how to get a better one."""
    error, limit = (methods.get(name, pd.Series()).max() for name in ("reference_l1", "l1_bound"))
    if not (error > 0 or limit >= 0):
        return ""
    note = f"The reference is sampled, with an L1 error of its own of {significant(error)}."
    if limit >= 0:
        note += (
            f" It cannot resolve an L1 under {significant(limit)}, so scores with ≤ or ≥ are bounds, and "
            "nothing is ranked within them."
        )
        note += " Coverage is left out for those methods." if "coverage" in methods else ""
        note += f" {refine}"
    return note
