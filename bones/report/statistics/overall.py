"""Statistics across problems: the pairwise ranking, mean P, and nmse by dataset.

Raw distances are in each problem's own units, so they are never averaged. k is the number of methods.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from bones.report.statistics.bootstrap import Floats, intervals
from bones.report.statistics.bounds import marked
from bones.report.statistics.results import ProblemResults
from bones.report.statistics.scores import distances, p_scores
from bones.report.statistics.ties import Ties, rank_ranges

_TRAITS = ["series", "method_budget", "family", "estimand"]
_SMALLEST_P = 1e-15


@dataclass(frozen=True)
class Overview:
    """The ranking over `problems` of one modality. Each version of a method's code is a separate entrant.

    Attributes:
        scores: A row per entrant and problem.
        entrants: A row per entrant, best first. Its `order` follows the mean scores, and is 0 if it is exact.
        pairs: A row for each ordered pair of entrants that share a problem.
        is_tied: Marks the pairs of entrants that share a problem and whose order is uncertain.
    """

    problems: Sequence[ProblemResults]
    scores: pd.DataFrame
    entrants: pd.DataFrame
    pairs: pd.DataFrame
    is_tied: pd.DataFrame

    def csv(self) -> pd.DataFrame:
        """Returns the numbers behind the table's cells."""
        table = self.entrants[["rank", "worst_rank"]].join(self.scores.set_index("entrant"))
        names = ["rank", "method", "method_version", "dataset", "problem_id", "metric", "score"]
        return table[[*names, "relative_to_best", "exact", "rank_on_problem", "score_is_bound", "worst_rank"]]


def overview_of(problems: Sequence[ProblemResults]) -> Overview:
    """Ranks the methods pair by pair. At least one of the `problems` must have a score."""
    scores = pd.concat([_scores(each) for each in problems if each.ranked_by], ignore_index=True)
    is_mixed = scores.groupby("method")["method_version"].transform("nunique") > 1
    versions = " (version " + scores["method_version"] + ")"
    scores["entrant"] = scores["method"] + versions.where(is_mixed, "")
    entrants = scores.groupby("entrant")[["method", *_TRAITS]].last()
    names = entrants.index[entrants["family"] != "control"]
    pairs = _pairs(problems, scores[scores["family"] != "control"])
    margins, evidence, wins = (
        pairs.pivot(index="method", columns="other", values=each).reindex(names, columns=names).astype(float)
        for each in ("margin", "z", "wins")
    )
    ties = Ties(names, 2 * ndtr(-evidence.abs().to_numpy()))
    beats = (margins > 0) & (evidence > 0) & ties.differ
    met, is_exact = margins.count(axis=1), scores.groupby("entrant")["exact"].all()
    # An exact method comes first, whichever methods it shares problems with.
    order = pd.Series(schulze_ranks(margins.fillna(0).to_numpy()), names).mask(is_exact[names], 0)
    is_ordered = margins.notna() & np.not_equal.outer(order.to_numpy(), order.to_numpy())
    is_tied = ((wins + wins.T > 0) | is_ordered) & ~beats & ~beats.T
    entrants = entrants.assign(order=order[met > 0], beaten=beats.sum(axis=1), met=met)
    entrants = entrants.join(_ranks(entrants["order"].dropna(), is_tied))
    found = [ties.p_values.at[pair] for pair in zip(pairs["method"], pairs["other"], strict=True)]
    pairs = pairs.drop(columns="z").assign(corrected_p=found)
    return Overview(problems, scores, entrants.sort_values("order", kind="stable"), pairs, is_tied)


def schulze_ranks(margins: Floats) -> NDArray[np.int64]:
    """Returns ranks [k] from 1 by Schulze's method, given each method's margin over each other [k, k].

    A method is ahead of another if it beats it directly or through a chain, and a cycle is broken at its
    narrowest margin. So weak opponents do not lift a method above one that beat it, as in a mean of wins.
    """
    paths = margins.clip(0)
    for through in range(len(paths)):
        paths = np.maximum(paths, np.minimum.outer(paths[:, through], paths[through]))
    is_ahead = paths > paths.T
    net = is_ahead.sum(1) - is_ahead.sum(0)
    return np.asarray(1 + (net[:, None] < net).sum(1))


def _ranks(order: pd.Series, is_tied: pd.DataFrame) -> pd.DataFrame:
    """Returns the best and the worst rank of each entrant, since `order` does not settle a tie."""
    tied = is_tied.loc[order.index, order.index].to_numpy(bool)
    is_ahead = np.less.outer(order.to_numpy(), order.to_numpy()) & ~tied
    ranges = rank_ranges(is_ahead, tied & (order.to_numpy() > 0))
    return pd.DataFrame(ranges, order.index, ["rank", "worst_rank"], dtype="Int64")


def _scores(results: ProblemResults) -> pd.DataFrame:
    """Returns a row per ranked method. Errors are relative to the least that is neither exact nor a bound."""
    name, methods = str(results.ranked_by), results.ranked
    is_error = results.metrics[name].is_zero_if_exact
    is_bound = marked(methods, f"{name}_is_bound")
    errors = methods[name].mask(methods["is_exact"] | is_bound)
    best = errors[methods["family"] != "control"].min()
    table = methods[["method_version", *_TRAITS]].assign(
        dataset=results.shared["data"],
        problem_id=results.shared["problem_id"],
        metric=name,
        score=methods[name],
        relative_to_best=errors / best if is_error and best > 0 else np.nan,
        exact=methods["is_exact"] & is_error,
        rank_on_problem=methods["rank"],
        score_is_bound=is_bound,
    )
    return table.rename_axis("method").reset_index()


