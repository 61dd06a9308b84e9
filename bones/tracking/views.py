"""Links that open MLflow's table of runs with the key metrics in sight.

The table shows no metric at first, and takes no columns from its address. It does take a saved view, as
its Share button makes: an experiment's tag, which the address names.
"""

import json

from bones.report.comparable import ComparableRuns
from bones.report.measures import TIMES, measured, ranking_metric
from bones.tracking.location import runs_link
from bones.tracking.store import Store
from bones.tracking.table import runs_table

_RUN_NAME = "attributes.`Run Name`"
_MOST_RUNS = 100


def saved_view_link(store: Store, server: str, sweep: str | None = None) -> str:
    """To the runs of one sweep, or to all. Only a sweep of one problem is ranked."""
    chosen = f"tags.sweep = '{sweep}'" if sweep else ""
    newest = runs_table(store.client.search_runs([store.experiment_id], chosen, max_results=_MOST_RUNS))
    measures = ComparableRuns(newest.dropna(subset="problem_id"), lambda *_: {}).measures
    ranked_by = ranking_metric(measures, newest)
    names = [*([ranked_by, f"p_{ranked_by}"] if ranked_by else []), *measures, *reversed(TIMES)]
    columns = [f"metrics.`{name}`" for name in measured(list(dict.fromkeys(names)), newest)]
    view: dict[str, object] = {"searchFilter": chosen, "selectedColumns": [*columns, "tags.`problem_id`"]}
    view |= {"columnOrder": [_RUN_NAME, *columns], "columnWidths": {_RUN_NAME: 360}}
    is_one_problem = sweep and newest["problem_id"].nunique() == 1 and len(newest) < _MOST_RUNS
    # MLflow sorts up or down, so it cannot rank by nearness to a number.
    if is_one_problem and ranked_by and isinstance(best := measures[ranked_by].best, str):
        view |= {"orderByKey": columns[0], "orderByAsc": best == "low"}
    key = sweep or "bones"
    store.client.set_experiment_tag(store.experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(view))
    return f"{runs_link(server, store.experiment_id)}&viewStateShareKey={key}"
