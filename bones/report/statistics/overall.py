"""Mean P across datasets. Raw distances are in each problem's own units, so they are never averaged."""

from collections.abc import Sequence

import pandas as pd

from bones.report.metric_info import MetricInfo
from bones.report.statistics.bootstrap import intervals
from bones.report.statistics.results import ProblemResults
from bones.report.statistics.scores import distances, p_scores


def competitors(results: ProblemResults, distance: str) -> set[tuple[str, str]]:
    """The name and version of each method that has a P-score for that distance."""
    if f"p_{distance}" not in results.scores:
        return set()
    return set(results.methods.dropna(subset=f"p_{distance}")["method_version"].items())


def with_competition(problems: Sequence[ProblemResults]) -> list[ProblemResults]:
    """The problems on which P says anything."""
    return [each for each in problems if any(len(competitors(each, name)) > 1 for name in each.measures)]


def mean_p(problems: Sequence[ProblemResults]) -> pd.DataFrame:
    """One row per method that ran on every problem in one version, the best first.

    It is empty if there are not two. P is worked out again among those methods alone, since a method that
    one problem lacks would move it. Each dataset counts once, however many problems it has.
    """
    datasets = pd.Series([each.shared_value("data") for each in problems])
    weights = 1 / (datasets.map(datasets.value_counts()) * datasets.nunique())
    tables = []
    for name in distances(problems[0].measures):
        everywhere = set.intersection(*(competitors(each, name) for each in problems))
        shared = sorted(method for method, _ in everywhere)
        if len(shared) < 2:
            continue
        measures = [each.measures[name] for each in problems]
        means = _weighted_p([each.methods.loc[shared, [name]].T for each in problems], measures, weights)
        draws = _weighted_p([each.draws[name][shared] for each in problems], measures, weights)
        tables += [means.iloc[0].rename(f"p_{name}"), intervals(draws, f"p_{name}")]
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, axis=1).join(problems[0].methods[["family", "estimand"]])
    return table.sort_values(table.columns[0], ascending=False, kind="stable").rename_axis("method")


def _weighted_p(tables: list[pd.DataFrame], measures: list[MetricInfo], weights: pd.Series) -> pd.DataFrame:
    return sum(weight * p_scores(*each) for weight, *each in zip(weights, tables, measures, strict=True))
