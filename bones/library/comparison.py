"""Runs explainers on a problem at each budget, and scores and ranks them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from torch import Tensor

from bones.experiment.run import Result, Skipped, run_experiment, scored, summaries
from bones.explainers.base import Estimate, Explainer
from bones.explainers.budget import Budget
from bones.explainers.method import checked_explainer
from bones.explainers.traditional.rowwise import RowWise
from bones.library.comparison_results import Comparison, ExplainerTraits
from bones.library.components import built_components, default_budget
from bones.library.labelling import Labeller
from bones.library.refinement import REFINE_IN_LIBRARY, refined
from bones.library.results import Explanation
from bones.library.routing import is_exact_method, without_error
from bones.metrics.base import Metric
from bones.metrics.checks import checked_metric
from bones.metrics.orders import by_order
from bones.problem.call import ResultLabels
from bones.problem.plan import Plan
from bones.problem.problem import Problem
from bones.report.metric_info import describe_scores, ranking_metric
from bones.report.statistics.bounds import with_bounds_of_values, with_ranks
from bones.report.statistics.scores import with_p_scores
from bones.support.console import say
from bones.support.errors import BonesError, as_list
from bones.support.gpu import strict_arithmetic

Explainers = Iterable[str] | Mapping[str, Mapping[str, Any] | Explainer]
Metrics = Iterable[str | Metric] | Mapping[str, Mapping[str, Any] | Metric]
Budgets = int | str | Sequence[int | str] | None


class ComparisonRunner:
    """Holds the explainers, metrics and budgets of one call. The constructor builds and validates them."""

    def __init__(self, explainers: Explainers, metrics: Metrics, budget: Budgets, seed: int) -> None:
        self.explainers = built_components("explainer", explainers, Explainer, checked_explainer)
        self.metrics = built_components("metric", metrics, Metric, checked_metric)
        self.seed = seed
        self.budgets = list(dict.fromkeys(Budget.of(each).asked for each in as_list(budget)))
        self.is_keyed_by_budget = isinstance(budget, Iterable) and not isinstance(budget, str)
        if self.is_keyed_by_budget and not self.budgets:
            raise BonesError("budget is an empty list.")

    def validate(self, plan: Plan) -> None:
        """Raises for a budget or a setting that cannot work, before anything expensive runs."""
        for budget in self._budgets(plan):
            for explainer in self.explainers.values():
                explainer.validate(plan.workload(budget))

    def run(self, problem: Problem, labels: ResultLabels, background_errors: bool = False) -> Comparison:
        """Runs every explainer at every budget. One without a budget runs once, and is listed under each.

        With `background_errors`, these are also estimated for the explainers that do not report them.
        """
        kind = "given" if problem.plan.reference_mode == "none" else problem.plan.reference_mode
        metrics = self.metrics
        if kind == "sampled":  # The other metrics are computed after the reference has been refined.
            metrics = {name: each for name, each in metrics.items() if "reference" not in as_list(each.needs)}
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
            results = {key: self._with_all_metrics(each, problem) for key, each in results.items()}
        shared_errors = self._background_errors(problem) if background_errors else None
        of_fit = (
            problem.plan.distribution_errors(problem, problem.x, problem.target)
            if background_errors
            else None
        )

        def explanation(estimate: Estimate, method: str, is_exact: bool) -> Explanation:
            if estimate.background_errors is None:
                estimate = replace(estimate, background_errors=shared_errors)
            estimate = replace(without_error(estimate) if is_exact else estimate, distribution_errors=of_fit)
            return Labeller(problem.plan, method).explanation(
                estimate, problem.target, problem.empty, problem.full, labels
            )

        scores, ranks = self._scores(problem, results, problem.reference_l1 if kind == "sampled" else None)
        return Comparison(
            scores,
            {
                key: explanation(each.estimate, self._name(key), self._is_exact(key))
                for key, each in results.items()
            },
            None
            if problem.reference is None
            else explanation(Estimate(problem.reference), f"{kind} reference", kind == "exact"),
            {key: each.reason for key, each in outcomes.items() if isinstance(each, Skipped)},
            {name: ExplainerTraits.of(explainer) for name, explainer in self.explainers.items()},
            ranks,
            {name: each.metric.best for name, each in by_order(self.metrics, problem.plan.terms).items()},
        )

    def _name(self, key: Any) -> Any:
        return key[0] if self.is_keyed_by_budget else key

    def _explainer(self, key: Any) -> Explainer:
        return self.explainers[self._name(key)]

    def _is_exact(self, key: Any) -> bool:
        return is_exact_method(self._explainer(key))

    def _refined(self, problem: Problem, results: Mapping[Any, Result]) -> tuple[Problem, bool]:
        """Refines a sampled reference, or replaces it with the values of an exact explainer if one ran."""
        for key in filter(self._is_exact, results):
            return replace(problem, reference=results[key].estimate.values.clone(), reference_l1=0.0), True
        budgeted = (each for key, each in results.items() if self._explainer(key).uses_budget)
        largest = max((each.metrics["inference_model_rows"] for each in budgeted), default=0)
        return refined(problem, [each.estimate.values for each in results.values()], largest)

    def _with_all_metrics(self, result: Result, problem: Problem) -> Result:
        """Adds the metrics that the result lacks, computed against the final reference."""
        missing = {
            name: metric for name, metric in self.metrics.items() if "reference" in as_list(metric.needs)
        }
        with strict_arithmetic(problem.x.device):
            computed = result.scores | scored(result.estimate, problem, missing)[0]
        scores = {
            name: computed[name] for name in by_order(self.metrics, problem.plan.terms) if name in computed
        }
        reference_error = {"reference_l1": problem.reference_l1 or 0.0}
        return replace(result, scores=scores, metrics=summaries(scores) | result.metrics | reference_error)

    def _background_errors(self, problem: Problem) -> Tensor | None:
        if not problem.plan.spec.has_background_errors:  # They are undefined, so the run would be wasted.
            return None
        result = run_experiment(problem, RowWise(), {}, default_budget(problem.plan), self.seed)
        return result.estimate.background_errors if isinstance(result, Result) else None

    def _budgets(self, plan: Plan) -> Sequence[int | str]:
        return self.budgets or [default_budget(plan)]

    def _scores(
        self, problem: Problem, results: Mapping[Any, Result], reference_error: float | None
    ) -> tuple[pd.DataFrame, pd.Series | None]:
        """Returns the scores, best first, and the ranks. `reference_error` is a sampled reference's L1."""
        scores = pd.DataFrame.from_dict({key: each.metrics for key, each in results.items()}, orient="index")
        if self.is_keyed_by_budget and results:
            scores = scores.rename_axis(["explainer", "budget"])
        measures = describe_scores(self.metrics, problem)
        if (reference := problem.top_reference) is None:
            scores = scores.assign(is_exact=list(map(self._is_exact, scores.index)))
        else:
            values = {key: results[key].estimate.values[:, problem.plan.terms.top] for key in scores.index}
            scores = with_bounds_of_values(
                scores, values, reference, problem.empty, measures, reference_error
            )
        if "l1_bound" in scores:
            say(f"  Some scores are only bounds, as the columns *_is_bound show. {REFINE_IN_LIBRARY}")
        competitors = [key for key in results if self._explainer(key).family != "control"]
        scores = with_p_scores(scores, competitors, measures)
        if ranked_by := ranking_metric(measures, scores):
            scores = with_ranks(scores, ranked_by, measures[ranked_by])
        return scores.drop(columns=["is_exact", "rank"], errors="ignore"), scores.get("rank")
