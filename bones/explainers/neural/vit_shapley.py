import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bones.errors import require_flag, require_whole
from bones.explainers.base import Task
from bones.explainers.neural.image_base import ImageFastSHAP
from bones.games.regions import Regions
from bones.networks.dropped_tokens import droppable_patch
from bones.networks.image_classifier import ImageClassifier
from bones.networks.image_explainers import TokenExplainer, last_tokens


@dataclass
class ViTShapley(ImageFastSHAP):
    """Covert, Kim and Lee (2023): the black box's own ViT, one more block and a per-token MLP.

    The ViT is frozen, or with `tune_backbone` a copy of it trains too.
    """

    steps: int = 600
    batch_size: int = 16
    learning_rate: float = 0.001
    pairs: int = 8
    labelled_images: int | None = 960
    width: int = 256
    tune_backbone: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("explainer.width", self.width)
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
        classifier = _classifier(task)
        return last_tokens(classifier, x).to(torch.bfloat16 if classifier.bf16 else x.dtype)


def _classifier(task: Task) -> ImageClassifier:
    assert isinstance(task.blackbox.network, ImageClassifier)
    return task.blackbox.network
