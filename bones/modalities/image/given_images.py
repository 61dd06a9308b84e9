"""Reads the images, the regions and the background of a library call."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from bones.explainers.neural.sampler.explainer import MOST_PLAYERS
from bones.modalities.image.files import read_image
from bones.modalities.image.given_model import ImageModel
from bones.modalities.image.players import Segments
from bones.support.console import say
from bones.support.errors import BonesError, first_few, reworded

Given = Image.Image | Tensor
"""An RGB picture, or a tensor [C, H, W] that is already prepared."""

_Picture = Image.Image | str | PurePath
_USUAL_GRID, _MOST_CHANNELS, _MOST_PIXELS = 3, 4, 2**22
_WHOLE_NUMBERS = "segments must be whole numbers [height, width], one for each pixel"


def listed(name: str, given: Any) -> list[Any]:
    """Returns each picture, path or array [C, H, W] in the argument `name`, without reading any file."""
    is_one = isinstance(given, _Picture) or getattr(given, "ndim", None) == 3
    is_many = isinstance(given, list | tuple) or getattr(given, "ndim", None) in (1, 4)
    if not is_one and not (is_many and len(given)):
        found = f"the shape {list(given.shape)}" if hasattr(given, "shape") else f"{given!r:.50}"
        raise BonesError(f"{name} must hold Pillow images, paths or a tensor [n, 3, H, W], not {found}.")
    return [given] if is_one else list(given)


def read(name: str, given: Any) -> Given:
    """Reads one of `listed`'s items."""
    if isinstance(given, _Picture):
        return read_image(given if isinstance(given, Image.Image) else Path(given).expanduser())
    with reworded(f"{name} holds a {type(given).__name__}, which is no image"):
        pixels = given.detach().cpu() if isinstance(given, Tensor) else torch.tensor(np.array(given))
    is_channels_last = pixels.ndim == 3 and pixels.shape[2] <= _MOST_CHANNELS < pixels.shape[0]
    if pixels.ndim != 3 or is_channels_last or not pixels.is_floating_point():
        raise BonesError(
            f"A tensor is taken as already prepared, so each image in {name} must be floats [channels, "
            f"height, width], not {pixels.dtype} of shape {list(pixels.shape)}. For raw pixels, give "
            "PIL.Image.fromarray(pixels)."
        )
    if not pixels.isfinite().all():
        raise BonesError(f"{name} holds NaN or infinity.")
    return pixels.float()


def require_pictures(images: Sequence[Given], background: Any) -> None:
    """The user's preprocessing would silently pass over tensors, unless it is there for the background."""
    if background is not None and isinstance(listed("background", background)[0], _Picture):
        return
    if any(isinstance(each, Tensor) for each in images):
        raise BonesError(
            "preprocess applies to pictures, and a tensor is taken as already prepared. Give pictures, or "
            "prepare the tensor yourself and leave preprocess out."
        )


def require_upright(given: Sequence[Any]) -> None:
    """A map of segments may be of a picture's stored pixels or of its upright ones, if those differ."""
    for each in given:
        is_path = isinstance(each, str | PurePath)
        with Image.open(Path(each).expanduser()) if is_path else nullcontext(each) as image:
            if isinstance(image, Image.Image) and image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
                raise BonesError(
                    "The picture's EXIF tag turns it, so its segments could lie either way. Give "
                    "PIL.ImageOps.exif_transpose(picture), and a map of that."
                )


def prepared(image: Given, model: ImageModel) -> Tensor:
    """Returns the image [C, H, W] as the model takes it."""
    pixels = image if isinstance(image, Tensor) else model.prepared(image)
    if pixels[0].numel() > _MOST_PIXELS:
        size = f"{pixels.shape[2]:,} x {pixels.shape[1]:,}"
        raise BonesError(
            f"The model would get {size} pixels, and the limit is {_MOST_PIXELS:,}. Scale it down."
        )
    if not isinstance(image, Tensor) and not torch.equal(pixels, model.prepared(image)):
        raise BonesError("The preprocessing is random. Give the one for evaluation, without augmentation.")
    return pixels


def background_of(given: Any, image: Given, pixels: Tensor, model: ImageModel) -> Tensor:
    """Returns what fills a removed region, [1, C, H, W]: by default zeros, which is the mean colour."""
    if given is None:
        return torch.zeros_like(pixels)[None]
    if len(backgrounds := listed("background", given)) > 1:
        raise BonesError(f"background must be one image, not {len(backgrounds)}. Give one, or their mean.")
    found = prepared(background := read("background", backgrounds[0]), model)
    if found.shape != pixels.shape and isinstance(background, Image.Image):
        size = image.size if isinstance(image, Image.Image) else (pixels.shape[2], pixels.shape[1])
        found = prepared(ImageOps.fit(background, size), model)
    if found.shape != pixels.shape:
        raise BonesError(f"background has the shape {list(found.shape)}, and the image {list(pixels.shape)}.")
    return found[None]


