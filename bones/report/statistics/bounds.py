"""Ranks methods as far as the reference can resolve them: as exact, by their scores, or by a bound."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from bones.metrics.distances import L1
from bones.report.metric_info import MetricInfo, MetricInfos, describe_metrics
from bones.report.words import significant

RESOLUTION = 3
"""A sampled reference resolves L1 errors above this multiple of its own. Its noise then adds under 6%."""

REFINE_ON_COMMAND_LINE = "Raise reference.budget, or use reference.mode=exact."
_RELATIVE_ROUNDING = 1e-6
_SUM_OF_ROUNDINGS = 4  # An L1 adds up the rounding of every player's value.


def with_bounds(
    methods: pd.DataFrame, metrics: MetricInfos, l1: pd.Series, rounding: float, own_error: float | None
) -> pd.DataFrame:
    """Replaces each score that a sampled reference cannot resolve by a bound.

    `<metric>_is_bound` marks the replaced scores, and `l1_bound` bounds each unresolved method's L1 error.

    Args:
        methods: A row per method. `is_exact` marks the methods that are exact by design. Under an exact
            reference, the measured error decides instead.
        metrics: The descriptions of the scores.
        l1: The methods' mean distances from the reference.
        rounding: The largest such distance that rounding explains.
        own_error: A sampled reference's estimate of its own L1 error, or None for any other reference.
    """
    if own_error is None:
        is_exact = (l1 <= _SUM_OF_ROUNDINGS * rounding) | (l1.isna() & methods["is_exact"])
        return methods.assign(is_exact=is_exact)
    # An exact method's distance is the reference's true error, which its own estimate may have missed.
    limit = max(RESOLUTION * np.fmax(own_error, l1[methods["is_exact"]].max()), rounding)
    is_unresolved = ~(l1 > limit)
    bounded = methods.copy()
    for name, info in metrics.items():
        if info.needs_reference and name in methods and methods.loc[is_unresolved, name].notna().any():
            columns = _bounded(methods, name, info, is_unresolved, limit if name == "l1" else None)
            bounded = bounded.assign(**columns, l1_bound=np.where(is_unresolved, limit, np.nan))
    return bounded


def with_bounds_of_values(
    methods: pd.DataFrame,
    values: Mapping[Any, Tensor],
    reference: Tensor,
    empty: Tensor,
    metrics: MetricInfos,
    own_error: float | None,
) -> pd.DataFrame:
    """Applies `with_bounds` to `methods` whose `values` [n, d] are given, whichever metrics they have."""
    l1 = pd.Series(
        [L1().compare(each, reference).mean().item() for each in values.values()], methods.index, float
    )
    rounding = describe_metrics({"l1": L1()}, reference, empty)["l1"].tolerance
    return with_bounds(methods.assign(is_exact=False), metrics, l1, rounding, own_error)


def _bounded(
    methods: pd.DataFrame, name: str, info: MetricInfo, is_unresolved: pd.Series, limit: float | None
) -> dict[str, pd.Series]:
    """Bounds the unresolved scores by the worst of them, since the reference's noise makes a score worse.

    That does not hold for a metric that is best near a number, such as coverage, so its scores are dropped.
    """
    scores, names = methods[name], methods.columns.intersection([name, f"{name}_median"])
    if not isinstance(info.best, str):
        return {each: methods[each].mask(is_unresolved) for each in names}
    worst = "max" if info.best == "low" else "min"
    bound = scores[is_unresolved].agg(worst) if limit is None else limit
    is_bound = info.loss(scores) <= info.loss(bound)
    columns = {each: methods[each].mask(is_bound, methods.loc[is_bound, each].agg(worst)) for each in names}
    return columns | {name: scores.mask(is_bound, bound), f"{name}_is_bound": is_bound}


def marked(methods: pd.DataFrame, column: str) -> pd.Series:
    """Returns a column of flags, such as `is_exact`, with False for missing values or a missing column."""
    return methods.get(column, pd.Series(False, methods.index)).eq(True)


def shown_score(row: pd.Series, column: str, info: MetricInfo) -> str:
    """Formats a method's mean or median for a table, with ≤ or ≥ in front if it is a bound."""
    if pd.isna(score := row.get(column)):
        return "-"
    is_bound = row.get(f"{column.removesuffix('_median')}_is_bound") in (True,)
    return ("" if not is_bound else "≤" if info.best == "low" else "≥") + info.show(score)


def without_rounding(methods: pd.DataFrame, name: str, info: MetricInfo) -> pd.Series:
    """Returns the scores, with one common score for all exact methods.

    It is their best. For a distance it is their worst, so a method within rounding of any is tied with all.
    """
    scores = methods[name].astype(float)
    exact = scores[marked(methods, "is_exact")].dropna()
    common = (max if info.power else min)(exact, key=info.loss, default=np.nan)
    return scores.mask(scores.index.isin(exact.index), common)


def with_ranks(methods: pd.DataFrame, name: str, info: MetricInfo) -> pd.DataFrame:
    """Sorts the rows by that score, and adds their `rank` from 1. Methods without the score come last.

    Methods share a rank if they are exact, lie within one bound, or differ by rounding alone.
    """
    scores = without_rounding(methods, name, info).to_numpy()
    order = np.argsort(info.loss(scores), kind="stable")
    roots = scores[order] ** (1 / (info.power or 1))
    losses, rounding = info.loss(roots), np.maximum(_RELATIVE_ROUNDING * np.abs(roots), info.tolerance)
    starts = np.where(np.diff(losses, prepend=-np.inf) > rounding, np.arange(1, len(order) + 1), 0)
    ranks = np.where(np.isnan(losses), np.nan, np.maximum.accumulate(starts))[order.argsort()]
    return methods.assign(rank=pd.array(ranks, "Int64")).sort_values("rank", kind="stable")


def reference_note(methods: pd.DataFrame, refine: str = REFINE_ON_COMMAND_LINE) -> str:
    """Returns a table's note on a sampled reference. `refine` says how to get a more accurate one."""
    error, limit = (methods.get(name, pd.Series()).max() for name in ("reference_l1", "l1_bound"))
    if not (error > 0 or limit >= 0):
        return ""
    note = f"The reference is sampled, and its own L1 error is {significant(error)}."
    if limit >= 0:
        note += (
            f" It cannot resolve L1 errors under {significant(limit)}, so scores with ≤ or ≥ are bounds, "
            "and the methods within a bound share a rank."
        )
        note += " Coverage is left out for those methods." if "coverage" in methods else ""
        note += f" {refine}"
    return note
