"""Links that open MLflow's table of runs with the key metrics in sight.

The table shows no metric at first, and takes no columns from its address. It does take a saved view, as
its Share button makes: an experiment's tag, which the address names.
"""

import json

from bones.tracking.location import runs_link
from bones.tracking.store import Store

_RUN_NAME = "attributes.`Run Name`"
_METRICS = (
    "l1",
    "p_l1",
    "l2",
    "kendall",
    "inclusion_auc",
    "exclusion_auc",
    "inference_seconds",
    "train_seconds",
)


def saved_view_link(store: Store, server: str, sweep: str | None = None) -> str:
    """To the runs of one sweep, or to all. Only a sweep of one problem is ranked."""
    newest = store.client.search_runs([store.experiment_id], _filter(sweep), max_results=100)
    measured = {name for run in newest for name in run.data.metrics}
    columns = [f"metrics.`{name}`" for name in _METRICS if name in measured]
    view: dict[str, object] = {
        "searchFilter": _filter(sweep),
        "selectedColumns": [*columns, "tags.`problem_id`"],
    }
    view |= {"columnOrder": [_RUN_NAME, *columns], "columnWidths": {_RUN_NAME: 360}}
    problems = {run.data.tags.get("problem_id") for run in newest} - {None}
    if sweep and len(problems) == 1 and len(newest) < 100 and "l1" in measured:
        view |= {"orderByKey": "metrics.`l1`", "orderByAsc": True}
    key = sweep or "bones"
    store.client.set_experiment_tag(store.experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(view))
    return f"{runs_link(server, store.experiment_id)}&viewStateShareKey={key}"


def _filter(sweep: str | None) -> str:
    return f"tags.sweep = '{sweep}'" if sweep else ""
