"""`explainer=vit_shapley`."""

import copy
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from bones.explainers.base import Task
from bones.modalities.image.explainers.base import ImageFastSHAP
from bones.modalities.image.networks.dropped_tokens import droppable_patch
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.modalities.image.networks.token_explainer import TokenExplainer, region_features
from bones.modalities.image.players import Regions
from bones.support.runtime import images_at_once
from bones.support.schema import Count, Flag, Positive


@dataclass
class ViTShapley(ImageFastSHAP):
    """ViT Shapley (Covert, Kim and Lee, 2023): the black box's ViT, one more block and a per-token MLP.

    The ViT is frozen. With `tune_backbone`, a copy of it is fine-tuned instead.
    """

    steps: Count = 300
    batch_size: Count = 32
    learning_rate: Positive = 0.001
    pairs: Count = 8
    labelled_images: Count | None = 1152
    width: Annotated[int, Field(ge=4, multiple_of=4, description="a multiple of the block's 4 heads")] = 64
    tune_backbone: Flag = False

    def unsupported(self, task: Task) -> str | None:
        network = task.blackbox.network
        if isinstance(network, ImageClassifier) and droppable_patch(network.backbone):
            return None
        return "vit_shapley is built on the black box's own ViT, and this black box is not one"

    def new_network(self, task: Task, regions: Regions) -> nn.Module:
        classifier = _classifier(task)
        tuned = copy.deepcopy(classifier).requires_grad_() if self.tune_backbone else None
        return TokenExplainer(classifier, tuned, regions.bands(), task.game.classes, self.width)

    def inputs(self, task: Task, x: Tensor) -> Tensor:
        """Computes the regions' features. The forward pass through the ViT is counted as one model row."""
        task.blackbox.meter.charge(len(x))
        if self.tune_backbone:
            return x
        assert isinstance(task.regions, Regions)
        bands = task.regions.bands().to(x.device)
        parts = x.split(images_at_once(x.device))
        return torch.cat([region_features(_classifier(task), part, bands) for part in parts])


def _classifier(task: Task) -> ImageClassifier:
    assert isinstance(task.blackbox.network, ImageClassifier)
    return task.blackbox.network
