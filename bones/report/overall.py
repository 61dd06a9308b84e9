"""Mean P across datasets. Raw distances are in each problem's own units, so they are never averaged."""

from collections.abc import Sequence

import pandas as pd

from bones.report.bootstrap import intervals
from bones.report.scores import DISTANCES, p_draws, p_scores
from bones.report.standing import Standing


def competitors(standing: Standing, distance: str) -> set[str]:
    if distance not in standing.scores:
        return set()
    methods = standing.methods
    return set(methods.index[methods[distance].notna() & (methods["family"] != "control")])


def contested(standings: Sequence[Standing]) -> list[Standing]:
    """The problems on which P says anything."""
    return [each for each in standings if any(len(competitors(each, name)) > 1 for name in DISTANCES)]


def mean_p(standings: Sequence[Standing]) -> pd.DataFrame:
    """One row per method that ran on every problem, the best first; empty if there are not two.

    P is worked out again among those methods alone, since company that one problem lacks would move it.
    Each dataset counts once, however many problems it has.
    """
    datasets = pd.Series([each.fact("data") for each in standings])
    weights = 1 / (datasets.map(datasets.value_counts()) * datasets.nunique())
    tables = []
    for name in DISTANCES:
        shared = sorted(set.intersection(*(competitors(each, name) for each in standings)))
        if len(shared) < 2:
            continue
        pairs = list(zip(standings, weights, strict=True))
        means = sum(weight * p_scores(each.methods.loc[shared, name]) for each, weight in pairs)
        draws = sum(weight * p_draws(each.draws[name][shared]) for each, weight in pairs)
        tables += [pd.Series(means, name=f"p_{name}"), intervals(draws, f"p_{name}")]
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, axis=1).join(standings[0].methods[["family", "estimand"]])
    return table.sort_values(table.columns[0], ascending=False, kind="stable").rename_axis("method")
