"""Loads a user's images from one folder per class."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from bones.modalities.image.dataset import ImageDataset, LabelledFiles, image_dataset, shuffled
from bones.modalities.image.files import read_image
from bones.support.console import say
from bones.support.errors import BonesError

_SUFFIXES = (
    ".jpg .jpeg .jpe .jfif .png .gif .bmp .dib .tif .tiff .webp .avif .heic .heif .jxl .jp2 .j2k .pbm .pgm "
    ".ppm .pnm .tga .pcx .ico .psd .dds .qoi .sgi .exr .dcm .dng .cr2 .nef .arw"
)
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "JPEG2000")
_VALIDATION_NAMES = ("val", "valid", "validation", "test")
_VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class ImageFolder:
    """Loads the images under `path`. Classes are indexed in sorted order, as in torchvision and timm."""

    path: str
    train_limit: int | None = None

    def load(self, rng: np.random.Generator) -> ImageDataset:
        root = Path(str(self.path)).expanduser()
        if not root.is_dir():
            raise BonesError(f"dataset.path={self.path} is not a folder.")
        parts = {folder.name.lower(): folder for folder in _subfolders(root)}
        # A class may be named train, too.
        training = parts["train"] if "train" in parts and _subfolders(parts["train"]) else root
        classes = [folder.name for folder in _subfolders(training)]
        if len(classes) < 2:
            raise BonesError(f"{training} needs one folder of images per class, and at least two classes.")
        train = shuffled(_files(training, classes, complete=True), rng)
        held = next((parts[name] for name in _VALIDATION_NAMES if name in parts), None)
        if training != root and held:
            validation = shuffled(_files(held, classes, complete=False), rng)
        else:
            train, validation = _split_each_class(train, len(classes))
        unused = [each.name for each in _subfolders(root) if each not in (training, held)]
        if training != root and unused:
            say(
                f"  Leaving out the folder(s) {', '.join(unused)}: only {training.name} and one of "
                f"{', '.join(_VALIDATION_NAMES)} are used"
            )
        if not validation:
            raise BonesError(f"{held or root} has too few images to leave any for validation.")
        return image_dataset(train, validation, self.train_limit, classes, root.resolve().as_uri())


def _subfolders(folder: Path) -> list[Path]:
    return sorted((each for each in folder.iterdir() if each.is_dir() and not _is_hidden(each.name)), key=str)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _files(root: Path, classes: list[str], complete: bool) -> LabelledFiles:
    files: list[tuple[Path, int]] = []
    strays = [path for path in root.iterdir() if path.is_file() and not _is_hidden(path.name)]
    for folder in _subfolders(root):
        if folder.name not in classes:
            raise BonesError(f"{folder} is a class that the training images lack.")
        before = len(files)
        for path in sorted(folder.rglob("*"), key=str):
            if path.is_dir() or any(map(_is_hidden, path.relative_to(folder).parts)):
                continue
            if _is_image(path):
                files.append((path, classes.index(folder.name)))
            else:
                strays.append(path)
        if complete and len(files) == before:
            raise BonesError(f"{folder} holds no images. Every folder there is treated as a class.")
    if strays:
        say(f"  Leaving out {len(strays)} file(s) that are not a class's images, such as {strays[0]}")
    return files


def _is_image(path: Path) -> bool:
    """Returns whether a file is an image, and raises an error if it only has an image's suffix."""
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return path.suffix.lower() in _SUFFIXES.split() and bool(read_image(path))


def _split_each_class(files: LabelledFiles, classes: int) -> tuple[LabelledFiles, LabelledFiles]:
    labels = np.array([label for _, label in files])
    held: set[int] = set()
    for label in range(classes):
        indices = np.flatnonzero(labels == label)
        held.update(indices[: min(math.ceil(_VALIDATION_SHARE * len(indices)), len(indices) - 1)])
    return [file for i, file in enumerate(files) if i not in held], [files[i] for i in sorted(held)]
