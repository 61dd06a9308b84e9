"""Plots a comparison's errors against its costs, in the style of the report."""

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from bones.library.plots.captions import counted
from bones.library.plots.protocols import ComparisonLike, ExplanationLike
from bones.report.metric_info import describe_metrics
from bones.report.plots.accuracy import error_against_cost
from bones.report.plots.canvas import styles_for
from bones.report.statistics.bounds import marked, with_bounds_of_values
from bones.report.statistics.significance import interval
from bones.support.discovery import built_in_class
from bones.support.errors import BonesError

_ERRORS = ("l1", "l2", "nmse")


def error_plot(comparison: ComparisonLike, metric: str | None, cost: str) -> Figure:
    """Computes the errors from the explanations, so `metric` need not be among the comparison's metrics."""
    if (reference := comparison.reference) is None:
        raise BonesError('Without a reference there are no errors to plot. Leave out reference="none".')
    if not comparison.explanations:
        raise BonesError("Every explainer was skipped, so there is nothing to plot.")
    metric = metric or next((name for name in _ERRORS if name in comparison.scores), "l1")
    rows, values = {}, {}
    for key, scores in comparison.scores.iterrows():
        name, budget = key if isinstance(key, tuple) else (key, None)
        traits, errors = comparison.traits_of(key), _errors(metric, comparison.explanations[key], reference)
        method = f"{name} budget={budget}" if budget and traits.uses_budget else str(name)
        # The plot needs a budget only to put a method's points in order.
        spent = scores["inference_model_rows"] if traits.uses_budget else np.nan
        described = {"series": str(name), "family": traits.family, "estimand": traits.estimand}
        ends = dict(zip((f"{metric}_low", f"{metric}_high"), interval(errors[None], True), strict=True))
        costs = scores[["inference_model_rows", "inference_seconds"]]
        rows[method] = {**costs, **described, "budget": spent, metric: pd.Series(errors).mean(), **ends}
        values[method] = torch.tensor(comparison.explanations[key].values.to_numpy(float))
    error = comparison.scores["reference_l1"].max() if reference.method.startswith("sampled") else None
    truth, empty = torch.tensor(reference.values.to_numpy(float)), torch.tensor(reference.empty)
    measures = describe_metrics({metric: built_in_class("metric", metric)()})
    methods = with_bounds_of_values(
        pd.DataFrame.from_dict(rows, orient="index"), values, truth, empty, measures, error
    )
    methods.loc[marked(methods, f"{metric}_is_bound"), [f"{metric}_low", f"{metric}_high"]] = np.nan
    if methods[metric].isna().all():
        raise BonesError(f'{metric} is undefined where the reference is zero. Try metric="l1".')
    title = f"{counted(len(reference.values), 'row')} of {counted(reference.values.shape[1], 'player')}"
    if error is not None:
        title += f". The reference is sampled, with an L1 error of its own of {error:.2g}"
    return error_against_cost(methods, styles_for(methods["series"]), title, metric, cost).figure


def _errors(metric: str, found: ExplanationLike, reference: ExplanationLike) -> np.ndarray:
    parts = *(each.values.fillna(0).to_numpy(float) for each in (found, reference)), reference.empty
    return np.asarray(built_in_class("metric", metric)().compare(*map(torch.tensor, parts)))
