"""BONES in a notebook: from arrays and a model to attributions and scores. Nothing is written to disk."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from numpy.typing import NDArray

from bones.blackboxes.base import BlackBox
from bones.blackboxes.own.outputs import Trial, try_out
from bones.blackboxes.own.predictors import predictor_of
from bones.cache import uncached
from bones.data.arrays import dataset_of_arrays
from bones.data.columns import label
from bones.errors import BonesError, require_choice, require_whole
from bones.experiment import Result, Skipped, run_experiment
from bones.explainers.base import Explainer
from bones.metrics.curves import ExclusionAUC, InclusionAUC
from bones.metrics.distances import L1, L2, Kendall
from bones.problem.plan import table_plan
from bones.problem.problem import Problem, build_problem
from bones.problem.settings import GameSettings, ReferenceSettings
from bones.report.scores import DISTANCES, p_scores
from bones.runtime import Hardware

_REFERENCE = ReferenceSettings(max_rows=5e7, budget=2048)
_METRICS = {
    "l1": L1(),
    "l2": L2(),
    "kendall": Kendall(),
    "inclusion_auc": InclusionAUC(),
    "exclusion_auc": ExclusionAUC(),
}


@dataclass(frozen=True)
class Explanation:
    """`values` [n, d] has a column per player. Each row shares out its `full` less its `empty`.

    `target` [n] is the place of the explained output, `empty` [n] its mean over the background (the base
    value), and `full` [n] its value at the instance.
    """

    values: pd.DataFrame
    target: NDArray[np.int64]
    empty: NDArray[np.float64]
    full: NDArray[np.float64]


@dataclass(frozen=True)
class Comparison:
    """`scores` has a row per explainer, the closest to the `reference` first. `skipped` gives reasons."""

    scores: pd.DataFrame
    explanations: dict[str, Explanation]
    reference: Explanation | None
    skipped: dict[str, str]


def explain(
    model: Any,
    x: Any,
    background: Any,
    explainer: str | Explainer = "kernelshap",
    *,
    budget: int | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Explanation:
    """The attributions of the rows `x` by one explainer, with its `settings`. `options` are `compare`'s."""
    name = explainer if isinstance(explainer, str) else type(explainer).__name__
    chosen = {name: (settings or {}) if isinstance(explainer, str) else explainer}
    found = compare(model, x, background, chosen, budget=budget, reference="none", metrics=(), **options)
    if found.skipped:
        raise BonesError(found.skipped[name])
    return found.explanations[name]


def compare(
    model: Any,
    x: Any,
    background: Any,
    explainers: Iterable[str] | Mapping[str, Mapping[str, Any] | Explainer],
    *,
    budget: int | None = None,
    train: Any = None,
    target: Any = None,
    output: str = "auto",
    returns: str = "auto",
    takes: str = "auto",
    reference: str = "auto",
    metrics: Iterable[str] = ("l1", "l2", "kendall"),
    seed: int = 0,
    device: str = "cpu",
) -> Comparison:
    """Scores `explainers` on one game: `model`, with removed columns taken from every row of `background`.

    `x`, `background` and `train` are arrays, tensors or DataFrames [rows, d]. docs/library.md has the rest.
    """
    require_whole("seed", seed, minimum=0)
    require_choice("output", output, ("auto", "probability", "logit"))
    chosen, metrics = _explainers(explainers), list(metrics)
    for name in metrics:
        require_choice("metric", name, _METRICS)
    dataset, rows = dataset_of_arrays(x, background, train)
    takes = "frame" if takes == "auto" and isinstance(x, pd.DataFrame) else takes
    predictor = predictor_of(model, dataset.described, takes)
    regression = None if output == "auto" else False
    trial = try_out(predictor, torch.cat([dataset.validation.x[:512], rows[:512]]), returns, regression)

    names = [
        label(each) for each in (range(trial.classes) if predictor.classes is None else predictor.classes)
    ]
    explained = replace(dataset.validation, labels=_targets(target, len(dataset.validation), trial.classes))
    dataset = replace(dataset, validation=explained, classes=tuple(names))
    game = GameSettings(output=_output(output, trial), target="predicted" if target is None else "label")
    wanted = replace(_REFERENCE, mode=reference, budget=max(2048, 4 * len(dataset.columns)))
    plan = table_plan(
        dataset,
        explained,
        rows,
        game,
        replace(wanted, max_rows=3e10) if reference == "exact" else wanted,
        seed,
    )
    budget = max(128, 4 * len(dataset.columns)) if budget is None else budget
    require_whole("budget", budget)
    for each in chosen.values():
        each.validate(plan.workload(budget))
    with uncached():
        problem = build_problem(plan, _AsItIs(trial), Hardware(device).torch_device())
    scorers = {name: _METRICS[name] for name in metrics}
    results = {name: run_experiment(problem, each, scorers, budget, seed) for name, each in chosen.items()}
    return _comparison(problem, chosen, results, x)


