"""Runs a call's explainers on its problem, at each of its budgets, and ranks them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from bones.experiment.run import Result, Skipped, run_experiment
from bones.explainers.base import Estimate, Explainer
from bones.explainers.budget import Budget
from bones.explainers.traditional.exact import Exact
from bones.explainers.traditional.rowwise import RowWise
from bones.explainers.traditional.tree_shap import TreeSHAP
from bones.library.refinement import REFINE_IN_LIBRARY, refined
from bones.library.results import Comparison, ExplainerTraits, Explanation
from bones.library.scoring import completed, judged, without_reference
from bones.metrics.base import Metric
from bones.metrics.checks import checked_metric
from bones.problem.plan import Plan
from bones.problem.problem import Problem
from bones.problem.settings import ReferenceMode, ReferenceSettings
from bones.report.measures import measures_of, ranking_metric
from bones.report.statistics.bounds import with_ranks
from bones.report.statistics.scores import with_p_scores
from bones.support.console import say
from bones.support.discovery import built_in_class, built_in_options
from bones.support.errors import BonesError, as_list, not_known
from bones.support.schema import check_keys

Explainers = Iterable[str] | Mapping[str, Mapping[str, Any] | Explainer]
Metrics = Iterable[str | Metric] | Mapping[str, Mapping[str, Any] | Metric]
Budgets = int | str | Sequence[int | str] | None

_MOST_ROWS_UNASKED = 5e7


def reference_settings(mode: ReferenceMode, players: int) -> ReferenceSettings:
    """The limits for a model or a game whose speed is not known."""
    return ReferenceSettings(mode, None if mode == "exact" else _MOST_ROWS_UNASKED, max(2048, 4 * players))


@dataclass(frozen=True)
class Setting:
    """What a call's explanations share: their rows' `index`, those rows' `data`, and the outputs' `classes`.

    `shaped` turns a value for each column [n, columns] into the shape of the call's input.
    """

    index: Any
    data: pd.DataFrame | None = None
    classes: tuple[str, ...] = ()
    shaped: Callable[[Any], Any] = np.asarray


class Contest:
    """The explainers, metrics and budgets of one call, which the constructor checks."""

    def __init__(self, explainers: Explainers, metrics: Metrics, budget: Budgets, seed: int) -> None:
        self.explainers, self.seed = _built("explainer", explainers, Explainer), seed
        self.metrics = {
            name: checked_metric(name, each) for name, each in _built("metric", metrics, Metric).items()
        }
        self.budgets = list(dict.fromkeys(Budget.of(each).asked for each in as_list(budget)))
        self.is_keyed_by_budget = isinstance(budget, Iterable) and not isinstance(budget, str)
        if self.is_keyed_by_budget and not self.budgets:
            raise BonesError("budget is an empty list.")

    def validate(self, plan: Plan) -> None:
        """Refuses, before any long work, a budget or a setting that cannot work."""
        for budget in self._budgets(plan):
            for explainer in self.explainers.values():
                explainer.validate(plan.workload(budget))

    def run(self, problem: Problem, setting: Setting, background_errors: bool = False) -> Comparison:
        """A method that takes no budget runs once, and stands under each.

        With `background_errors`, every explanation gets those, and not only the ones that bring their own.
        """
        kind = "given" if problem.plan.reference_mode == "none" else problem.plan.reference_mode
        metrics = without_reference(self.metrics) if kind == "sampled" else self.metrics
        outcomes: dict[Any, Result | Skipped] = {}
        for name, explainer in self.explainers.items():
            result = None
            for budget in self._budgets(problem.plan):
                if result is None or explainer.uses_budget:
                    result = run_experiment(problem, explainer, metrics, budget, self.seed)
                outcomes[(name, budget) if self.is_keyed_by_budget else name] = result
        results = {key: each for key, each in outcomes.items() if isinstance(each, Result)}
        if kind == "sampled":
            problem, is_exact = self._refined(problem, results)
            kind = "exact" if is_exact else kind
            results = {key: completed(each, problem, self.metrics) for key, each in results.items()}
        shared_errors = self._background_errors(problem) if background_errors else None
        explanation = partial(_explanation, problem, setting, shared_errors)
        scores, ranks = self._scores(problem, results, problem.reference_l1 if kind == "sampled" else None)
        return Comparison(
            scores,
            {key: explanation(each.estimate, self._name(key)) for key, each in results.items()},
            None
            if problem.reference is None
            else explanation(Estimate(problem.reference), f"{kind} reference"),
            {key: each.reason for key, each in outcomes.items() if isinstance(each, Skipped)},
            {name: ExplainerTraits.of(explainer) for name, explainer in self.explainers.items()},
            ranks,
            {name: metric.best for name, metric in self.metrics.items()},
        )

    def _name(self, key: Any) -> Any:
        return key[0] if self.is_keyed_by_budget else key

    def _explainer(self, key: Any) -> Explainer:
        return self.explainers[self._name(key)]

    def _is_exact(self, key: Any) -> bool:
        return type(self._explainer(key)) in (Exact, TreeSHAP)

    def _refined(self, problem: Problem, results: Mapping[Any, Result]) -> tuple[Problem, bool]:
        """Exact values that an explainer has already paid for become the reference."""
        for key in filter(self._is_exact, results):
            return replace(problem, reference=results[key].estimate.values.clone(), reference_l1=0.0), True
        budgeted = (each for key, each in results.items() if self._explainer(key).uses_budget)
        largest = max((each.metrics["inference_model_rows"] for each in budgeted), default=0)
        return refined(problem, [each.estimate.values for each in results.values()], largest)

    def _background_errors(self, problem: Problem) -> torch.Tensor | None:
        result = run_experiment(problem, RowWise(), {}, _usual_budget(problem.plan), self.seed)
        return result.estimate.background_errors if isinstance(result, Result) else None

    def _budgets(self, plan: Plan) -> Sequence[int | str]:
        return self.budgets or [_usual_budget(plan)]

    def _scores(
        self, problem: Problem, results: Mapping[Any, Result], own_error: float | None
    ) -> tuple[pd.DataFrame, pd.Series | None]:
        """The table, the best first, and each row's rank. `own_error` is that of a sampled reference."""
        scores = pd.DataFrame.from_dict({key: each.metrics for key, each in results.items()}, orient="index")
        if self.is_keyed_by_budget and results:
            scores = scores.rename_axis(["explainer", "budget"])
        measures = measures_of(self.metrics, problem.reference, problem.empty)
        if problem.reference is None:
            scores = scores.assign(is_exact=list(map(self._is_exact, scores.index)))
        else:
            values = {key: results[key].estimate.values for key in scores.index}
            scores = judged(scores, values, problem.reference, problem.empty, measures, own_error)
        if "l1_bound" in scores:
            say(f"  Some scores are only bounds, as the columns *_is_bound show. {REFINE_IN_LIBRARY}")
        competitors = [key for key in results if self._explainer(key).family != "control"]
        scores = with_p_scores(scores, competitors, measures)
        if ranked_by := ranking_metric(measures, scores):
            scores = with_ranks(scores, ranked_by, measures[ranked_by])
        return scores.drop(columns=["is_exact", "rank"], errors="ignore"), scores.get("rank")


