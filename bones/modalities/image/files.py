"""Loads image files lazily, and preprocesses them as a model expects."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import Field, PositiveFloat
from torch import Tensor

from bones.support.errors import BonesError, describe
from bones.support.files import file_checksum
from bones.support.runtime import CPU
from bones.support.schema import Count, Settings, check_value, whole_number
from bones.support.tensor_files import digest

_ONE_PER_COLOUR = Field(min_length=3, max_length=3, description="three numbers such as [0.5,0.5,0.5]")


@dataclass(frozen=True)
class ImagePreprocessing(Settings, section="blackbox"):
    """Scales the shorter side to `resize`, then crops the central square of `size` pixels.

    If `resize` is None, the whole image is scaled to that square.
    """

    size: Count = 224
    resize: int | None = None
    interpolation: Literal["bicubic", "bilinear", "nearest"] = "bicubic"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_value("blackbox.resize", self.resize, whole_number(self.size) | None)

    def apply(self, image: Image.Image) -> Image.Image:
        method = Image.Resampling[self.interpolation.upper()]
        if self.resize is None:
            return image.resize((self.size, self.size), method)
        width, height = (side * self.resize // min(image.size) for side in image.size)
        left, top = (width - self.size) // 2, (height - self.size) // 2
        return image.resize((width, height), method).crop((left, top, left + self.size, top + self.size))


@dataclass(frozen=True, kw_only=True)
class TimmPreprocessing(ImagePreprocessing):
    """Applies timm's transform, for models whose `crop_mode` squashes the image or pads it with `mean`."""

    crop_mode: str
    crop_pct: float
    mean: tuple[float, ...]

    def apply(self, image: Image.Image) -> Image.Image:
        from timm.data.transforms_factory import transforms_imagenet_eval

        framing = self.size, self.crop_pct, self.crop_mode
        transform = transforms_imagenet_eval(
            *framing, interpolation=self.interpolation, mean=self.mean, normalize=False
        )
        return Image.fromarray(transform(image).permute(1, 2, 0).numpy())


@dataclass(frozen=True)
class ImageFiles:
    """A lazy tensor [n, 3, size, size] of RGB values from 0 to 1. Indexing reads the files."""

    paths: Sequence[Path]
    preprocessing: ImagePreprocessing = ImagePreprocessing()
    device: torch.device = CPU

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int | slice | Tensor) -> Tensor:
        if isinstance(index, int):
            return self[torch.tensor([index])][0]
        paths = self.paths[index] if isinstance(index, slice) else [self.paths[i] for i in index.tolist()]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            arrays = list(pool.map(self._read, paths))
        pixels = torch.from_numpy(np.stack(arrays)).to(self.device)
        return pixels.permute(0, 3, 1, 2).contiguous() / 255

    def to(self, device: torch.device, *, copy: bool = False) -> "ImageFiles":
        """Sets the device that images are loaded to. `copy` exists only to match `Tensor.to`."""
        return replace(self, device=device)

    @cached_property
    def digest(self) -> str:
        """A hash of the files' contents, independent of their paths."""
        return digest([_checksum(path) for path in self.paths])

    def _read(self, path: Path) -> NDArray[np.uint8]:
        return np.asarray(self.preprocessing.apply(read_image(path)))


def read_image(source: Path | Image.Image) -> Image.Image:
    """Reads an image as RGB, rotated by its EXIF tag and with transparency composited on white.

    The format is detected from the contents, not from the file's name.
    """
    try:
        with nullcontext(source) if isinstance(source, Image.Image) else Image.open(source) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith(("I", "F")):
                image = _to_eight_bits(image)
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is in no known format" if isinstance(error, Image.UnidentifiedImageError) else None
        raise BonesError(f"Cannot read the image {source}: {reason or describe(error)}.") from error


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Rescales 16-bit greyscale, which Pillow would clip at 255. Floats and wider integers have no range."""
    levels = np.asarray(image)
    if image.mode == "F" or levels.min() < 0 or levels.max() >= 2**16:
        raise ValueError("its pixels have no fixed range. Save it with 8 or 16 bits a channel")
    return Image.fromarray((levels / 257).round().astype(np.uint8))


def _checksum(path: Path) -> str:
    try:
        status = path.stat()
        return _checksum_of_version(path, status.st_size, status.st_ctime_ns)
    except OSError as error:
        raise BonesError(f"Cannot read the image {path}: {error.strerror}.") from error


@lru_cache(maxsize=2**17)
def _checksum_of_version(path: Path, size: int, changed: int) -> str:
    return file_checksum(path)[:16]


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
