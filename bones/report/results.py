"""How the methods stand on one problem: means, intervals, ranks and ties."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bones.report.bootstrap import Floats, intervals, resampled_counts, resampled_means
from bones.report.comparable import ComparableRuns, ReadArrays
from bones.report.measures import ROWS, TIMES, Measures, measured, ranking_metric
from bones.report.scores import counted_runs, distances, method_table, newest_runs, p_scores
from bones.report.ties import Ties, find_ties
from bones.report.words import as_ranges

FEW_INSTANCES = 10


@dataclass(frozen=True)
class ProblemResults:
    """`methods` has one row each, the best first, with every measure but times and `_low` and `_high` ends.

    It also has each score's `_median`, `rank`, `tied_with` (ranks), `series` (the method less its budget),
    `budget` (in coalitions) and `run_id` (its first seed's). `times` holds one such table per set-up, the
    fullest first. `draws` holds each of the `scores` as resampled means [R, methods]. `notes` name the runs
    that are left out or incomplete. There are `ties` wherever there is a metric to be `ranked_by`.
    """

    runs: pd.DataFrame
    methods: pd.DataFrame
    measures: Measures
    scores: list[str]
    ranked_by: str | None
    draws: dict[str, pd.DataFrame]
    times: dict[str, pd.DataFrame]
    notes: list[str]
    ties: Ties | None = None
    _shared: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def shared_value(self, column: str) -> Any:
        """What all of the problem's runs have in common, from the newest that recorded it."""
        if column not in self._shared:
            known = self.runs.sort_values("start_time").get(column, pd.Series()).dropna()
            self._shared[column] = known.iloc[-1] if len(known) else None
        return self._shared[column]

    @property
    def folder(self) -> str:
        """Where a report keeps the problem's files, and its anchor on the page."""
        name = f"{self.shared_value('data')[:40]}-{self.shared_value('problem_id')}"
        return re.sub(r"[^A-Za-z0-9-]+", "_", name)

    def timed_methods(self, setup: str) -> pd.DataFrame:
        """The methods that were timed on that set-up, with those times."""
        return self.methods.join(self.times[setup], how="inner")

    def reference_seconds(self, setup: str) -> float | None:
        """What the exact reference took per instance on that set-up, from the newest run that says."""
        runs = counted_runs(self.runs)
        known = runs[runs["timed_on"] == setup].get("reference_seconds", pd.Series()).dropna()
        return float(known.iloc[-1]) if len(known) and self.has_exact_reference() else None

    def has_exact_reference(self) -> bool:
        return (
            self.shared_value("reference_kind") in (None, "exact") and self.shared_value("reference_l1") == 0
        )

    def one_per_series(self) -> pd.DataFrame:
        """Each series at the budget that most of them share, or else at its nearest to that."""
        budgets = self.methods["budget"].dropna()
        if budgets.empty:
            return self.methods
        commonest = budgets.mode()
        distance = np.log(self.methods["budget"] / commonest.iloc[len(commonest) // 2]).abs().fillna(0)
        return self.methods[self.methods.index.isin(distance.groupby(self.methods["series"]).idxmin())]


def problem_results(stored: pd.DataFrame, read: ReadArrays) -> ProblemResults:
    """From all the stored runs of one problem."""
    comparable = ComparableRuns(stored, read)
    runs, measures, notes = comparable.with_medians(), comparable.measures, comparable.notes
    counted = counted_runs(runs)
    methods = method_table(runs, measures).drop(columns=[*TIMES, "reference_seconds"], errors="ignore")
    if methods.empty:
        return ProblemResults(runs, methods.assign(budget=np.nan), measures, [], None, {}, {}, notes)
    per_instance = {run["run_id"]: comparable.scores(run) for _, run in counted.iterrows()}
    names = measured([*measures, "efficiency_gap"], methods)
    scores = {name: _scores_by_method(counted, name, per_instance) for name in names}
    draws = _score_draws(scores, counted["problem_id"].iloc[0], methods.index)
    for name in measured(distances(measures), methods):
        if len(competitors := methods.index[methods[f"p_{name}"].notna()]):
            among_competitors = p_scores(draws[name][competitors], measures[name])
            draws[f"p_{name}"] = among_competitors.reindex(columns=methods.index)
    ends = [intervals(each, name) for name, each in draws.items()]
    methods = pd.concat([methods, *ends, _over_seeds(counted, ROWS).filter(regex="_(low|high)$")], axis=1)
    by_seed = counted[::-1].sort_values("seed", key=pd.to_numeric, kind="stable")
    budgets = pd.to_numeric(counted.groupby("method")["budget"].last())
    methods = methods.assign(budget=budgets, run_id=by_seed.groupby("method")["run_id"].first())
    ties = None
    if ranked_by := ranking_metric(measures, methods):
        methods = measures[ranked_by].best_first(methods, ranked_by)
        ranked = methods.dropna(subset=ranked_by)
        l1, tolerance = comparable.l1_errors(ranked)
        ties = find_ties(ranked.assign(l1=l1), ranked_by, measures[ranked_by], scores[ranked_by], tolerance)
        methods = _with_ranks(methods, ties)
    times = {setup: _over_seeds(each, TIMES) for setup, each in counted[::-1].groupby("timed_on", sort=False)}
    times = dict(sorted(times.items(), key=lambda item: -len(item[1])))
    newest = counted.drop_duplicates(["method", "seed"], keep="last")
    if lost := sorted({run.method for run in newest.itertuples() if not per_instance[run.run_id]}):
        notes.append(
            f"No intervals, so tied with all, for lack of stored arrays: {', '.join(lost)}. "
            "Put their artifacts back, or give their command again with resume=true."
        )
    return ProblemResults(runs, methods, measures, list(draws), ranked_by, draws, times, notes, ties)


def _scores_by_method(
    counted: pd.DataFrame, name: str, per_instance: Mapping[str, Mapping[str, Floats]]
) -> dict[str, Floats]:
    """One metric's scores [seeds, n], for each method whose arrays hold them all."""
    return {
        method: np.stack([per_instance[each][name] for each in ids])
        for method, ids in newest_runs(counted, name).groupby("method")["run_id"]
        if all(name in per_instance[each] for each in ids)
    }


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
    """For what a run measures once: the mean, and an interval where there are several seeds."""
    tables = []
    for name in names:
        by_method = newest_runs(runs, name).groupby("method")[name]
        draws = {
            method: resampled_counts(len(values), method) @ values.to_numpy(float) / len(values)
            for method, values in by_method
            if len(values) > 1
        }
        means = by_method.mean()
        tables += [means, intervals(pd.DataFrame(draws, columns=means.index, dtype=float), name)]
    return pd.concat(tables, axis=1)


def _with_ranks(methods: pd.DataFrame, ties: Ties) -> pd.DataFrame:
    ranks = {method: rank for rank, method in enumerate(ties.exact.index, 1)}
    tied = {method: as_ranges([ranks[other] for other in ties.tied_with(method)], "-") for method in ranks}
    texts = {method: ", ".join(f"#{each}" for each in ranges) for method, ranges in tied.items()}
    return methods.assign(rank=pd.Series(ranks, dtype="Int64"), tied_with=pd.Series(texts))
