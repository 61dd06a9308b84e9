"""The removal rules for images."""

import copy
from typing import Any, ClassVar

import numpy as np
from torch import nn

from bones.games.game import Game
from bones.modalities.image.game import ImageGame
from bones.modalities.image.networks.dropped_tokens import DroppedTokens, droppable_patch
from bones.modalities.image.networks.image_classifier import CoveredPixels
from bones.modalities.image.players import Regions
from bones.models.blackbox import BlackBox
from bones.models.model import Model
from bones.problem.removal import Removal, RemovalContext
from bones.problem.surrogate import SurrogateRemoval
from bones.support.console import Report


class ImageRemoval(Removal):
    """Hides regions from the classifier: by dropping tokens if it can and `drops_tokens`, else by filling."""

    drops_tokens: ClassVar[bool] = True

    def masked(self, context: RemovalContext, classifier: Any) -> nn.Module:
        """Returns the classifier as a network from (x, keep) to logits."""
        regions = context.players
        if self.drops_tokens and (patch := droppable_patch(classifier.backbone)):
            assert isinstance(regions, Regions)
            return DroppedTokens(classifier, regions.owners(patch))
        return CoveredPixels(classifier, regions.owners(), context.background)

    def prepare(self, context: RemovalContext, blackbox: BlackBox) -> list[object]:
        self.network = self.masked(context, blackbox.network).to(context.device).eval()
        return []

    def game(self, context: RemovalContext, model: Model) -> Game:
        blank, classes = context.background.to(context.device), len(context.dataset.classes)
        return ImageGame(Model(self.network, model.output, link=model.link), context.players, classes, blank)


class Drop(ImageRemoval):
    """Drops a region's tokens, which is equivalent to masking all attention to them."""

    name = "drop"


class Baseline(ImageRemoval):
    """Fills a region with the colour that normalises to zero."""

    name = "baseline"
    drops_tokens = False


class Surrogate(SurrogateRemoval, ImageRemoval):
    """Hides regions from a copy of the classifier that was fine-tuned under random masks."""

    name = "surrogate"

    def untrained(self, context: RemovalContext, blackbox: BlackBox) -> nn.Module:
        return self.masked(context, copy.deepcopy(blackbox.network))

    def train(
        self, context: RemovalContext, model: Model, rng: np.random.Generator, report: Report
    ) -> nn.Module:
        from bones.games.surrogate_training import fine_tune_surrogate  # Lightning is slow to import.

        images, steps = context.train.to(context.device), context.settings.surrogate_steps
        fine_tune_surrogate(model, self.network, images, len(context.players), steps, rng, report)
        return self.network
