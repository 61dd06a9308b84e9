"""Removal by a network that was trained to predict the black box from the kept players."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from bones.games.coalitions import uniform_size_coalitions
from bones.games.game import Game, of_class
from bones.models.blackbox import BlackBox
from bones.models.model import Model
from bones.models.output import PROBABILITY, Output
from bones.problem.removal import Removal, RemovalContext
from bones.support.cache import cached
from bones.support.console import Report, progress, say
from bones.support.errors import BonesError
from bones.support.runtime import stream
from bones.support.tensor_files import digest

_VERSION = 1
_MASKS = 8


class SurrogateRemoval(Removal):
    """Conditional removal. A modality provides the network, from (x, keep) to logits, and its training."""

    @abstractmethod
    def untrained(self, context: RemovalContext, blackbox: BlackBox) -> nn.Module:
        """Returns a network that the trained weights can be loaded into."""

    @abstractmethod
    def train(
        self, context: RemovalContext, model: Model, rng: np.random.Generator, report: Report
    ) -> nn.Module:
        """Returns the trained network, which may be `self.network` itself."""

    def validate(self, context: RemovalContext) -> None:
        if context.output.origin.uses_margin or not context.output.is_built_in:
            raise BonesError(
                f"game.output={context.output} needs marginal or baseline removal. A surrogate learns only "
                "a probability, a logit or a value."
            )

    def prepare(self, context: RemovalContext, blackbox: BlackBox) -> list[object]:
        steps, seed, output = context.settings.surrogate_steps, context.seed, context.output
        self.network = self.untrained(context, blackbox).to(context.device)

        def build() -> dict[str, Tensor]:
            say(f"  Training the surrogate: {steps:,} steps")
            with progress("Surrogate") as update:
                model, rng = blackbox.model(output), stream(seed, "surrogate")
                return self.train(context, model, rng, lambda step, *_: update(step / steps)).state_dict()

        contents = blackbox.digest, context.dataset.digest
        key = [_VERSION, *contents, output.name, steps, seed, *context.players.key]
        self.network.load_state_dict(weights := cached("surrogate", key, build))
        self.network.eval().requires_grad_(False)
        return [digest(weights)]

    @torch.no_grad()
    def facts(
        self, context: RemovalContext, blackbox: BlackBox, game: Game, target: Tensor
    ) -> dict[str, float]:
        x = context.x.to(context.device)

        def outputs(output: Output) -> Tensor:
            return torch.cat([blackbox.model(output)(batch) for batch in x.split(game.batch_size(1))])

        gaps = of_class(game.ends(x)[1] - outputs(context.output), target)
        facts = {"surrogate_gap": gaps.abs().mean().item()}
        if not context.dataset.regression:
            probabilities = self.game(context, blackbox.model(PROBABILITY))
            facts["surrogate_kl"] = masked_divergence(probabilities, x, outputs(PROBABILITY), context.seed)
        return facts


def masked_divergence(game: Game, x: Tensor, probabilities: Tensor, seed: int) -> float:
    """Returns the mean KL divergence of `game` under random masks from the unmasked `probabilities` [n, C].

    A surrogate minimises this. Masks lose information, so even a perfect one stays above zero.
    """
    keep = uniform_size_coalitions(stream(seed, "fidelity"), len(x), _MASKS, game.players).to(x.device)
    wanted, found = probabilities.double()[:, None], game(x, keep).clamp(min=1e-30)
    return (torch.xlogy(wanted, wanted) - wanted * found.log()).sum(2).mean().item()
