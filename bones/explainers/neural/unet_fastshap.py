from dataclasses import dataclass

from torch import Tensor, nn

from bones.errors import require_whole
from bones.explainers.base import Task
from bones.explainers.neural.image_base import ImageFastSHAP
from bones.games.regions import Regions
from bones.networks.unet import UNet


@dataclass
class UNetFastSHAP(ImageFastSHAP):
    """Jethani et al. (2022) on images: a U-Net of `depth` halvings, which sees them at half size."""

    steps: int = 300
    batch_size: int = 16
    learning_rate: float = 0.002
    pairs: int = 4
    labelled_images: int | None = 640
    width: int = 16
    depth: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("explainer.width", self.width)
        require_whole("explainer.depth", self.depth)

    def new_network(self, task: Task, regions: Regions) -> nn.Module:
        return UNet(regions.bands(), task.game.classes, self.width, self.depth)

    def inputs(self, task: Task, x: Tensor) -> Tensor:
        return nn.functional.avg_pool2d(x, 2)
