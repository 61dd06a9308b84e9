"""`explain` and `compare`: from a model and rows."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, Literal

from bones.explainers.base import Explainer
from bones.explainers.budget import Budget
from bones.library.auto import choose, sampler_for
from bones.library.comparison import Budgets, Contest, Explainers, Metrics
from bones.library.isolation import ONE_CALL_AT_A_TIME
from bones.library.model_problem import ModelCall
from bones.library.results import Comparison, Explanation
from bones.models.user_models.probe import Returns, Takes
from bones.problem.problem import build_problem
from bones.problem.settings import ColumnGroups, ReferenceMode
from bones.support.console import say
from bones.support.errors import BonesError, suggest
from bones.support.schema import DeviceName, Flag, NonNegative, check_value


def explain(
    model: Any,
    x: Any,
    background: Any,
    explainer: str | Explainer = "auto",
    *,
    budget: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    **options: Any,
) -> Explanation:
    """The attributions of the rows `x` by one explainer, with its `settings`. `options` are `compare`'s.

    The default, `"auto"`, gives exact values where they are cheap, and else samples to a `tolerance` of 2%.
    That argument is short for the setting of its name, which `"rowwise"` has too.

    Examples:
        >>> import bones
        >>> groups = {"pair": ["x0", "x1"]}
        >>> bones.explain(lambda rows: rows.prod(1), [[1, 2, 3]], [[0, 0, 0]], "exact", groups=groups).values
           pair   x2
        0   3.0  3.0
    """
    if isinstance(budget, Iterable) and not isinstance(budget, str):
        raise BonesError("explain takes one budget. compare takes a list of them.")
    for name in options.keys() - _OPTIONS.keys():
        known = [*_OPTIONS, "budget", "settings", "tolerance"]
        raise BonesError(f"explain takes no argument {name!r}. {suggest(name, known)}")
    settings = _with_tolerance(settings, tolerance)
    if explainer == "auto":
        rows = {"model": model, "x": x, "background": background}
        with ONE_CALL_AT_A_TIME:
            return _auto({**rows, **_OPTIONS, **options, "budget": budget, "reference": "none"}, settings)
    if settings and not isinstance(explainer, str):
        raise BonesError("settings and tolerance go with an explainer's name. An object has its own.")
    name = explainer if isinstance(explainer, str) else type(explainer).__name__
    chosen = {name: settings if isinstance(explainer, str) else explainer}
    found = compare(model, x, background, chosen, budget=budget, reference="none", metrics=(), **options)
    return _only(found, name)


def compare(
    model: Any,
    x: Any,
    background: Any,
    explainers: Explainers,
    *,
    budget: Budgets = None,
    train: Any = None,
    target: Any = None,
    groups: ColumnGroups | None = None,
    output: Literal["auto", "probability", "logit", "margin"] = "auto",
    returns: Returns = "auto",
    takes: Takes = "auto",
    reference: ReferenceMode = "auto",
    metrics: Metrics = ("l1", "l2", "kendall"),
    background_errors: Flag = False,
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
    device: DeviceName = "cpu",
) -> Comparison:
    """Scores `explainers` on one game: `model`, with removed columns taken from every row of `background`.

    `x`, `background` and `train` are arrays, tensors, sparse matrices or frames [rows, ...].
    docs/library.md has the other arguments.

    Examples:
        >>> import bones
        >>> found = bones.compare(lambda rows: rows[:, 0], [[1, 2]], [[0, 0]], ["random", "exact"])
        >>> found.scores["l1"].round(3).to_dict()
        {'exact': 0.0, 'random': 1.0}
    """
    call = _checked_call(dict(locals()))
    with ONE_CALL_AT_A_TIME:
        contest = Contest(explainers, metrics, budget, seed)
        spec, setting = call.prepared()
        contest.validate(spec.plan)
        return contest.run(build_problem(spec), setting, background_errors)


_OPTIONS = {
    name: default
    for name, default in (compare.__kwdefaults__ or {}).items()
    if name not in ("budget", "reference", "metrics")
}


def _with_tolerance(settings: Mapping[str, Any] | None, tolerance: float | None) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise BonesError(f"settings must be a dict from a setting's name to its value, not {settings!r}.")
    merged = dict(settings or {})
    if tolerance is not None and merged.setdefault("tolerance", tolerance) != tolerance:
        raise BonesError("tolerance is given twice, as an argument and in settings.")
    return merged


def _checked_call(arguments: Mapping[str, Any]) -> ModelCall:
    """The signature of `compare` is the arguments' schema."""
    for name, value in arguments.items():
        check_value(name, value, compare.__annotations__[name])
    return ModelCall(**{field.name: arguments[field.name] for field in fields(ModelCall)})


def _auto(arguments: Mapping[str, Any], settings: Mapping[str, Any]) -> Explanation:
    call, sampler, budget = _checked_call(arguments), sampler_for(settings), arguments["budget"]
    budget = None if budget is None else Budget.of(budget).asked
    spec, setting = call.prepared()
    problem = build_problem(spec)
    choice = choose(problem, sampler, budget)
    say(f"  auto picks {choice.name}: {choice.reason}.")
    found = Contest({choice.name: choice.explainer}, (), choice.budget, arguments["seed"]).run(
        problem, setting
    )
    return replace(_only(found, choice.name), reason=choice.reason)


def _only(found: Comparison, name: str) -> Explanation:
    if found.skipped:
        raise BonesError(found.skipped[name])
    return found.explanations[name]