@dataclass(frozen=True)
class _AsItIs:
    trial: Trial

    def build(self, dataset: Any, seed: int, device: torch.device) -> BlackBox:
        return BlackBox(self.trial.network().to(device), "", math.nan)


def _output(output: str, trial: Trial) -> str:
    if output != "auto" and trial.returns == "values":
        raise BonesError(f"output={output!r} is for classifiers, and this model returns plain values.")
    return (
        {"probabilities": "probability", "logits": "logit", "values": "value"}[trial.returns]
        if output == "auto"
        else output
    )


def _targets(target: Any, instances: int, classes: int) -> torch.Tensor:
    places = np.asarray(0 if target is None else target)
    if (
        places.dtype.kind not in "iu"
        or places.shape not in ((), (instances,))
        or not 0 <= places.min() <= places.max() < classes
    ):
        raise BonesError(
            f"target must be an output's place from 0 to {classes - 1}, or one for each row of x."
        )
    return torch.tensor(np.broadcast_to(places, instances), dtype=torch.long)


def _explainers(given: Any) -> dict[str, Explainer]:
    given = [given] if isinstance(given, str) else given
    options = {
        file.name.removesuffix(".yaml"): file for file in (files("bones.conf") / "explainer").iterdir()
    }
    built = {}
    for name, settings in (given if isinstance(given, Mapping) else {name: {} for name in given}).items():
        if isinstance(settings, Explainer):
            built[name] = settings
            continue
        require_choice("explainer", name, options)
        try:
            built[name] = resolve_name(yaml.safe_load(options[name].read_text())["_target_"])(**settings)
        except TypeError as error:
            raise BonesError(f"Cannot make {name} with the settings {dict(settings)}: {error}") from error
    return built


def _comparison(
    problem: Problem, explainers: Mapping[str, Explainer], results: Mapping[str, Result | Skipped], x: Any
) -> Comparison:
    def explanation(values: torch.Tensor) -> Explanation:
        index = x.index if isinstance(x, pd.DataFrame) else None
        table = pd.DataFrame(values.numpy(), index, list(problem.plan.players))
        return Explanation(table, problem.target.cpu().numpy(), problem.empty.numpy(), problem.full.numpy())

    ran = {name: result for name, result in results.items() if isinstance(result, Result)}
    scores = pd.DataFrame.from_dict({name: result.metrics for name, result in ran.items()}, orient="index")
    competing = [name for name in ran if explainers[name].family != "control"]
    for name in (name for name in DISTANCES[::-1] if name in scores):
        scores = scores.assign(**{f"p_{name}": p_scores(scores.loc[competing, name])}).sort_values(name)
    return Comparison(
        scores.filter(regex="^(?!blackbox_)"),
        {name: explanation(result.estimate.values) for name, result in ran.items()},
        None if problem.reference is None else explanation(problem.reference),
        {name: result.reason for name, result in results.items() if isinstance(result, Skipped)},
    )
