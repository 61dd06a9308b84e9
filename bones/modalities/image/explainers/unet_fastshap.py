from dataclasses import dataclass

from torch import Tensor, nn

from bones.explainers.base import Task
from bones.modalities.image.explainers.base import ImageFastSHAP
from bones.modalities.image.networks.unet import UNet
from bones.modalities.image.players import Regions
from bones.schema import Count, Positive


@dataclass
class UNetFastSHAP(ImageFastSHAP):
    """Jethani et al. (2022) on images: a U-Net of `depth` halvings, which sees them at half size."""

    steps: Count = 300
    batch_size: Count = 16
    learning_rate: Positive = 0.002
    pairs: Count = 4
    labelled_images: Count | None = 640
    width: Count = 16
    depth: Count = 3

    def new_network(self, task: Task, regions: Regions) -> nn.Module:
        return UNet(regions.bands(), task.game.classes, self.width, self.depth)

    def inputs(self, task: Task, x: Tensor) -> Tensor:
        return nn.functional.avg_pool2d(x, 2)
