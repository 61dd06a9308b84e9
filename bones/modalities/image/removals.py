"""What becomes of an image's removed regions."""

import copy
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from bones.games.game import Game
from bones.games.model import Model
from bones.games.players import Players
from bones.modalities.image.game import ImageGame
from bones.modalities.image.networks.covered_pixels import CoveredPixels
from bones.modalities.image.networks.dropped_tokens import DroppedTokens, droppable_patch
from bones.models.blackbox import BlackBox
from bones.problem.removal import Removal
from bones.problem.surrogate import SurrogateRemoval
from bones.support.console import Report


class ImageRemoval(Removal):
    """Hides regions from the classifier. It paints them over, unless it `drops_tokens` and there are any."""

    drops_tokens: ClassVar[bool] = True

    def background(self) -> Tensor:
        return self.plan.recipe.input_spec.blank()

    def masked(self, classifier: Any) -> nn.Module:
        """The classifier as a network from (x, keep) to logits."""
        if self.drops_tokens and (patch := droppable_patch(classifier.backbone)):
            return DroppedTokens(classifier, self.plan.players.owners(patch))
        return CoveredPixels(classifier, self.plan.players.owners(), self.plan.background)

    def prepare(self, blackbox: BlackBox) -> list[str]:
        self.network = self.masked(blackbox.network).to(self.plan.spec.device).eval()
        return []

    def game(self, model: Model, players: Players) -> Game:
        blank = self.plan.background.to(self.plan.spec.device)
        return ImageGame(Model(self.network, model.output), players, len(self.plan.dataset.classes), blank)


class Drop(ImageRemoval):
    """A region's tokens are left out, which equals masking all attention to them."""

    name = "drop"

    def unmet_need(self) -> str | None:
        has_tokens = self.plan.recipe.input_spec.patch
        return None if has_tokens else "a ViT with a class token. Use game.removal=baseline."


class Baseline(ImageRemoval):
    """A region is painted in the colour that normalises to zero."""

    name = "baseline"
    drops_tokens = False


class Surrogate(SurrogateRemoval, ImageRemoval):
    """Regions are hidden from a copy of the classifier that was fine-tuned under random masks."""

    def untrained(self, blackbox: BlackBox) -> nn.Module:
        return self.masked(copy.deepcopy(blackbox.network))

    def train(self, model: Model, steps: int, rng: np.random.Generator, report: Report) -> nn.Module:
        from bones.games.surrogate_training import fine_tune_surrogate

        images = self.plan.train.to(self.plan.spec.device)
        fine_tune_surrogate(model, self.network, images, len(self.plan.players), steps, rng, report)
        return self.network
