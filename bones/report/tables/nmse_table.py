"""The table that papers print: methods by datasets. Unlike a distance, nmse has no unit."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import pandas as pd

from bones.report.metric_info import MetricInfo
from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, marked, shown_score
from bones.report.tables.text_tables import Cell, TextTable, marked_name

_SEED = ", problem_seed="


def nmse_by_dataset(problems: Iterable[tuple[pd.DataFrame, pd.DataFrame]]) -> pd.DataFrame:
    """From each problem's runs and table of methods, a row for each dataset and method.

    Problems whose settings differ in `problem_seed` alone are averaged, for the methods that ran on all of
    them in one version. Other problems on one dataset stay apart. It is empty unless there are several.
    """
    alike: dict[tuple[str, ...], list[pd.DataFrame]] = defaultdict(list)
    seen: Counter[tuple[str, ...]] = Counter()
    for runs, methods in problems:
        if "nmse" in methods and len(scored := methods.dropna(subset="nmse")):
            run = runs.loc[runs["start_time"].idxmax()]
            game, _, seed = run["problem"].partition(_SEED)
            key = run["data"], game, run["problem_settings"]
            seen[*key, seed] += 1  # Equal settings give another problem once a user's file has changed.
            alike[*key, str(seen[*key, seed])].append(
                scored.assign(problem_id=run["problem_id"], nmse_is_bound=marked(scored, "nmse_is_bound"))
            )
    if sum(map(len, alike.values())) < 2:
        return pd.DataFrame()
    per_dataset, tables = Counter(data for data, *_ in alike), []
    for (data, game, *_), scored in alike.items():
        by_method = (
            pd.concat(scored).reindex(columns=scored[0].columns.union(["nmse_median"])).groupby(level=0)
        )
        table = (
            by_method[["nmse", "nmse_median"]].mean().join(by_method[["series", "family", "estimand"]].last())
        )
        table["nmse_is_bound"] = by_method["nmse_is_bound"].any()
        is_complete = (by_method.size() == len(scored)) & (by_method["method_version"].nunique() <= 1)
        ids = " ".join(each["problem_id"].iloc[0] for each in scored)
        name = data if per_dataset[data] == 1 else f"{data} {ids[:4]}"
        tables.append(table[is_complete].assign(dataset=name, problem=game, problem_ids=ids))
    return pd.concat(tables).rename_axis("method").reset_index()


def nmse_table(found: pd.DataFrame) -> TextTable:
    """What `nmse_by_dataset` found, with each median under its mean."""
    datasets, rows = found.drop_duplicates("dataset"), []
    budgets = pd.to_numeric(found["method"].str.extract(r" budget=([0-9.]+)[a-z]*$")[0])
    for method, own in (
        found.assign(budget=budgets).sort_values(["budget", "series"]).groupby("method", sort=False)
    ):
        scores = own.set_index("dataset").reindex(datasets["dataset"])
        cells = (_cell(row) for _, row in scores.iterrows())
        rows.append([Cell(marked_name(method, own.iloc[0])), *cells])
    notes = ["The mean over the instances, and in parentheses the median."]
    if found["nmse_is_bound"].any():
        notes.append(f"≤ marks a score that a sampled reference cannot resolve. {REFINE_ON_COMMAND_LINE}")
    for each in datasets.itertuples():
        if (count := len(each.problem_ids.split())) > 1 or not each.problem.startswith(f"{each.dataset}:"):
            notes.append(f"{each.dataset} is {each.problem}, averaged over {count} problem seed(s).")
    return TextTable("nmse by dataset", ["method", *datasets["dataset"]], rows, notes)


def _cell(scores: pd.Series) -> Cell:
    mean, median = (shown_score(scores, name, MetricInfo("nmse")) for name in ("nmse", "nmse_median"))
    return Cell(mean, "" if median == "-" else f"({median})")
