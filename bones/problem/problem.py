"""A problem: data, black box, game, instances, target classes and reference values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from bones.blackboxes.base import BlackBox, Recipe
from bones.cache import digest
from bones.explainers.base import Task
from bones.games.game import Game, of_class
from bones.games.meter import Meter
from bones.games.model import Model
from bones.networks.scores import Scores, predicted_classes
from bones.problem.fidelity import masked_divergence
from bones.problem.games import build_removal
from bones.problem.plan import Plan
from bones.problem.reference import cached_reference, reference_key
from bones.runtime import images_at_once

_VERSION = 1


@dataclass(frozen=True)
class Problem:
    """Runs are comparable exactly when `id` is equal.

    `x` [n, ...] and `target` [n] are on the game's device. `empty`, `full` [n] and `reference` [n, d] are
    on the CPU, for the target class. `reference_l1` is the reference's own error. `curve_game` removes
    players as `game` does, and gives probabilities where `game` gives logits.
    """

    id: str
    plan: Plan
    blackbox: BlackBox
    game: Game
    x: Tensor
    target: Tensor
    empty: Tensor
    full: Tensor
    reference: Tensor | None
    reference_l1: float | None
    curve_game: Game

    @property
    def seed(self) -> int:
        return self.plan.seed

    def facts(self) -> dict[str, float]:
        """How good the problem's own parts are."""
        network, output = self.blackbox.network, self.plan.game.output
        facts = {"blackbox_r2" if output == "value" else "blackbox_accuracy": self.blackbox.accuracy}
        if isinstance(network, Scores) and network.clipped:
            facts["logits_clipped"] = 1
        if self.reference_l1 is not None:
            facts["reference_l1"] = self.reference_l1
        if self.plan.game.removal == "surrogate":
            own = of_class(_in_batches(self.plan, Model(network, output), self.x), self.target)
            facts["surrogate_gap"] = (self.full - own.cpu()).abs().mean().item()
            if output != "value":
                whole = _in_batches(self.plan, Model(network), self.x)
                facts["surrogate_kl"] = masked_divergence(self.curve_game, self.x, whole, self.seed)
        return facts

    def task(self, budget: int) -> Task:
        return _task(self.plan, self.blackbox, self.game, self.x.device, budget)


def build_problem(plan: Plan, recipe: Recipe, device: torch.device) -> Problem:
    blackbox = recipe.build(plan.dataset, plan.seed, device)
    game_of, trained = build_removal(plan, blackbox, device)
    game = game_of(Model(blackbox.network, plan.game.output))
    curve_game = game_of(Model(blackbox.network)) if plan.game.output == "logit" else game
    x = plan.instances.x.to(device)
    if plan.game.target == "predicted":
        target = _in_batches(plan, partial(predicted_classes, blackbox.network), x)
    else:
        target = plan.instances.labels.to(device)
    empty, full = (of_class(end, target).cpu() for end in game.ends(x))

    # Contents, not settings: an option that changes nothing (the background's size under baseline removal)
    # leaves the problem as it is.
    game_key = [_VERSION, blackbox.digest, plan.game.removal, plan.game.output, plan.background, *trained]
    game_key += [plan.regions.edges] if plan.regions else []
    key = [game_key, x, target, reference_key(plan)]
    reference, reference_l1 = None, None
    if plan.reference_mode != "none":
        reference, reference_l1 = cached_reference(
            plan, _task(plan, blackbox, game, device, 0), x, target, key
        )
    identity = digest([plan.dataset.digest, key])
    return Problem(
        identity, plan, blackbox, game, x, target, empty, full, reference, reference_l1, curve_game
    )


@torch.no_grad()
def _in_batches(plan: Plan, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    size = images_at_once(x.device) if plan.regions else len(x)
    return torch.cat([function(batch) for batch in x.split(size)])


def _task(plan: Plan, blackbox: BlackBox, game: Game, device: torch.device, budget: int) -> Task:
    """With a meter of its own, and copies of the rows so that no explainer can change the problem."""
    background, train = plan.background.to(device, copy=True), plan.dataset.train.x.to(device, copy=True)
    model = Model(blackbox.network, plan.game.output)
    return Task(game, model, background, train, budget, regions=plan.regions).metered(Meter())
