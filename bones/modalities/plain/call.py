"""`compare_games`: from Python functions of coalitions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bones.games.players import Players, numbered_players
from bones.library.comparison import Budgets, Contest, Explainers, Metrics, Setting, reference_settings
from bones.library.isolation import ONE_CALL_AT_A_TIME
from bones.library.results import Comparison
from bones.modalities.plain.functions import FunctionGames, GameFunction
from bones.modalities.plain.source import PlainGame
from bones.models.user_models.probe import rounding_of
from bones.problem.problem import Problem, build_problem
from bones.problem.settings import ReferenceMode
from bones.problem.spec import ProblemSpec
from bones.support.errors import BonesError, as_list, first_few, reworded
from bones.support.row_cache import recomputing
from bones.support.schema import Count, NonNegative, check_value

_ROUNDING, _KNOWN_VALUES_ROUNDING = 1e-4, 1e-3
_MOST_PLAYERS = 10_000


def compare_games(
    games: GameFunction | Iterable[GameFunction] | Mapping[Any, GameFunction],
    players: int | Iterable[str],
    explainers: Explainers,
    *,
    budget: Budgets = None,
    reference: Any = "auto",
    metrics: Metrics = ("l1", "l2", "kendall"),
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
) -> Comparison:
    """Scores `explainers` on `games`, each a function from coalitions [M, d] of booleans to values [M].

    `players` is their number d, or their names. `reference` is a mode as in `compare`, or the known Shapley
    values [games, d]. docs/library.md has the other arguments.

    Examples:
        >>> import bones
        >>> found = bones.compare_games([lambda kept: kept[:, 0] & kept[:, 1]], 3, ["kernelshap"])
        >>> found.explanations["kernelshap"].values.round(6).abs()
            x0   x1   x2
        0  0.5  0.5  0.0
    """
    for name, value in dict(locals()).items():
        check_value(name, value, compare_games.__annotations__[name])
    contest, named = Contest(explainers, metrics, budget, seed), _players(players)
    functions = _functions(games, len(named))
    names = list(functions) if isinstance(games, Mapping) else None
    mode: Any = reference if isinstance(reference, str) else "none"
    check_value("reference", mode, ReferenceMode)
    known = None if isinstance(reference, str) else _known_values(reference, len(functions), named, names)
    source = PlainGame(
        game=FunctionGames(functions, named), x=torch.arange(len(functions))[:, None], key=None
    )
    spec = ProblemSpec(
        source, reference=reference_settings(mode, len(named)), seed=problem_seed, use_cache=False
    )
    with ONE_CALL_AT_A_TIME:
        contest.validate(spec.plan)
        _require_repeatable(source, list(functions))
        problem = build_problem(spec)
        return contest.run(problem if known is None else _with_reference(problem, known), Setting(names))


def _players(players: Any) -> Players:
    if isinstance(players, str) or not isinstance(players, Iterable):
        is_whole = isinstance(players, Integral) and not isinstance(players, bool)
        count: Any = int(players) if is_whole else players
        check_value("players", count, Count)
        _require_few_players(count)
        return numbered_players(count)
    names = tuple(map(str, islice(players, _MOST_PLAYERS + 1)))
    _require_few_players(len(names))
    if not names or len(set(names)) < len(names):
        raise BonesError("players must be a number, or a list of names that are all different.")
    return Players(names)


def _require_few_players(count: int) -> None:
    if count > _MOST_PLAYERS:
        raise BonesError(
            f"players is more than {_MOST_PLAYERS:,}, which is the limit. Join them into groups."
        )


def _functions(games: Any, players: int) -> dict[Any, GameFunction]:
    functions = dict(
        games if isinstance(games, Mapping) else enumerate([games] if callable(games) else as_list(games))
    )
    if not functions:
        raise BonesError("games is empty.")
    for name, function in functions.items():
        if not callable(function):
            raise BonesError(f"Game {name!r} is a {type(function).__name__}, not a function of coalitions.")
        if (own := getattr(function, "n_players", players)) != players:  # shapiq's games know their size.
            raise BonesError(f"Game {name!r} has {own} players, not {players}.")
    return functions


def _known_values(reference: Any, games: int, players: Players, names: list[Any] | None) -> Tensor:
    if isinstance(reference, pd.Series):
        reference = pd.DataFrame([reference]).reset_index(drop=True)
    if isinstance(reference, pd.DataFrame):
        reference = _by_label(_by_label(reference.T, players.names, "players").T, names or (), "games")
    with reworded("reference is neither a mode nor an array of numbers"):
        values = np.atleast_2d(
            np.array(reference.tolist() if isinstance(reference, Tensor) else reference, np.float64)
        )
    if values.shape != (games, len(players)):
        raise BonesError(
            f"reference has the shape {list(values.shape)}, not [games, players] = {[games, len(players)]}."
        )
    if not np.isfinite(values).all():
        raise BonesError("reference holds NaN or infinity.")
    return torch.from_numpy(values)


def _by_label(table: pd.DataFrame, wanted: Sequence[Any], kind: str) -> pd.DataFrame:
    """The rows in the order of the `wanted` labels, or as they are if they have none of those."""
    labels, names = list(map(str, table.index)), list(map(str, wanted))
    if set(labels).isdisjoint(names) or labels == names:
        return table
    if sorted(labels) != sorted(names):
        raise BonesError(f"reference has the {kind} {first_few(labels, 8)}, not {first_few(names, 8)}.")
    return table.iloc[[labels.index(name) for name in names]]


def _require_repeatable(source: PlainGame, names: list[Any]) -> None:
    """The second call has the ends in the other order, to show a game that mixes up a call's coalitions."""
    keep = torch.tensor([[False], [True]]).expand(len(names), 2, source.game.players)
    with recomputing():
        ends, again = (source.game(source.x, each)[..., 0].T for each in (keep, keep.flip(1)))
    again = again.flip(0)
    allowed = _ROUNDING * (ends[1] - ends[0]).abs() + rounding_of(ends) * ends.abs().amax(0)
    if (changed := ((again - ends).abs() > allowed).any(0)).any():
        name = names[int(changed.nonzero()[0])]
        raise BonesError(
            f"Game {name!r} gives one coalition different values from call to call, or beside other "
            "coalitions, so it has no Shapley values. Fix its random seed."
        )


def _with_reference(problem: Problem, known: Tensor) -> Problem:
    gaps = (known.sum(1) - (problem.full - problem.empty)).abs()
    allowed = _KNOWN_VALUES_ROUNDING * known.abs().sum(1) + 1e-6 * problem.empty.abs()
    if (wrong := gaps > allowed).any():
        raise BonesError(
            f"In {int(wrong.sum())} game(s) the reference misses the full coalition's value less the empty "
            f"one's, by up to {gaps.max():.2g}. Shapley values add up to that, so these are another game's."
        )
    return replace(problem, reference=known)
