"""The results of one problem: each method's means, intervals, rank, ties and costs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bones.report.metric_info import ROWS, TIMES, MetricInfos, column_info, measured, ranking_metric
from bones.report.statistics.bootstrap import Floats, intervals, resampled_counts, resampled_means
from bones.report.statistics.bounds import marked, with_ranks, without_rounding
from bones.report.statistics.comparable import ComparableRuns, ReadArrays
from bones.report.statistics.decision import Costs, costs_on
from bones.report.statistics.scores import counted_runs, distances, method_table, newest_runs, p_scores
from bones.report.statistics.significance import interval
from bones.report.statistics.ties import Ties, are_errors, find_ties, is_trained
from bones.report.words import as_ranges, listed
from bones.support.versions import is_built_in

FEW_INSTANCES = 10
_RANGES = {"kendall": (-1, 1), "spearman": (-1, 1), "precision_at_k": (0, 1), "coverage": (0, 1)}


@dataclass(frozen=True)
class ProblemResults:
    """Everything that the report's sentences, tables and plots show of one problem.

    Attributes:
        methods: A row per method, best first. Each metric but the times has its mean, `_median`, `_low` and
            `_high`. Other columns are those of `with_bounds`, `rank`, `tied_with` (ranks), `series` (the
            label without its budget), `budget` (in coalitions) and `run_id` (of the first seed).
        scores: The names of the metrics and P-scores that some method has.
        draws: The resampled means [R, methods] of each distance and of its P-score.
        times: A table of times for each setup. The setup that has the most methods comes first.
        notes: Sentences on the runs that are left out or incomplete.
        ties: The pairwise tests, if there is a metric to be `ranked_by`.
    """

    runs: pd.DataFrame
    methods: pd.DataFrame
    metrics: MetricInfos
    scores: list[str]
    ranked_by: str | None
    draws: dict[str, pd.DataFrame]
    times: dict[str, pd.DataFrame]
    notes: list[str]
    ties: Ties | None = None

    @cached_property
    def shared(self) -> Mapping[str, Any]:
        """The values that the problem's runs have in common, such as `players`. A missing one is None."""
        newest = self.runs.sort_values("start_time").groupby("problem_id", as_index=False).last().iloc[0]
        return defaultdict(lambda: None, newest.dropna())

    @cached_property
    def costs(self) -> dict[str, Costs]:
        """The costs and break-even points on each setup."""
        return {setup: costs_on(setup, self.timed_methods(setup), self.runs) for setup in self.times}

    @property
    def ranked(self) -> pd.DataFrame:
        """The methods that have the ranking metric."""
        return self.methods.dropna(subset=self.ranked_by)

    @property
    def folder(self) -> str:
        """The name of the problem's folder in a report, and of its anchor on the page."""
        name = f"{self.shared['data'][:40]}-{self.shared['problem_id']}"
        return re.sub(r"[^A-Za-z0-9-]+", "_", name)

    def timed_methods(self, setup: str) -> pd.DataFrame:
        """Returns the methods that were timed on that setup, with those times."""
        return self.methods.join(self.times[setup], how="inner")


