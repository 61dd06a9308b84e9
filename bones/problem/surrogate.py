"""Removal by a network that was trained to predict the black box from the kept players."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from bones.games.coalitions import uniform_size_coalitions
from bones.games.game import Game, of_class
from bones.games.model import Model
from bones.models.blackbox import BlackBox
from bones.problem.problem import Problem
from bones.problem.removal import Removal
from bones.support.cache import cached
from bones.support.console import Report, progress, say
from bones.support.runtime import stream
from bones.support.tensor_files import digest

_VERSION = 1
_MASKS = 8


class SurrogateRemoval(Removal):
    """Conditional removal. A modality gives the network, from (x, keep) to logits, and its training."""

    name = "surrogate"

    @abstractmethod
    def untrained(self, blackbox: BlackBox) -> nn.Module:
        """A network of the shape that the trained weights have."""

    @abstractmethod
    def train(self, model: Model, steps: int, rng: np.random.Generator, report: Report) -> nn.Module:
        """The trained network, which may be `self.network` itself."""

    def prepare(self, blackbox: BlackBox) -> list[str]:
        plan, steps, seed = self.plan, self.plan.spec.game.surrogate_steps, self.plan.spec.seed
        self.network = self.untrained(blackbox).to(plan.spec.device)

        def build() -> dict[str, Tensor]:
            say(f"  Training the surrogate: {steps:,} steps")
            with progress("Surrogate") as update:
                model, rng = blackbox.model(plan.output), stream(seed, "surrogate")
                return self.train(model, steps, rng, lambda step, *_: update(step / steps)).state_dict()

        key = [_VERSION, blackbox.digest, plan.dataset.digest, plan.output, steps, seed, *plan.players.key]
        self.network.load_state_dict(weights := cached("surrogate", key, build))
        self.network.eval().requires_grad_(False)
        return [digest(weights)]

    @torch.no_grad()
    def facts(self, problem: Problem) -> dict[str, float]:
        def outputs(output: str) -> Tensor:
            batches = problem.x.split(problem.game.batch_size(1))
            return torch.cat([problem.blackbox.model(output)(batch) for batch in batches])

        own = of_class(outputs(self.plan.output), problem.target).cpu()
        facts = {"surrogate_gap": (problem.full - own).abs().mean().item()}
        if self.plan.output != "value":
            whole = outputs("probability")
            facts["surrogate_kl"] = masked_divergence(problem.curve_game, problem.x, whole, problem.seed)
        return facts


def masked_divergence(game: Game, x: Tensor, probabilities: Tensor, seed: int) -> float:
    """The mean KL divergence of `game` under random masks from the whole instances' `probabilities` [n, C].

    It is what a surrogate minimises. Masks lose information, so even a perfect one stays above zero.
    """
    keep = uniform_size_coalitions(stream(seed, "fidelity"), len(x), _MASKS, game.players).to(x.device)
    wanted, found = probabilities.double()[:, None], game(x, keep).clamp(min=1e-30)
    return (torch.xlogy(wanted, wanted) - wanted * found.log()).sum(2).mean().item()
