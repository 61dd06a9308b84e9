"""The public functions. Each passes its inputs to their modality, and runs explainers on the problem."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from threading import RLock
from typing import Any

from bones.explainers.base import Explainer
from bones.explainers.budget import Budget
from bones.library.auto import choose, sampler_for
from bones.library.comparison import Budgets, ComparisonRunner, Explainers, Metrics
from bones.library.results import Comparison, Explanation
from bones.models.output import Output
from bones.models.user_models.probe import Returns, Takes
from bones.problem.call import GameInputs, Inputs, LibraryCall, ModelInputs, OutputName, PreparedCall
from bones.problem.removal import Removal
from bones.problem.settings import ColumnGroups, ReferenceMode
from bones.support.console import say
from bones.support.discovery import modality_module, modality_names
from bones.support.errors import BonesError
from bones.support.schema import DeviceName, Flag, NonNegative, check_value

# A call sets and restores global state: torch's generator and threads, NumPy's generator, and inside pandas
# and scikit-learn the warning filters. Concurrent calls would corrupt that state and each other's timings.
_ONE_CALL_AT_A_TIME = RLock()


def explain(
    model: Any,
    x: Any,
    background: Any = None,
    explainer: str | Explainer = "auto",
    *,
    budget: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    train: Any = None,
    target: Any = None,
    groups: ColumnGroups | None = None,
    output: Output | OutputName = "auto",
    removal: Removal | None = None,
    returns: Returns = "auto",
    takes: Takes = "auto",
    background_errors: Flag = False,
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
    device: DeviceName = "cpu",
) -> Explanation:
    """Computes the Shapley values of a model's output at the rows `x`, with one explainer.

    Args:
        model: A fitted estimator in scikit-learn's style, a booster, a bound method of either, a torch
            module, or a function of rows. It is never modified.
        x: The rows to explain: a frame, array, tensor, sparse matrix or list [n, ...], or a single row.
        background: The rows [b, ...] from which removed features take their values. A coalition's value is
            the mean output over all of them. A table requires a background.
        explainer: The name of a built-in explainer, or an `Explainer`. `"auto"` computes exact values where
            they are cheap, and otherwise samples with `"rowwise"` until it reaches the `tolerance`.
        budget: The coalitions per row, as a number, as a multiple of the players such as `"8d"`, or as
            model rows such as `"20000rows"`. The default is 128, or 4 per player if that is more. With
            `"auto"` it caps the sampling, by default at a million model rows, or 4,000 per player if that
            is more.
        settings: The constructor arguments of an explainer that is given by name.
        tolerance: The relative L1 error at which `"auto"` and `"rowwise"` stop sampling. The default of
            `"auto"` is 0.02.
        train: The rows on which a neural explainer trains. The default is the background.
        target: The output to explain: an index or a class, for all rows or one for each, or `"predicted"`
            for each row's predicted class. The default is the only output, the second of two classes, or
            the predicted one of more classes.
        groups: A mapping from a player's name to the columns that are kept or removed together.
        output: The quantity to explain: a classifier's `"probability"` or `"logit"`, a booster's
            `"margin"`, or an `Output` of yours. `"auto"` explains what the model returns.
        removal: A `Removal` of yours that imputes the removed features. The default is marginal removal,
            which takes them from each background row in turn.
        returns: Whether the model returns `"probabilities"`, `"logits"` or `"values"`. `"auto"` infers it.
        takes: The format in which the model receives rows: `"frame"`, `"array"`, `"sparse"` or `"tensor"`,
            which lets gradients through a function. `"auto"` prefers the format of `x`.
        background_errors: Whether to estimate the standard errors that are due to sampling the background,
            at the cost of one run of `"rowwise"`. `"auto"` and `"rowwise"` always estimate them.
        seed: The seed of the explainer.
        problem_seed: The seed of the problem's own random choices.
        device: `"cpu"`, `"gpu"`, or `"auto"` for a GPU if there is one.

    Returns:
        The attributions, with their base values and any standard errors.

    Raises:
        BonesError: If an argument is invalid, the model does not fit the rows, or the explainer does not
            apply to the model.

    Examples:
        >>> import bones
        >>> groups = {"pair": ["x0", "x1"]}
        >>> bones.explain(lambda rows: rows.prod(1), [[1, 2, 3]], [[0, 0, 0]], "exact", groups=groups).values
           pair   x2
        0   3.0  3.0
    """
    inputs = _validated(explain, ModelInputs, **locals(), reference="none")
    if isinstance(budget, Iterable) and not isinstance(budget, str):
        raise BonesError("explain takes one budget. compare takes a list of them.")
    settings = _with_tolerance(settings, tolerance)
    if explainer == "auto":
        return _explain_automatically(inputs, settings, budget, seed)
    if settings and not isinstance(explainer, str):
        raise BonesError("settings and tolerance apply only to an explainer that is given by name.")
    chosen: Any = {explainer: settings} if isinstance(explainer, str) else [explainer]
    return _only_explanation(_compare(inputs, chosen, (), budget, seed, background_errors))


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
    output: Output | OutputName = "auto",
    removal: Removal | None = None,
    returns: Returns = "auto",
    takes: Takes = "auto",
    reference: ReferenceMode = "auto",
    metrics: Metrics = ("l1", "l2", "kendall"),
    background_errors: Flag = False,
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
    device: DeviceName = "cpu",
) -> Comparison:
    """Runs several explainers on one model and the same rows, and scores them against reference values.

    Args:
        model: A fitted estimator in scikit-learn's style, a booster, a bound method of either, a torch
            module, or a function of rows. It is never modified.
        x: The rows to explain: a frame, array, tensor, sparse matrix or list [n, ...], or a single row.
        background: The rows [b, ...] from which removed features take their values. A coalition's value is
            the mean output over all of them.
        explainers: The names of built-in explainers, or a mapping from a name to that explainer's settings
            or to an `Explainer`.
        budget: The coalitions per row, as a number, as a multiple of the players such as `"8d"`, or as
            model rows such as `"20000rows"`. With a list, each explainer runs at each budget. The default
            is 128, or 4 per player if that is more.
        train: The rows on which neural explainers train. The default is the background.
        target: The output to explain: an index or a class, for all rows or one for each, or `"predicted"`
            for each row's predicted class. The default is the only output, the second of two classes, or
            the predicted one of more classes.
        groups: A mapping from a player's name to the columns that are kept or removed together.
        output: The quantity to explain: a classifier's `"probability"` or `"logit"`, a booster's
            `"margin"`, or an `Output` of yours. `"auto"` explains what the model returns.
        removal: A `Removal` of yours that imputes the removed features. The default is marginal removal,
            which takes them from each background row in turn.
        returns: Whether the model returns `"probabilities"`, `"logits"` or `"values"`. `"auto"` infers it.
        takes: The format in which the model receives rows: `"frame"`, `"array"`, `"sparse"` or `"tensor"`,
            which lets gradients through a function. `"auto"` prefers the format of `x`.
        reference: `"exact"`, `"sampled"` or `"none"`. `"auto"` is exact up to the work of 5e7 model rows,
            and sampled beyond that.
        metrics: The names of built-in metrics and `Metric` objects, or a mapping from a name to that
            metric's settings or to a `Metric`.
        background_errors: Whether to give every explanation the standard errors that are due to sampling
            the background, at the cost of one run of `"rowwise"`.
        seed: The seed of the explainers.
        problem_seed: The seed of a sampled reference, and of the order of ties in the area metrics.
        device: `"cpu"`, `"gpu"`, or `"auto"` for a GPU if there is one.

    Returns:
        The scores and explanations. An explainer that does not apply to the model is listed in `skipped`.

    Raises:
        BonesError: If an argument is invalid, or the model does not fit the rows.

    Examples:
        >>> import bones
        >>> found = bones.compare(lambda rows: rows[:, 0], [[1, 2]], [[0, 0]], ["random", "exact"])
        >>> found.scores["l1"].round(3).to_dict()
        {'exact': 0.0, 'random': 1.0}
    """
    inputs = _validated(compare, ModelInputs, **locals())
    return _compare(inputs, explainers, metrics, budget, seed, background_errors)


def compare_games(
    games: Callable[..., Any] | Iterable[Callable[..., Any]] | Mapping[Any, Callable[..., Any]],
    players: int | Iterable[str],
    explainers: Explainers,
    *,
    budget: Budgets = None,
    reference: Any = "auto",
    metrics: Metrics = ("l1", "l2", "kendall"),
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
) -> Comparison:
    """Runs several explainers on cooperative games, and scores them against reference values.

    Args:
        games: A value function, a list of them, or a mapping from a name to one. Each maps a boolean array
            of coalitions [M, d] to their values [M].
        players: The number of players d, at most 10,000, or their names.
        explainers: The names of built-in explainers, or a mapping from a name to that explainer's settings
            or to an `Explainer`.
        budget: The coalitions per game, as a number or as a multiple of the players such as `"8d"`. With a
            list, each explainer runs at each budget. The default is 128, or 4 per player if that is more.
        reference: `"exact"`, `"sampled"`, `"none"`, or the known Shapley values [games, d]. `"auto"` is
            exact up to 5e7 coalitions in all, and sampled beyond that.
        metrics: The names of built-in metrics and `Metric` objects, or a mapping from a name to that
            metric's settings or to a `Metric`.
        seed: The seed of the explainers.
        problem_seed: The seed of a sampled reference, and of the order of ties in the area metrics.

    Returns:
        The scores and explanations, in which each game is a row.

    Raises:
        BonesError: If an argument is invalid, a game is not deterministic, or known values do not sum to
            the full coalition's value minus the empty one's.

    Examples:
        >>> import bones
        >>> found = bones.compare_games([lambda kept: kept[:, 0] & kept[:, 1]], 3, ["kernelshap"])
        >>> found.explanations["kernelshap"].values.round(6).abs()
            x0   x1   x2
        0  0.5  0.5  0.0
    """
    return _compare(_validated(compare_games, GameInputs, **locals()), explainers, metrics, budget, seed)


def _validated(function: Callable[..., Any], kind: type[Inputs], /, **arguments: Any) -> Inputs:
    """Validates the arguments against the function's annotations, and returns those that `kind` holds."""
    for name, value in arguments.items():
        check_value(name, value, function.__annotations__.get(name))
    return kind(**{field.name: arguments[field.name] for field in fields(kind)})