def one_per_series(methods: pd.DataFrame) -> pd.DataFrame:
    """Returns each series at the most common budget, or else at its nearest budget."""
    if (commonest := methods["budget"].mode()).empty:
        return methods
    distance = np.log(methods["budget"] / commonest.iloc[len(commonest) // 2]).abs().fillna(0)
    return methods[methods.index.isin(distance.groupby(methods["series"]).idxmin())]


def problem_results(stored: pd.DataFrame, read: ReadArrays) -> ProblemResults:
    """Computes the results from all the stored runs of one problem."""
    comparable = ComparableRuns(stored, read)
    runs, metrics, notes = comparable.rescore_all(), comparable.measures, comparable.notes
    counted = counted_runs(runs)
    methods = method_table(runs, metrics).drop(columns=[*TIMES, "reference_seconds"], errors="ignore")
    if methods.empty:
        return ProblemResults(runs, methods.assign(budget=np.nan), metrics, [], None, {}, {}, notes)
    per_instance = {run["run_id"]: comparable.scores(run) for _, run in counted.iterrows()}
    names = measured([*metrics, "efficiency_gap"], methods)
    scores = {name: _scores_by_method(counted, name, per_instance) for name in names}
    ends = [_score_intervals(methods, name, metrics, scores[name]) for name in names]
    with_p = {name: scores[name] for name in measured(distances(metrics), methods)}
    draws = _score_draws(with_p, counted["problem_id"].iloc[0], methods.index)
    for name in list(draws):
        draws[name] = _calibrated(draws[name], methods.join(ends[names.index(name)]), name, metrics)
        if len(competitors := methods.index[methods[f"p_{name}"].notna()]):
            among_competitors = p_scores(draws[name][competitors], metrics[name])
            draws[f"p_{name}"] = among_competitors.reindex(columns=methods.index)
            ends.append(intervals(draws[f"p_{name}"], f"p_{name}"))
    methods = pd.concat([methods, *ends, _over_seeds(counted, ROWS).filter(regex="_(low|high)$")], axis=1)
    by_seed = counted[::-1].sort_values("seed", key=pd.to_numeric, kind="stable")
    budgets = pd.to_numeric(counted.groupby("method")["budget"].last())
    methods = methods.assign(budget=budgets, run_id=by_seed.groupby("method")["run_id"].first())
    ties = None
    if ranked_by := ranking_metric(metrics, methods):
        methods = with_ranks(methods, ranked_by, metrics[ranked_by])
        ties = find_ties(methods.dropna(subset=ranked_by), ranked_by, metrics[ranked_by], scores[ranked_by])
        methods = methods.assign(tied_with=_tied_ranks(methods["rank"], ties))
    times = {setup: _over_seeds(each, TIMES) for setup, each in counted[::-1].groupby("timed_on", sort=False)}
    times = dict(sorted(times.items(), key=lambda item: -len(item[1])))
    newest = counted.drop_duplicates(["method", "seed"], keep="last")
    if lost := sorted({run.method for run in newest.itertuples() if not per_instance[run.run_id]}):
        notes.append(
            f"These methods have no intervals or tests, because they have no stored arrays: {listed(lost)}. "
            "Restore their artifacts, or run their command again with resume=true."
        )
    columns = list(dict.fromkeys([*names, *draws]))
    return ProblemResults(runs, methods, metrics, columns, ranked_by, draws, times, notes, ties)


def _scores_by_method(
    counted: pd.DataFrame, name: str, per_instance: Mapping[str, Mapping[str, Floats]]
) -> dict[str, Floats]:
    """Returns one metric's scores [seeds, n] for each method whose arrays hold them all."""
    return {
        method: np.stack([per_instance[each][name] for each in ids])
        for method, ids in newest_runs(counted, name).groupby("method")["run_id"]
        if all(name in per_instance[each] for each in ids)
    }


def _score_intervals(
    methods: pd.DataFrame, name: str, metrics: MetricInfos, scores: Mapping[str, Floats]
) -> pd.DataFrame:
    """Returns `<name>_low` and `<name>_high` for each method whose score is known and is not a bound."""
    info = column_info(name, metrics)
    has_mean = methods[name].notna() & ~marked(methods, f"{name}_is_bound")
    is_error = are_errors(info, scores)
    # A built-in sampler draws afresh for each instance. Other code may share one draw among them.
    shares_draws = is_trained(methods) | ~methods["method_version"].map(is_built_in)
    ends = {method: interval(each, is_error, shares_draws[method]) for method, each in scores.items()}
    table = _as_columns(ends, name, methods.index).where(has_mean, axis=0)
    return table.clip(*_RANGES.get(name, (None, None))) if info.is_built_in else table


def _as_columns(ends: Mapping[str, tuple[float, float]], name: str, methods: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(ends, [f"{name}_low", f"{name}_high"], methods, dtype=float).T


def _calibrated(draws: pd.DataFrame, methods: pd.DataFrame, name: str, metrics: MetricInfos) -> pd.DataFrame:
    """Widens a distance's resampled means to match its intervals. Exact scores and bounds do not vary."""
    means, resampled = without_rounding(methods, name, metrics[name]), intervals(draws, name)
    with np.errstate(invalid="ignore", divide="ignore"):
        widths = [np.log(each[f"{name}_high"] / each[f"{name}_low"]) for each in (methods, resampled)]
    stretch = (widths[0] / widths[1]).where(widths[1] > 0, 1).clip(1)
    is_fixed = methods["is_exact"] | marked(methods, f"{name}_is_bound")
    stretched = means * (draws / methods[name]).clip(0) ** stretch.mask(is_fixed, 0)
    return stretched.clip(lower=means[is_fixed].max() if is_fixed.any() else None)


def _score_draws(
    scores: Mapping[str, Mapping[str, Floats]], problem_id: str, methods: pd.Index
) -> dict[str, pd.DataFrame]:
    size = max((each.shape[1] for by_method in scores.values() for each in by_method.values()), default=1)
    instances, draws = resampled_counts(size, problem_id), {}
    for name, by_method in scores.items():
        columns = {method: resampled_means(each, instances, method) for method, each in by_method.items()}
        draws[name] = pd.DataFrame(columns if size > 1 else {}, range(len(instances)), methods, dtype=float)
    return draws


def _over_seeds(runs: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    """Returns the means of costs, which a run measures once, with intervals if there are several seeds."""
    tables = []
    for name in names:
        by_method = newest_runs(runs, name).groupby("method")[name]
        ends = {method: interval(values.to_numpy(float)[None], True) for method, values in by_method}
        means = by_method.mean()
        tables += [means, _as_columns(ends, name, means.index)]
    return pd.concat(tables, axis=1)


def _tied_ranks(ranks: pd.Series, ties: Ties) -> pd.Series:
    tied = {method: sorted(set(ranks[ties.tied_with(method)])) for method in ties.equal.index}
    texts = {method: ", ".join(f"#{each}" for each in as_ranges(own, "-")) for method, own in tied.items()}
    return pd.Series(texts)
