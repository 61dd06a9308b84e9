import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bones.errors import BonesError, require_flag, require_whole
from bones.explainers.base import Task
from bones.explainers.neural.image_base import ImageFastSHAP
from bones.games.regions import Regions
from bones.networks.dropped_tokens import droppable_patch
from bones.networks.image_classifier import ImageClassifier
from bones.networks.token_explainer import TokenExplainer, region_cues
from bones.runtime import images_at_once


@dataclass
class ViTShapley(ImageFastSHAP):
    """Covert, Kim and Lee (2023): the black box's own ViT, one more block and a per-token MLP.

    The ViT is frozen, or with `tune_backbone` a copy of it trains too.
    """

    steps: int = 300
    batch_size: int = 32
    learning_rate: float = 0.001
    pairs: int = 8
    labelled_images: int | None = 1152
    width: int = 64
    tune_backbone: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("explainer.width", self.width)
        if self.width % 4:
            raise BonesError(f"explainer.width must be a multiple of the block's 4 heads, not {self.width}.")
        require_flag("explainer.tune_backbone", self.tune_backbone)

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
        """The pass through the ViT is as much work as a model row, and counts as one."""
        task.blackbox.meter.charge(len(x))
        if self.tune_backbone:
            return x
        assert task.regions
        bands = task.regions.bands().to(x.device)
        return torch.cat(
            [region_cues(_classifier(task), part, bands) for part in x.split(images_at_once(x.device))]
        )


def _classifier(task: Task) -> ImageClassifier:
    assert isinstance(task.blackbox.network, ImageClassifier)
    return task.blackbox.network