def _prepare(inputs: ModelInputs | GameInputs) -> PreparedCall:
    """Passes the inputs to the modality that recognises them, or else to the default one for their type."""
    modules = filter(None, (modality_module(name, "call") for name in modality_names()))
    calls: list[LibraryCall[Any]] = [each.CALL for each in modules if isinstance(inputs, each.CALL.inputs)]
    default = next(call for call in calls if call.recognises is None)
    chosen = next((call for call in calls if call.recognises and call.recognises(inputs)), default)
    return chosen.prepare(inputs)


def _compare(
    inputs: ModelInputs | GameInputs,
    explainers: Explainers,
    metrics: Metrics,
    budget: Budgets,
    seed: int,
    background_errors: bool = False,
) -> Comparison:
    with _ONE_CALL_AT_A_TIME:
        runner, call = ComparisonRunner(explainers, metrics, budget, seed), _prepare(inputs)
        runner.validate(call.spec.plan)
        return runner.run(call.build(call.spec), call.labels, background_errors)


def _explain_automatically(
    inputs: ModelInputs, settings: Mapping[str, Any], budget: int | str | None, seed: int
) -> Explanation:
    sampler, budget = sampler_for(settings), None if budget is None else Budget.of(budget).asked
    with _ONE_CALL_AT_A_TIME:
        call = _prepare(inputs)
        problem = call.build(call.spec)
        choice = choose(problem, sampler, budget)
        say(f"  auto picks {choice.name}: {choice.reason}.")
        runner = ComparisonRunner({choice.name: choice.explainer}, (), choice.budget, seed)
        return replace(_only_explanation(runner.run(problem, call.labels)), reason=choice.reason)


def _with_tolerance(settings: Mapping[str, Any] | None, tolerance: float | None) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise BonesError(f"settings must be a dict from a setting's name to its value, not {settings!r}.")
    merged = dict(settings or {})
    if tolerance is not None and merged.setdefault("tolerance", tolerance) != tolerance:
        raise BonesError("tolerance is given twice, as an argument and in settings.")
    return merged


def _only_explanation(comparison: Comparison) -> Explanation:
    for reason in comparison.skipped.values():
        raise BonesError(reason)
    (explanation,) = comparison.explanations.values()
    return explanation
