"""What every recipe for an image model says about its input, as its `input_spec`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from bones.modalities.image.files import ImagePreprocessing
from bones.support.schema import Settings

_ONE_PER_COLOUR = Field(min_length=3, max_length=3, description="three numbers such as [0.5,0.5,0.5]")


@dataclass(frozen=True)
class ImageInputSpec(Settings, section="blackbox"):
    """The input that an image model expects. `patch` is its patch size, if patch tokens can be dropped."""

    preprocessing: ImagePreprocessing
    mean: Annotated[Sequence[float], _ONE_PER_COLOUR]
    std: Annotated[Sequence[PositiveFloat], _ONE_PER_COLOUR]
    patch: int | None

    def blank(self) -> Tensor:
        """Returns the image [1, 3, H, W] that normalises to zero."""
        size = self.preprocessing.size
        return torch.tensor(self.mean, dtype=torch.float32)[:, None, None].repeat(1, 1, size, size)
