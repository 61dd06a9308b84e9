"""Builds the game that `game.removal` names."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from bones.blackboxes.base import BlackBox
from bones.cache import cached, digest
from bones.console import progress, say
from bones.games.game import Game
from bones.games.images import ImageGame
from bones.games.model import Model
from bones.games.perceptron import marginal_game
from bones.games.surrogate import SurrogateGame
from bones.networks.covered_pixels import CoveredPixels
from bones.networks.dropped_tokens import DroppedTokens, droppable_patch
from bones.networks.image_classifier import ImageClassifier
from bones.networks.scores import gives_log_odds
from bones.networks.surrogate import TableSurrogate
from bones.problem.plan import Plan
from bones.runtime import seeded_torch, stream, threads

_SURROGATE_VERSION = 1


def build_removal(
    plan: Plan, blackbox: BlackBox, device: torch.device
) -> tuple[Callable[[Model], Game], list[str]]:
    """What makes the game for any output of the black box, and the digests of what was trained for it."""
    background, players, classes = plan.background.to(device), len(plan.players), len(plan.dataset.classes)
    if plan.regions is None and plan.game.removal != "surrogate":
        return partial(marginal_game, background=background), []
    masked, trained = _masked_network(plan, blackbox.network).to(device), []
    if plan.game.removal == "surrogate":
        model = Model(blackbox.network, plan.game.output)
        key = [_SURROGATE_VERSION, blackbox.digest, plan.dataset.digest, model.output]
        key += [plan.game.surrogate_steps, plan.seed, *([plan.regions.edges] if plan.regions else [])]
        weights = cached("surrogate", key, lambda: _train_surrogate(plan, model, masked, device))
        masked.load_state_dict(weights)
        masked.requires_grad_(False)
        trained = [digest(weights)]
    masked.eval()
    if plan.regions is None:
        log_odds = gives_log_odds(blackbox.network) and plan.game.output == "logit"
        return lambda model: SurrogateGame(model, masked, players, classes, log_odds), trained
    return lambda model: ImageGame(model, masked, players, classes, background), trained


def _masked_network(plan: Plan, network: nn.Module) -> nn.Module:
    """From (x, keep) to logits. A surrogate is as yet untrained."""
    if plan.regions is None:
        with seeded_torch(stream(plan.seed, "surrogate")):
            return TableSurrogate(plan.background, torch.zeros(1, len(plan.dataset.classes)))
    assert isinstance(network, ImageClassifier)
    classifier = copy.deepcopy(network) if plan.game.removal == "surrogate" else network
    if plan.game.removal != "baseline" and (patch := droppable_patch(classifier.backbone)):
        return DroppedTokens(classifier, plan.regions.owners(patch))
    return CoveredPixels(classifier, plan.regions.owners(), plan.background)


def _train_surrogate(plan: Plan, model: Model, masked: nn.Module, device: torch.device) -> dict[str, Tensor]:
    say(f"  Training the surrogate: {plan.game.surrogate_steps:,} steps")
    from bones.games.surrogate_training import fine_tune_surrogate, train_surrogate

    rows, steps = plan.dataset.train.x.to(device), plan.game.surrogate_steps
    rng = stream(plan.seed, "surrogate")
    with progress("Surrogate") as update:

        def report(step: int, steps: int, curves: dict[str, float]) -> None:
            update(step / steps)

        if isinstance(rows, Tensor):
            with threads(1):
                return train_surrogate(model, rows, steps, rng, report).state_dict()
        fine_tune_surrogate(model, masked, rows, len(plan.players), steps, rng, report)
        return masked.state_dict()
