"""`explainer=fastshap` on images, and its networks: a U-Net, and a small decoder on a frozen ResNet-18."""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from bones.explainers.base import Task, Workload
from bones.modalities.image.blackboxes.timm_models import create_model
from bones.modalities.image.explainers.base import ImageFastSHAP, attributions, region_sums, zero_initialised
from bones.modalities.image.players import Regions
from bones.models.weights import hub_file, load_weights, local_file, read_weights
from bones.support.errors import BonesError
from bones.support.runtime import images_at_once
from bones.support.schema import Count, Positive

_REPOSITORY, _IMAGENET_CLASSES = "timm/resnet18.a1_in1k", 1000
_SIZE = 224
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# These are the shapes of the encoder's last two stages, and of the saliency cues computed from the last.
_SHAPES = ((256, 14, 14), (512, 7, 7), (8, 7, 7))
# The stages' many channels are damped, since they would overfit a small sample before the cues are learnt.
_STAGE_WEIGHT, _STAGE_DROPOUT = 0.05, 0.2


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


class UNet(nn.Module):
    """A U-Net (Ronneberger et al., 2015) from (images [B, 3, H, H], totals [B, C]) to attributions [B, d, C].

    Its first output map splits the total of every class, so that each image trains the localisation for all
    classes. The other maps add class-specific terms.
    """

    bands: Tensor

    def __init__(self, bands: Tensor, classes: int, width: int, depth: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(depth + 1)]
        steps = list(pairwise(widths))
        self.stem = _unet_block(5, width, stride=2)
        self.downs = nn.ModuleList(_unet_block(fine, coarse, stride=2) for fine, coarse in steps)
        self.ups = nn.ModuleList(_unet_block(fine + coarse, fine) for fine, coarse in reversed(steps))
        self.last = zero_initialised(nn.Conv2d(width, 1 + classes, 1))
        self.register_buffer("bands", bands)

    def forward(self, pixels: Tensor, totals: Tensor) -> Tensor:
        # Convolutions are translation equivariant, but a region's value depends on its position.
        across = torch.linspace(-1, 1, pixels.shape[-1], device=pixels.device).expand_as(pixels[:, :1])
        levels = [self.stem(torch.cat([4 * pixels.float() - 2, across, across.mT], dim=1))]
        for down in self.downs:
            levels.append(down(levels[-1]))
        maps = levels.pop()
        for up, skipped in zip(self.ups, reversed(levels), strict=True):
            maps = up(torch.cat([skipped, functional.interpolate(maps, skipped.shape[2:])], dim=1))
        sums = region_sums(self.last(maps), self.bands)
        return sums[..., :1] * totals.float()[:, None] + sums[..., 1:]


def _unet_block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.GroupNorm(1, outputs), nn.SiLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(1, outputs), nn.SiLU()),
    )


def encoder_maps(resnet: Any, pixels: Tensor) -> Tensor:
    """Maps RGB images [B, 3, H, H] from 0 to 1 to the decoder's three inputs, joined in float16: [B, F]."""
    pixels = functional.interpolate(pixels.float(), _SIZE, mode="bilinear", antialias=True)
    mean, std = (pixels.new_tensor(each)[:, None, None] for each in (_MEAN, _STD))
    fine, coarse = resnet.forward_intermediates((pixels - mean) / std, indices=2, intermediates_only=True)
    return torch.cat([maps.flatten(1) for maps in (fine, coarse, _cues(resnet.fc, coarse))], dim=1).half()


def _cues(head: nn.Module, maps: Tensor) -> Tensor:
    """Maps features [B, 512, h, h] to saliency maps [B, 8, h, h] for the predicted ImageNet class.

    These are class activation maps (Zhou et al., 2016) and variants, which mean the same for every class.
    """
    cells = maps.flatten(2).mT
    logits = head(cells)
    probabilities = logits.mean(1, keepdim=True).softmax(2)
    confidence, predicted = probabilities.expand_as(logits).max(2)
    centred = logits - logits.mean(2, keepdim=True)
    evidence = centred.gather(2, predicted[..., None])[..., 0]
    cues = [
        evidence,
        evidence.relu().sqrt(),
        evidence / evidence.amax(1, keepdim=True).clamp(min=1e-3),
        (centred * probabilities).sum(2),
        (logits.softmax(2) * probabilities).sum(2) / confidence,
        functional.cosine_similarity(cells, cells.mean(1, keepdim=True), dim=2),
        cells.norm(dim=2),
        confidence,
    ]
    return torch.stack(cues, dim=1).unflatten(2, maps.shape[2:])


class UNetDecoder(nn.Module):
    """Maps (`encoder_maps`, totals [B, C]) to attributions [B, d, C].

    `depth` residual blocks process the coarse maps, and one more block merges them with the fine stage.
    `places` is a position embedding, whose name is stored in checkpoints.
    """

    bands: Tensor

    def __init__(self, bands: Tensor, classes: int, width: int, depth: int) -> None:
        super().__init__()
        self.standardise = nn.ModuleList(nn.BatchNorm2d(shape[0], affine=False) for shape in _SHAPES)
        self.embed = nn.ModuleList(nn.Conv2d(shape[0], width, 1) for shape in _SHAPES)
        self.dropout = nn.Dropout2d(_STAGE_DROPOUT)
        self.places = nn.Parameter(torch.zeros(width, *_SHAPES[-1][1:]))
        self.context = nn.Conv2d(width, width, 1)
        self.blocks = nn.ModuleList(_decoder_block(width, width) for _ in range(depth))
        self.up = _decoder_block(2 * width, width)
        self.last = zero_initialised(nn.Conv2d(width, 1 + classes, 1))
        self.register_buffer("bands", bands)

    def forward(self, inputs: Tensor, totals: Tensor) -> Tensor:
        parts = inputs.split([math.prod(shape) for shape in _SHAPES], dim=1)
        each = zip(self.standardise, parts, _SHAPES, strict=True)
        *stages, cues = (standardise(part.float().unflatten(1, shape)) for standardise, part, shape in each)
        weighted = [*(_STAGE_WEIGHT * self.dropout(stage) for stage in stages), cues]
        fine, coarse, cues = (embed(maps) for embed, maps in zip(self.embed, weighted, strict=True))
        maps = functional.silu(coarse + cues + 3 * self.places)
        for block in self.blocks:
            maps = maps + block(maps + self.context(maps.mean((2, 3), keepdim=True)))
        maps = self.up(
            torch.cat([functional.silu(fine), functional.interpolate(maps, fine.shape[2:])], dim=1)
        )
        return attributions(self.bands.shape[1] ** 2 * region_sums(self.last(maps), self.bands), totals)


def _decoder_block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(1, outputs), nn.SiLU())