def _usual_budget(plan: Plan) -> int:
    return max(128, 4 * len(plan.players))


def _explanation(
    problem: Problem, setting: Setting, shared_errors: torch.Tensor | None, estimate: Estimate, method: str
) -> Explanation:
    def table(values: torch.Tensor | None) -> Any:
        return (
            None
            if values is None
            else pd.DataFrame(values.numpy(), setting.index, list(problem.players.names))
        )

    ends = problem.target.cpu().numpy(), problem.empty.numpy(), problem.full.numpy()
    background_errors = shared_errors if estimate.background_errors is None else estimate.background_errors
    errors = table(estimate.standard_errors), table(background_errors)
    at_cap = None if estimate.at_cap is None else estimate.at_cap.numpy()
    array = setting.shaped(problem.players.spread(estimate.values).numpy())
    found = Explanation(table(estimate.values), *ends, *errors, at_cap, array, setting.data)
    return replace(found, output=problem.plan.output, classes=setting.classes, method=method)


def _built(group: str, given: Any, kind: type) -> dict[str, Any]:
    """The explainers or metrics by name, from names, objects, or a mapping to settings or objects."""
    if isinstance(given, Mapping):
        entries = list(given.items())
    else:
        entries = [(one, {}) if isinstance(one, str) else (type(one).__name__, one) for one in as_list(given)]
    built: dict[str, Any] = {}
    for name, each in entries:
        if isinstance(each, kind):
            if built.setdefault(name, each) is not each:
                raise BonesError(f"Two {group}s are named {name}. Give them names of their own, in a dict.")
        elif not isinstance(each, Mapping):
            which = f"the {group} {name!r}" if isinstance(given, Mapping) else f"one of the {group}s"
            other = "a dict of settings" if isinstance(given, Mapping) else "a built-in one's name"
            advice = f"Give {other}, or an instance of your bones.{kind.__name__}, such as Mine()."
            raise BonesError(f"Cannot use {each!r} as {which}. {advice}")
        elif name not in built_in_options(group):
            raise not_known(group, name, built_in_options(group))
        else:
            check_keys(f"{name}.", each, built_in_class(group, name))
            built[name] = built_in_class(group, name)(**each)
    return built
