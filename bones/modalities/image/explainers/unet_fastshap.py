"""`explainer=fastshap` on images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from bones.explainers.base import Task, Workload
from bones.modalities.image.blackboxes.timm_models import create_model
from bones.modalities.image.explainers.base import ImageFastSHAP
from bones.modalities.image.networks.unet import UNet, UNetDecoder, encoder_maps
from bones.modalities.image.players import Regions
from bones.models.weights import hub_file, load_weights, local_file, read_weights
from bones.support.errors import BonesError
from bones.support.runtime import images_at_once
from bones.support.schema import Count, Positive

_REPOSITORY, _IMAGENET_CLASSES = "timm/resnet18.a1_in1k", 1000


@dataclass
class UNetFastSHAP(ImageFastSHAP):
    """FastSHAP (Jethani et al., 2022) on images: a U-Net with a frozen, pretrained `encoder`.

    The encoder's weights are at `encoder_path`, or else on the model hub. Without an `encoder`, a U-Net with
    `depth` downsampling stages is trained from scratch on images at half resolution.
    """

    steps: Count = 300
    batch_size: Count = 16
    learning_rate: Positive = 0.002
    pairs: Count = 8
    labelled_images: Count | None = 640
    width: Count = 16
    depth: Count = 3
    encoder: Literal["resnet18"] | None = "resnet18"
    encoder_path: str | None = None

    method_version = 2

    def validate(self, workload: Workload) -> None:
        """Downloads the weights first, so that a slow or failed download does not interrupt the run."""
        super().validate(workload)
        if self.encoder:
            self._weights_file()
        elif self.encoder_path is not None:
            raise BonesError("explainer.encoder_path cannot be used with explainer.encoder=null.")

    def new_network(self, task: Task, regions: Regions) -> nn.Module:
        if not self.encoder:
            return UNet(regions.bands(), task.game.classes, self.width, self.depth)
        resnet, file = create_model(self.encoder, None, _IMAGENET_CLASSES, None), self._weights_file()
        load_weights(resnet, read_weights(file), file, without_head=False)
        self._resnet = resnet.eval().requires_grad_(False).to(task.device)
        return UNetDecoder(regions.bands(), task.game.classes, self.width, self.depth)

    def inputs(self, task: Task, x: Tensor) -> Tensor:
        if not self.encoder:
            return nn.functional.avg_pool2d(x, 2)
        return torch.cat([encoder_maps(self._resnet, part) for part in x.split(images_at_once(x.device))])

    def _weights_file(self) -> Path:
        if self.encoder_path is not None:
            return local_file(self.encoder_path, "explainer.encoder_path")
        return hub_file(
            _REPOSITORY, "explainer.encoder_path", "train from scratch with explainer.encoder=null"
        )
