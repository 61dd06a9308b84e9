"""Sends each row of a request to an explainer that is right for its game, and joins the results."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.experiment.binding import BoundExplainer
from bones.explainers.base import Estimate, Explainer
from bones.explainers.batches import explain_in_batches
from bones.explainers.budget import default_cap
from bones.explainers.phases import announce_training, timed_explain, timed_fit
from bones.explainers.traditional.exact import Exact, TreeSHAP
from bones.explainers.traditional.exact_in_parts import ExactInParts
from bones.games.enumeration import enumerated_rows
from bones.games.marginal.evaluators import is_shortcut
from bones.games.marginal.game import MarginalGame
from bones.library.auto import Choice, sampler_for
from bones.problem.plan import BuiltGame
from bones.problem.problem import Problem
from bones.support.errors import BonesError
from bones.support.runtime import stream

_FLAGS = ("at_cap", "fell_back")
_FEW_ROWS = 32


def is_exact_method(explainer: Explainer) -> bool:
    """Returns whether the explainer's values are exact. A subclass may compute something else."""
    return type(explainer) in (Exact, ExactInParts, TreeSHAP)


def without_error(estimate: Estimate) -> Estimate:
    """Gives exact values standard errors of zero, since None would mean that they are unknown."""
    if estimate.standard_errors is not None:
        return estimate
    return replace(estimate, standard_errors=torch.zeros_like(estimate.values))


