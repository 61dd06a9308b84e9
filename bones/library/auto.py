"""Chooses the explainer for `"auto"`: exact values, a sampler for few model calls, or `rowwise`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bones.explainers.base import Explainer
from bones.explainers.budget import Budget, default_cap
from bones.explainers.neural.sampler.explainer import MOST_PLAYERS, NeuralSampler, uses_network
from bones.explainers.traditional.banzhaf import KernelBanzhaf
from bones.explainers.traditional.even_gp.explainer import EvenGP, can_estimate
from bones.explainers.traditional.exact_in_parts import ExactInParts
from bones.explainers.traditional.odd_gp.with_errors import OddGPWithErrors
from bones.explainers.traditional.rowwise import RowWise
from bones.explainers.traditional.rowwise.allocation import least_rows, too_wide
from bones.explainers.traditional.rowwise.explainer import evidence_pairs
from bones.games.enumeration import enumerated_rows
from bones.games.index import BANZHAF, SHAPLEY, Index
from bones.games.marginal.game import MarginalGame
from bones.games.speed import rows_per_second
from bones.models.output import MARGIN
from bones.problem.problem import Problem
from bones.support.console import duration
from bones.support.errors import BonesError, not_known

_TOLERANCE = 0.02
_CHEAP_SECONDS, _LONG_SECONDS = 10, 60
_FIRST_ROUND_ROWS, _SPARE_PAIRS = 100, 20
_USUAL_INSTANCES = 100
_DESIGN_SECONDS, _SECONDS_PER_ROW = 10, 1e-6
_SAMPLING_SECONDS, _EXACT_SECONDS = 30, 35
_FIRST_TRIAL_ROWS, _FEWEST_COALITIONS, _MOST_ENUMERATED = 16, 256, 2**22
_MOST_MODELLED = 8192  # Beyond this many coalitions, Odd GP's own work outweighs that of a fast model.
_FEW_COMPONENTS = 4  # With more background rows, their own coalitions gain more than the network does.


@dataclass(frozen=True)
class Choice:
    """The explainer that a fitted explainer runs.

    Attributes:
        name: The explainer's name in results.
        explainer: The explainer itself.
        budget: Its budget. For an exact method, this caps the sampling of rows that are too costly for it.
        settings: The settings that the user gave with the name.
        reason: Why `"auto"` chose it, or nothing if the user did.
        exact_limit: An exact method leaves a row to the sampler if it would take more model rows than this.
        asked_budget: The budget that the user gave, if any. The default depends on the players.
    """

    name: str
    explainer: Explainer
    budget: int | str
    settings: Mapping[str, Any] = field(default_factory=dict)
    reason: str = ""
    exact_limit: float = math.inf
    asked_budget: int | str | None = None


def sampler_for(settings: Mapping[str, Any]) -> RowWise:
    """Validates the settings of `"auto"`, and returns its sampler."""
    for key in settings.keys() - {"tolerance"}:
        raise not_known("auto.setting", key, ["tolerance"])
    return RowWise(_TOLERANCE if (asked := settings.get("tolerance")) is None else asked)


def choose(
    problem: Problem, settings: Mapping[str, Any], budget: int | str | None, has_sample: bool
) -> Choice:
    """Chooses by the model's measured speed. Unless it is very small, the `budget` caps only the sampler.

    A game without a background has a rule of its own, unless there is a tolerance. With a sample,
    the choice is made for explaining its rows. Otherwise it is made for a hundred rows.
    """
    game, sampler = problem.game, sampler_for(settings)
    is_slow = problem.plan.limits_time and game.components == 1 and not game.has_closed_form
    if is_slow and settings.get("tolerance") is None:
        return _within_time(problem, budget)
    budget = budget or f"{default_cap(game.players)}rows"
    if game.has_closed_form:
        has_trees = problem.blackbox.model(problem.plan.output).trees is not None
        model = "a sum of trees' leaves" if has_trees else "linear"
        reason = f"the output is {model}, which has a closed form"
        return Choice("exact", ExactInParts(), budget, settings, reason)
    asked, components = Budget.of(budget), game.components
    coalitions = asked.coalitions(game.players, components)
    # This comes before the model is timed, which would cost more calls than such a budget allows.
    has_few_rows = components <= _FEW_COMPONENTS and settings.get("tolerance") is None
    if has_few_rows and (choice := _for_few_calls(problem.index, game.players, coalitions, budget)):
        return choice
    speed, instances = rows_per_second(game, problem.x[:1]), len(problem.x)
    work, exact_rows = "all coalitions", game.exact_rows(problem.x)
    if not has_sample:
        # A background of one row costs nothing against itself, and other rows may cost the most.
        each = exact_rows / instances or enumerated_rows(1, game.players)
        instances, exact_rows = _USUAL_INSTANCES, _USUAL_INSTANCES * each
        work = f"for {instances} rows, {work}"
    cap = coalitions * components + asked.spare_rows(components)
    pairs = min(components, _FIRST_ROUND_ROWS) * (game.players + _SPARE_PAIRS)
    first_round = 2 * max(pairs, evidence_pairs(game.players))
    least: float
    least, most = instances * min(first_round, cap), min(instances * cap, exact_rows)
    enumeration = f"{work} take {exact_rows:.2g} model rows, about {duration(exact_rows / speed)}"
    if problem.index.order > 1:  # Sampling then tends to reach the cap, and has much work of its own.
        least = most = instances * cap + (_DESIGN_SECONDS + _SECONDS_PER_ROW * instances * cap) * speed
    if exact_rows <= (affordable := max(_CHEAP_SECONDS * speed, 2 * least)):
        no_cheaper = ", and sampling would save little" if exact_rows / speed > _CHEAP_SECONDS else ""
        reason = f"{enumeration}{no_cheaper}{_advice(exact_rows / speed, '')}"
        return Choice("exact", ExactInParts(), budget, settings, reason, affordable)
    if limit := too_wide(problem.index, game.players):
        raise BonesError(
            f"{enumeration.capitalize()}, and rowwise cannot sample them, since {limit}. Join players into "
            "groups, use a lower order, or name an explainer such as 'permutation'."
        )
    shortest, longest = duration(least / speed), duration(most / speed)
    times = f"up to {longest}" if shortest == longest else f"between {shortest} and {longest}"
    sampling = f"Sampling to a relative error of {100 * (sampler.tolerance or 0):g}% takes {times}"
    sampling += f", under budget={budget!r}"
    advice = _advice(most / speed, "a smaller budget, a larger tolerance, or ")
    if (
        isinstance(game, MarginalGame)
        and problem.plan.spec.removal is None
        and problem.blackbox.tree_outline().is_sum.get(MARGIN.name)
    ):
        advice += ". For these trees, output='margin' would be exact and quick"
    return Choice("rowwise", sampler, budget, settings, f"{enumeration}. {sampling}{advice}")


def _within_time(problem: Problem, budget: int | str | None) -> Choice:
    """Chooses for a game whose coalitions may be slow calls. A given `budget` is never exceeded."""
    index, players, time = problem.index, problem.game.players, ""
    every, is_given = enumerated_rows(1, players), budget is not None
    if budget is None:
        budget, time = _affordable_budget(problem)
    coalitions = Budget.of(budget).coalitions(players, 1)
    if every <= coalitions:
        reason = f"all {every:,.0f} coalitions of {players} player(s) are affordable{time}"
        return Choice("exact", ExactInParts(), budget, {}, reason)
    reason = f"{players} players have too many coalitions, so it samples within budget={budget!r}{time}"
    if index == SHAPLEY and 2 * players + 2 <= coalitions <= _MOST_MODELLED and players <= MOST_PLAYERS:
        if uses_network(players, coalitions):
            return Choice("neural_sampler", NeuralSampler(), budget, {}, reason)
        return Choice("odd_gp", OddGPWithErrors(), budget, {}, reason)
    if is_given and (choice := _for_few_calls(index, players, coalitions, budget)):
        return choice
    return Choice("rowwise", sampler_for({}), budget, {}, reason)


def _affordable_budget(problem: Problem) -> tuple[int, str]:
    """Returns a power of two, which seldom changes from run to run, and a phrase with its expected time."""
    game, every = problem.game, enumerated_rows(1, problem.game.players)
    if every <= 2 * _FEWEST_COALITIONS:
        return int(every), ""
    speed = rows_per_second(game, problem.x[:1], _FIRST_TRIAL_ROWS)
    if speed * _SAMPLING_SECONDS > _FEWEST_COALITIONS:  # A slower model would take long over a larger trial.
        speed = rows_per_second(game, problem.x[:1])
    if every <= min(speed * _EXACT_SECONDS, _MOST_ENUMERATED):
        return int(every), f", in about {duration(every / speed)}"
    least = max(_FEWEST_COALITIONS, 2 * game.players + 2, least_rows(problem.index, game.players))
    budget = max(least, min(2 ** math.floor(math.log2(speed * _SAMPLING_SECONDS)), default_cap(game.players)))
    return budget, f", in about {duration(budget / speed)}"


def _for_few_calls(index: Index, players: int, coalitions: int, budget: int | str) -> Choice | None:
    """Returns the sampler for a game with almost no background, if the budget is too small for `rowwise`."""
    allowed = f"budget={budget!r} allows only {coalitions:,} coalitions of {players} players"
    if index.order > 1 and can_estimate(index, players, coalitions):
        return Choice("even_gp", EvenGP(), budget, {}, allowed)
    if index == BANZHAF and coalitions < min(least_rows(index, players), 2**players):
        return Choice("kernel_banzhaf", KernelBanzhaf(), budget, {}, allowed)
    if index == SHAPLEY and players <= MOST_PLAYERS:
        if uses_network(players, coalitions):
            return Choice("neural_sampler", NeuralSampler(), budget, {}, allowed)
        if coalitions < (least := NeuralSampler().minimum_budget(players, 1)):
            raise BonesError(f"{allowed}, and 'auto' needs {least}. Raise the budget, or leave it out.")
    return None


def _advice(seconds: float, settings: str) -> str:
    advice = f". To shorten it, give {settings}fewer rows in x or the background"
    return advice if seconds > _LONG_SECONDS else ""