def _pairs(problems: Sequence[ProblemResults], scores: pd.DataFrame) -> pd.DataFrame:
    """Returns a row per ordered pair. `margin` is wins minus losses, and each dataset counts once.

    `z` combines the problems' tests by Stouffer's method, and is positive if they favour `method`. A problem
    on which the two share a rank adds no evidence.
    """
    tables = []
    for results, ties in ((each, each.ties) for each in problems if each.ties):
        own = scores[scores["problem_id"] == results.shared["problem_id"]]
        first, second = pair = np.nonzero(~np.eye(len(own), dtype=bool))
        is_equal, p = (
            each.loc[own["method"], own["method"]].to_numpy()[pair] for each in (ties.equal, ties.uncorrected)
        )
        outcomes, names = np.sign(second - first) * ~is_equal, own["entrant"].to_numpy()
        z = np.where(is_equal, np.nan, -outcomes * ndtri(p.clip(_SMALLEST_P) / 2))
        table = pd.DataFrame({"method": names[first], "other": names[second], "outcome": outcomes, "z": z})
        tables.append(table.assign(dataset=results.shared["data"], wins=outcomes > 0, losses=outcomes < 0))
    met, key = pd.concat(tables).assign(shared=1), ["method", "other"]
    by_dataset = met.groupby([*key, "dataset"])[["outcome", "z"]].mean().groupby(key)
    counts = met.groupby(key)[["shared", "wins", "losses"]].sum()
    z = by_dataset["z"].sum(min_count=1) / by_dataset["z"].count() ** 0.5
    return counts.assign(margin=by_dataset["outcome"].sum().round(9), z=z).reset_index()


def with_competition(problems: Sequence[ProblemResults]) -> list[ProblemResults]:
    """Returns the problems on which at least two methods have a P-score."""
    return [each for each in problems if any(len(_competitors(each, name)) > 1 for name in each.metrics)]


def _competitors(results: ProblemResults, distance: str) -> set[tuple[str, str]]:
    """Returns the name and version of each method that has a P-score for that distance."""
    if f"p_{distance}" not in results.scores:
        return set()
    return set(results.methods.dropna(subset=f"p_{distance}")["method_version"].items())


def mean_p(problems: Sequence[ProblemResults]) -> pd.DataFrame:
    """Returns a row per method that ran on every problem in one version, best first, if there are two.

    P is recomputed among those methods alone, since a method that one problem lacks would shift it. Each
    dataset counts once, however many problems it has.
    """
    tables = []
    for name in distances(problems[0].metrics):
        everywhere = set.intersection(*(_competitors(each, name) for each in problems))
        if len(shared := sorted(method for method, _ in everywhere)) < 2:
            continue
        means = _weighted_p([each.methods.loc[shared, [name]].T for each in problems], problems, name)
        draws = _weighted_p([each.draws[name][shared] for each in problems], problems, name)
        tables += [means.iloc[0].rename(f"p_{name}"), intervals(draws, f"p_{name}")]
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, axis=1).join(problems[0].methods[["family", "estimand"]])
    return table.sort_values(table.columns[0], ascending=False, kind="stable").rename_axis("method")


def _weighted_p(tables: list[pd.DataFrame], problems: Sequence[ProblemResults], name: str) -> pd.DataFrame:
    counts = Counter(each.shared["data"] for each in problems)
    return sum(
        1 / (counts[each.shared["data"]] * len(counts)) * p_scores(table, each.metrics[name])
        for table, each in zip(tables, problems, strict=True)
    )


def nmse_by_dataset(problems: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> pd.DataFrame:
    """Returns a row per dataset and method, given the runs and the methods of at least two problems.

    Problems whose settings differ only in `problem_seed` are averaged, for the methods that ran on all of
    them in one version. Other problems on one dataset stay separate.
    """
    groups: dict[tuple[str, ...], list[pd.DataFrame]] = defaultdict(list)
    seen: Counter[tuple[str, ...]] = Counter()
    for runs, methods in problems:
        if "nmse" in methods and len(scored := methods.dropna(subset="nmse")):
            run = runs.loc[runs["start_time"].idxmax()]
            game, _, seed = run["problem"].partition(", problem_seed=")
            key = run["data"], game, run["problem_settings"]
            seen[*key, seed] += 1  # Equal settings give another problem once a user's file has changed.
            added = {"problem_id": run["problem_id"], "nmse_is_bound": marked(scored, "nmse_is_bound")}
            groups[*key, str(seen[*key, seed])].append(scored.assign(**added))
    if sum(map(len, groups.values())) < 2:
        return pd.DataFrame()
    per_dataset, tables = Counter(data for data, *_ in groups), []
    for (data, game, *_), group in groups.items():
        by_method = pd.concat(group).reindex(columns=group[0].columns.union(["nmse_median"])).groupby(level=0)
        table = by_method[["nmse", "nmse_median"]].mean().join(by_method[_TRAITS].last())
        table["nmse_is_bound"] = by_method["nmse_is_bound"].any()
        is_complete = (by_method.size() == len(group)) & (by_method["method_version"].nunique() <= 1)
        ids = " ".join(each["problem_id"].iloc[0] for each in group)
        name = data if per_dataset[data] == 1 else f"{data} {ids[:4]}"
        tables.append(table[is_complete].assign(dataset=name, problem=game, problem_ids=ids))
    return pd.concat(tables).rename_axis("method").reset_index()