class Router:
    """Fits the chosen explainer on a problem, and then estimates the values of any rows.

    Most rows go to that explainer on the problem's game. A row on which the game's shortcut was not tested
    comes with a game of its own. An exact method leaves a row to `rowwise` if enumerating it would cost far
    more than was expected at fit.

    The constructor restores a trained explainer from its `state` instead of fitting it, if that is given.
    """

    def __init__(
        self, problem: Problem, choice: Choice, seed: int, state: Mapping[str, Tensor] | None = None
    ) -> None:
        self.problem, self.choice, self.seed = problem, choice, seed
        self.bound = self._bind(choice.explainer, problem)
        if reason := self.bound.unsupported():
            raise BonesError(f"{choice.name} cannot be used: {reason.rstrip('.')}.")
        if state:
            choice.explainer.restore_state(self.bound.task, state)
        else:
            work = announce_training(choice.explainer, self.bound.task)
            timed_fit(choice.explainer, self.bound.task, seed, lambda step, curves: None, None, work)
        self._rows_each, self._rng = 0, stream(seed, "explain")
        self._first_state = self._rng.bit_generator.state
        game = self.bound.task.game
        self.base_values: NDArray[np.float64] | None = None
        """The empty coalition's values [C], if the estimate is a closed form of the package's own."""
        if is_exact_method(choice.explainer) and is_shortcut(game) and game.has_closed_form:
            assert isinstance(game, MarginalGame)
            game.counts_closed_form = False
            self.base_values = game.component_mean(game.empties, 0).numpy(force=True)

    def warm_up(self) -> None:
        """Explains one row, which compiles the kernels and shows how many rows fit into a batch."""
        x, target, rng = self.problem.x[:1], self.problem.target[:1], stream(self.seed, "warm-up")
        self._rows_each = explain_in_batches(self.bound.explainer, self.bound.task, x, target, rng, 1)[1]

    def estimate(self, x: Tensor, target: Tensor, built: BuiltGame | None, shows_progress: bool) -> Estimate:
        """Returns the estimate for `x` [n, ...] and its classes [n], on the game `built` or the problem's."""
        bound = self.bound if built is None else self._on_other_game(built)
        is_small = x.is_cpu and x.shape[0] <= _FEW_ROWS
        if built is None and self.base_values is not None and is_small and not shows_progress:
            # A closed form has no budget, draws nothing and checks its own values, so it needs no batches.
            found = cast(Estimate, bound.explainer.explain(bound.task, x, target, self._rng))
            return bound.valid_part(without_error(found))
        if (costly := self._too_costly(bound, x)) is None:
            return self._run(bound, x, target, shows_progress)
        sampler = self._sampler if built is None else self._sampler_on(built)
        sampled = self._run(sampler, x[costly], target[costly], shows_progress)
        parts = [replace(sampled, fell_back=costly[costly])]
        if not costly.all():
            parts.append(self._run(bound, x[~costly], target[~costly], shows_progress))
        return self.joined(parts, [costly.nonzero()[:, 0], (~costly).nonzero()[:, 0]][: len(parts)])

    def joined(self, estimates: Sequence[Estimate], indices: Sequence[Tensor]) -> Estimate:
        """Joins the estimates of the rows at `indices`, in the order of the request.

        A flag that a part lacks is false there. Any other field is kept only if every part has it.
        """
        if len(estimates) == 1:
            return estimates[0]
        joined = {}
        for name in (each.name for each in fields(Estimate)):
            parts = [getattr(each, name) for each in estimates]
            if name in _FLAGS and any(part is not None for part in parts):
                unset = (torch.zeros(len(each), dtype=torch.bool) for each in indices)
                parts = [flags if part is None else part for part, flags in zip(parts, unset, strict=True)]
            if all(part is not None for part in parts):
                joined[name] = in_order(parts, indices)
        return Estimate(**joined)

    def _run(self, bound: BoundExplainer, x: Tensor, target: Tensor, shows_progress: bool) -> Estimate:
        explainer, task = bound.explainer, bound.task
        if shows_progress:
            estimate, _ = timed_explain(explainer, task, x, target, self.seed, warms_up=len(x) > 1)
        else:
            rows_each = self._rows_each if bound is self.bound else max(self._rows_each, task.row_budget)
            rng, size = self._unused_rng(), explainer.instances_at_once(task, rows_each)
            estimate, _ = explain_in_batches(explainer, task, x, target, rng, size)
        return bound.valid_part(without_error(estimate) if is_exact_method(explainer) else estimate)

    def _unused_rng(self) -> np.random.Generator:
        """Every request gets the same draws. Seeding is slow, and many explainers draw nothing."""
        bits: Any = self._rng.bit_generator
        if bits.seed_seq.n_children_spawned or bits.state != self._first_state:
            self._rng = stream(self.seed, "explain")
        return self._rng

    def _too_costly(self, bound: BoundExplainer, x: Tensor) -> Tensor | None:
        """Returns which rows [n] an exact method cannot afford to enumerate, or None if it affords all."""
        game, limit = bound.task.game, self.choice.exact_limit
        if not is_exact_method(bound.explainer) or game.has_closed_form:
            return None
        if type(game) is not type(self.problem.game):  # The general path is far slower than a shortcut.
            limit = min(limit, default_cap(game.players))
        if enumerated_rows(game.components, game.players) <= limit:
            return None
        costly = torch.tensor([game.exact_rows(row[None]) > limit for row in x])
        return costly if costly.any() else None

    def _on_other_game(self, built: BuiltGame) -> BoundExplainer:
        """A network is kept. Any other explainer is fitted again, since it may have kept the first game."""
        explainer = self.choice.explainer
        if explainer.family == "neural":
            return self._bind(explainer, built)
        bound = self._bind(deepcopy(explainer), built)
        if reason := bound.unsupported():
            if is_exact_method(explainer):
                return self._bind(Exact(), built)
            raise BonesError(f"{self.choice.name} cannot explain some of these rows: {reason}.")
        bound.explainer.fit(bound.task, stream(self.seed, "fit"))
        return bound

    @cached_property
    def _sampler(self) -> BoundExplainer:
        return self._sampler_on(self.problem)

    def _sampler_on(self, built: BuiltGame) -> BoundExplainer:
        if self.choice.reason:
            return self._bind(sampler_for(self.choice.settings), built)
        cap = f"{default_cap(built.game.players)}rows"
        return BoundExplainer.of(sampler_for({}), self.problem.plan, built, cap, self.seed)

    def _bind(self, explainer: Explainer, built: BuiltGame) -> BoundExplainer:
        return BoundExplainer.of(explainer, self.problem.plan, built, self.choice.budget, self.seed)


def in_order(parts: Sequence[Tensor], indices: Sequence[Tensor]) -> Tensor:
    """Concatenates parts [k, ...] in the order of the request. `indices` holds each part's positions [k]."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))[torch.cat(list(indices)).argsort()]
