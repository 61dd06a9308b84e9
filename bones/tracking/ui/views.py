"""Links that open MLflow's table of runs with the key metrics in sight.

The table shows no metric at first, and takes no columns from its address. It does take a saved view, as
its Share button makes: an experiment's tag, which the address names. It then adds the view's filter to the
address, and applies no view to an address that has a filter. So reload and Back bring the browser's own
columns, which only the user can set.
"""

import json

from bones.report.measures import TIMES, measured, ranking_metric
from bones.report.statistics.comparable import ComparableRuns
from bones.report.statistics.scores import distances, sampling_error
from bones.tracking.store.location import runs_link, without_password
from bones.tracking.store.store import Store
from bones.tracking.store.table import runs_table

KEEP_COLUMNS = 'To keep the columns on reload and Back, click "Override saved view" there, once per browser.'
_RUN_NAME = "attributes.`Run Name`"
_MOST_RUNS = 100


def saved_view_link(store: Store, server: str, sweep: str | None = None) -> str:
    """To the runs of one sweep, or to all. Only the suite, or one exact problem, is ranked."""
    chosen = f"tags.sweep = '{sweep}'" if sweep else ""
    newest = runs_table(store.client.search_runs([store.experiment_id], chosen, max_results=_MOST_RUNS))
    measures = ComparableRuns(newest.dropna(subset="problem_id"), lambda *_: {}).measures
    ranked_by = ranking_metric(measures, newest)
    names = [*([ranked_by, f"p_{ranked_by}"] if ranked_by else []), "p_l1_bound", *measures, *reversed(TIMES)]
    columns = [f"metrics.`{name}`" for name in measured(list(dict.fromkeys(names)), newest)]
    has_suite_score = sweep and _has_suite_score(store, chosen)
    columns = ["metrics.`suite_score`", *columns] if has_suite_score else columns
    tags = ["tags.`problem_id`", *(["tags.`imported_from`"] if newest["imported"].notna().any() else [])]
    # MLflow prints every digit, and a narrow column would cut the exponent off a tiny error.
    widths = {_RUN_NAME: 360} | {f"metrics.`{name}`": 200 for name in distances(measures)}
    view: dict[str, object] = {"searchFilter": chosen, "selectedColumns": [*columns, *tags]}
    view |= {"columnOrder": [_RUN_NAME, *columns], "columnWidths": widths}
    is_one_problem = sweep and newest["problem_id"].nunique() == 1 and len(newest) < _MOST_RUNS
    # An order by the stored scores would rank methods that a sampled reference cannot tell apart.
    is_one_problem = is_one_problem and sampling_error(newest) is None
    if has_suite_score:
        view |= {"orderByKey": columns[0], "orderByAsc": True}
    # MLflow sorts up or down, so it cannot rank by nearness to a number.
    elif is_one_problem and ranked_by and isinstance(best := measures[ranked_by].best, str):
        view |= {"orderByKey": columns[0], "orderByAsc": best == "low"}
    key = sweep or "bones"
    store.client.set_experiment_tag(store.experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(view))
    return f"{runs_link(server, store.experiment_id)}&viewStateShareKey={key}"


def server_link(store: Store, sweep: str | None = None) -> str:
    """The same in the UI of the store's own server. Databricks has other addresses, and no saved views."""
    if store.uri.startswith("http"):
        return saved_view_link(store, without_password(store.uri), sweep)
    return f"the experiment {store.experiment_id} of your Databricks workspace"


def _has_suite_score(store: Store, chosen: str) -> bool:
    """A summary run starts with its sweep, so it need not be among the newest runs."""
    scored = f"{chosen} and metrics.suite_score > 0"
    return bool(store.client.search_runs([store.experiment_id], scored, max_results=1))
