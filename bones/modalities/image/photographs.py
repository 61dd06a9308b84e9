"""The paper's two image datasets, with its split sizes."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bones.modalities.image.dataset import ImageDataset, LabelledFiles, image_dataset, shuffled
from bones.support.console import say
from bones.support.download import fetch_folder
from bones.support.errors import BonesError

_SYNSETS = {
    "n01440764": "tench",
    "n02102040": "English springer",
    "n02979186": "cassette player",
    "n03000684": "chain saw",
    "n03028079": "church",
    "n03394916": "French horn",
    "n03417042": "garbage truck",
    "n03425413": "gas pump",
    "n03445777": "golf ball",
    "n03888257": "parachute",
}


@dataclass(frozen=True)
class Imagenette:
    """Imagenette (Howard, 2019): all of train/ and half of val/. The other half is the paper's test set."""

    url: str
    md5: str
    train_limit: int | None = None

    def load(self, rng: np.random.Generator) -> ImageDataset:
        folder = fetch_folder("imagenette", str(self.url), str(self.md5))
        train, validation = (shuffled(_synset_files(folder / part), rng) for part in ("train", "val"))
        validation = validation[: math.ceil(len(validation) / 2)]
        return image_dataset(train, validation, self.train_limit, list(_SYNSETS.values()), self.url)


def _synset_files(folder: Path) -> LabelledFiles:
    files = []
    for label, synset in enumerate(_SYNSETS):
        found = sorted((folder / synset).glob("[!.]*.JPEG"), key=str)
        if not found:
            advice = f"Move {folder.parent} away to download it again."
            raise BonesError(f"{folder / synset} holds no .JPEG files. {advice}")
        files += [(path, label) for path in found]
    return files


@dataclass(frozen=True)
class Pet:
    """Oxford-IIIT Pet (Parkhi et al., 2012): 80% for training, and half of the rest for validation."""

    images_url: str
    images_md5: str
    annotations_url: str
    annotations_md5: str
    train_limit: int | None = None

    def load(self, rng: np.random.Generator) -> ImageDataset:
        annotations = fetch_folder("pet/annotations", str(self.annotations_url), str(self.annotations_md5))
        folder = fetch_folder("pet/images", str(self.images_url), str(self.images_md5))
        listed = [(folder / f"{name}.jpg", number) for name, number in _listed(annotations / "list.txt")]
        present = [(path, number) for path, number in listed if path.is_file()]
        breeds = {number: path.stem.rpartition("_")[0].replace("_", " ") for path, number in present}
        if len(breeds) < 2:
            raise BonesError(f"{folder} holds fewer than two of the breeds in {annotations / 'list.txt'}.")
        if len(present) < len(listed):
            say(f"  {folder} holds {len(present):,} of the {len(listed):,} listed images; using those")
        numbers = sorted(breeds)
        files = shuffled([(path, numbers.index(number)) for path, number in present], rng)
        held_out = math.ceil(0.2 * len(files))
        validation, classes = files[: math.ceil(held_out / 2)], [breeds[number] for number in numbers]
        return image_dataset(files[held_out:], validation, self.train_limit, classes, self.images_url)


def _listed(path: Path) -> list[tuple[str, int]]:
    try:
        lines = [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        return [(words[0], int(words[1])) for words in lines if words and not words[0].startswith("#")]
    except OSError as error:
        raise BonesError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, IndexError) as error:
        raise BonesError(f"Each line of {path} must start with an image's name and its class.") from error