def maps_of(segments: Any, count: int) -> Sequence[Any]:
    """Returns the map of segments of each of `count` images."""
    is_list = isinstance(segments, list | tuple) or getattr(segments, "ndim", None) in (1, 3)
    if not is_list or not len(maps := list(segments)) or _as_array(maps[0]).ndim < 2:
        return [segments] * count
    if len(maps) != count:
        raise BonesError(f"segments holds {len(maps)} maps for {count} image(s). Give one, or one for each.")
    return maps


def _as_array(segments: Any) -> NDArray[Any]:
    with reworded(_WHOLE_NUMBERS):
        return np.asarray(segments.cpu() if isinstance(segments, Tensor) else segments)


def players_of(grid: int | None, segments: Any, image: Given, pixels: Tensor, model: ImageModel) -> Segments:
    """Returns the regions of the prepared image `pixels` [C, H, W]."""
    _, height, width = pixels.shape
    if segments is None:
        if (side := grid or _USUAL_GRID) > min(height, width):
            raise BonesError(f"grid={side} is finer than the {width} x {height} pixels.")
        _require_few(side**2)
        return Segments.grid(height, width, side)
    if (numbers := _as_array(segments)).ndim != 2 or numbers.dtype.kind not in "biu":
        found = f"{numbers.dtype} of shape {list(numbers.shape)}"
        raise BonesError(f"{_WHOLE_NUMBERS}, not {found if numbers.ndim else type(segments).__name__}.")
    _require_few(len(labels := np.unique(numbers)))
    names, numbers = [f"segment {int(each)}" for each in labels], np.searchsorted(labels, numbers)
    if isinstance(image, Image.Image) and numbers.shape == image.size[::-1]:
        numbers = _through_preprocessing(numbers, model)
    if numbers.shape != (height, width):
        own = f"the picture's {[image.height, image.width]} or " if isinstance(image, Image.Image) else ""
        raise BonesError(
            f"segments has the shape {list(numbers.shape)}, not {own}the input's {[height, width]}."
        )
    seen, owners = np.unique(numbers, return_inverse=True)
    if lost := [str(int(label)) for at, label in enumerate(labels) if at not in seen]:
        say(f"  The model does not see the segment(s) {first_few(lost, 12)} once the picture is prepared")
    return Segments(
        tuple([*names, "padding"][each] for each in seen), torch.from_numpy(owners).view(height, width)
    )


def _require_few(regions: int) -> None:
    if regions > MOST_PLAYERS:
        raise BonesError(f"{regions:,} regions exceed the limit of {MOST_PLAYERS:,}.")


def _through_preprocessing(numbers: NDArray[np.intp], model: ImageModel) -> NDArray[np.intp]:
    """Resizes and crops a map as the picture is, by preparing each segment as white on black.

    The pixels that no segment changes get the next number.
    """
    black, count = model.prepared(Image.new("RGB", numbers.shape[::-1])), numbers.max() + 1
    largest, owners = torch.zeros_like(black[0]), torch.full(black.shape[1:], count)
    for index in range(count):
        change = (model.prepared(Image.fromarray(numbers == index).convert("RGB")) - black).abs().sum(0)
        owners[change > largest], largest = index, change.maximum(largest)
    return owners.numpy()


def as_seen(image: Given, pixels: Tensor, model: ImageModel) -> NDArray[np.uint8]:
    """Returns the prepared `pixels` [C, H, W] as a picture [H, W, 3], without their normalisation."""
    low, high = pixels.min(), pixels.max()
    with suppress(BonesError):  # A tensor may come without a way to prepare pictures.
        size = image.size if isinstance(image, Image.Image) else (pixels.shape[2], pixels.shape[1])
        black, white = (model.prepared(Image.new("RGB", size, each)) for each in ("black", "white"))
        is_alike = black.shape == pixels.shape and ((black - 1e-3 <= pixels) & (pixels <= white + 1e-3)).all()
        low, high = (black, white) if is_alike else (low, high)
    shades = ((pixels - low) / (high - low)).nan_to_num().clamp(0, 1)
    colours = shades if len(shades) == 3 else shades.mean(0).expand(3, -1, -1)
    return (255 * colours).round().byte().permute(1, 2, 0).numpy()
