import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision import transforms

from bones.modalities.image.files import ImageFiles, ImagePreprocessing
from bones.modalities.image.folder import ImageFolder
from bones.modalities.image.photographs import Imagenette, Pet
from bones.support.errors import BonesError
from tests.helpers.common import rng
from tests.helpers.pictures import draw_squares

NOWHERE = "http://127.0.0.1:9/never"


def read(path, size=8):
    return (255 * ImageFiles([path], ImagePreprocessing(size, interpolation="nearest"))[0]).round()


def flat(colour):
    return torch.tensor(colour, dtype=torch.float32)[:, None, None].expand(3, 8, 8)


@pytest.mark.parametrize(("width", "height"), [(80, 40), (40, 120), (24, 24)])
def test_framing_equals_torchvisions(tmp_path, width, height):
    image = Image.fromarray(rng().integers(256, size=(height, width, 3), dtype=np.uint8))
    image.save(tmp_path / "a.png")
    steps = [transforms.Resize(32, Image.BICUBIC), transforms.CenterCrop(28), transforms.ToTensor()]
    assert_close(
        ImageFiles([tmp_path / "a.png"], ImagePreprocessing(28, 32))[0], transforms.Compose(steps)(image)
    )


@pytest.mark.parametrize(
    ("mode", "stored", "kind", "seen"),
    [
        ("L", 77, "JPEG", (77, 77, 77)),
        ("I;16", 77 * 257, "PNG", (77, 77, 77)),
        ("RGBA", (10, 20, 30, 255), "PNG", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "TIFF", (255, 0, 0)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("RGB", (255, 0, 0), "GIF", (255, 0, 0)),
    ],
)
def test_any_mode_under_any_name_reads_as_a_viewer_shows_it(tmp_path, mode, stored, kind, seen):
    Image.new(mode, (13, 9), stored).save(tmp_path / "misnamed.jpg", kind)
    assert_close(read(tmp_path / "misnamed.jpg"), flat(seen), atol=1, rtol=0)


@pytest.mark.parametrize(("mode", "level"), [("F", 0.5), ("I", 70_000), ("I", -3)])
def test_pixels_without_a_fixed_range_are_refused(tmp_path, mode, level):
    Image.new(mode, (9, 9), level).save(tmp_path / "scan.tif")
    with pytest.raises(BonesError, match=r"scan\.tif.*8 or 16 bits"):
        read(tmp_path / "scan.tif")


def test_a_photograph_is_turned_upright(tmp_path):
    upright = Image.fromarray(rng().integers(256, size=(8, 8, 3), dtype=np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.save(tmp_path / "upright.png")
    upright.rotate(90).save(tmp_path / "sideways.png", exif=exif)
    assert torch.equal(read(tmp_path / "sideways.png"), read(tmp_path / "upright.png"))


def test_files_are_read_only_when_indexed_and_a_cut_one_is_named(tmp_path):
    Image.fromarray(rng().integers(256, size=(64, 64, 3), dtype=np.uint8)).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:900])
    images = ImageFiles([tmp_path / "whole.jpg", tmp_path / "cut.jpg"], ImagePreprocessing(8))
    assert images[:1].shape == (1, 3, 8, 8)
    with pytest.raises(BonesError, match=r"cut\.jpg.*truncated"):
        images[:]


class TestImageFolder:
    @pytest.fixture
    def root(self, tmp_path):
        return draw_squares(tmp_path / "pictures", each=10)

    def test_each_class_is_split_and_strays_are_left_out(self, root, capsys):
        (root / "red/.DS_Store").write_bytes(b"\0\0")
        (root / "red/notes.txt").write_text("taken in May")
        (root / ".ipynb_checkpoints").mkdir()
        next((root / "red").glob("*.png")).rename(root / "red/SHOUTED.PNG")
        next((root / "blue").glob("*.png")).rename(root / "blue/no extension")
        dataset = ImageFolder(str(root)).load(rng())
        assert dataset.classes == ("blue", "green", "red")
        assert dataset.train.labels.bincount().tolist() == [8, 8, 8]
        assert dataset.validation.labels.bincount().tolist() == [2, 2, 2]
        assert not set(dataset.train.x.paths) & set(dataset.validation.x.paths)
        assert [dataset.classes[label] for label in dataset.train.labels] == [
            path.parent.name for path in dataset.train.x.paths
        ]
        assert "1 file(s)" in (said := capsys.readouterr().err) and "notes.txt" in said

    def test_a_given_split_is_kept(self, tmp_path):
        draw_squares(tmp_path / "Train", each=4), draw_squares(tmp_path / "val", each=3)
        shutil.rmtree(tmp_path / "val/blue")
        dataset = ImageFolder(str(tmp_path)).load(rng())
        assert len(dataset.train) == 12 and dataset.validation.labels.bincount().tolist() == [0, 3, 3]
        (tmp_path / "val/red").rename(tmp_path / "val/pink")
        with pytest.raises(BonesError, match="pink is a class that the training images lack"):
            ImageFolder(str(tmp_path)).load(rng())

    def test_a_rare_format_and_a_class_named_train_are_kept(self, root):
        Image.new("RGB", (24, 24)).save(root / "red/old.tga")
        (root / "red").rename(root / "train")
        dataset = ImageFolder(str(root)).load(rng())
        assert dataset.classes == ("blue", "green", "train")
        assert len(dataset.train) + len(dataset.validation) == 31

    def test_an_unreadable_image_is_named_at_once(self, root):
        (root / "red/page.JPG").write_text("<html>Not found</html>")
        with pytest.raises(BonesError, match=r"page\.JPG: it is in no known format"):
            ImageFolder(str(root)).load(rng())

    def test_the_limit_keeps_the_classes_even(self, root):
        assert sorted(ImageFolder(str(root), 7).load(rng()).train.labels.bincount().tolist()) == [2, 2, 3]

    def test_the_digest_follows_the_content_and_not_the_place(self, root):
        before = ImageFolder(str(root)).load(rng()).digest
        moved = root.rename(root.with_name("moved"))
        assert ImageFolder(str(moved)).load(rng()).digest == before
        Image.new("RGB", (24, 24)).save(next((moved / "red").iterdir()))
        assert ImageFolder(str(moved)).load(rng()).digest != before


@pytest.mark.real_data
def test_imagenette_has_the_papers_sizes():
    dataset = Imagenette(NOWHERE, "").load(rng())
    assert (len(dataset.train), len(dataset.validation), len(dataset.classes)) == (9469, 1963, 10)
    assert {path.parent.parent.name for path in dataset.validation.x.paths} == {"val"}


@pytest.mark.real_data
def test_pet_has_the_papers_sizes_when_whole_and_its_real_ones_when_not(
    real_data, tmp_path, monkeypatch, capsys
):
    shutil.copytree(real_data / "pet/annotations_full", tmp_path / "pet/annotations")
    (tmp_path / "pet/images").symlink_to(real_data / "pet/images")
    monkeypatch.setenv("BONES_DATA", str(tmp_path))
    partial = Pet(NOWHERE, "", NOWHERE, "").load(rng())
    assert (len(partial.train), len(partial.validation), len(partial.classes)) == (1213, 152, 37)
    assert "1,517 of the 7,349" in capsys.readouterr().err
    assert ImageFiles([real_data / f"pet/images/Abyssinian_{n}.jpg" for n in (5, 34)])[:].shape == (
        2,
        3,
        224,
        224,
    )

    (tmp_path / "pet/images").unlink()
    (tmp_path / "pet/images").mkdir()
    for line in (tmp_path / "pet/annotations/list.txt").read_text().splitlines()[6:]:
        (tmp_path / f"pet/images/{line.split()[0]}.jpg").touch()
    whole = Pet(NOWHERE, "", NOWHERE, "").load(rng())
    assert (len(whole.train), len(whole.validation)) == (5879, 735)
