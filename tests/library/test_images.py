"""`explain`, `fit` and `compare` on images, against brute force on pixels."""

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn

import bones
from bones.support.runtime import seeded_torch
from tests.helpers.common import normal, rng, shapley_by_definition

with seeded_torch(rng()):
    MODULE = nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 3),
    ).eval()
X = normal(2, 3, 8, 12).float()
PICTURE = Image.fromarray(rng().integers(256, size=(6, 9, 3), dtype=np.uint8)).resize((90, 60))


def quarters(height, width):
    return np.arange(4).reshape(2, 2).repeat(height // 2, 0).repeat(width // 2, 1)


@torch.no_grad()
def brute_force(model, x, regions, background=0):
    """[d, C]"""

    def value(kept):
        return model(x.where(torch.from_numpy(np.isin(regions, kept)), background)[None])[0].double()

    return shapley_by_definition(value, regions.max() + 1).numpy()


@pytest.mark.parametrize("background", [None, X[1] / 2])
def test_a_tensor_is_taken_as_it_is_and_the_module_is_unchanged(background):
    found = bones.explain(MODULE.train(), X, background, grid=2, target=[2, 0])
    assert MODULE.training and not MODULE.eval()[1].running_mean.any()
    for row, target in enumerate([2, 0]):
        truth = brute_force(MODULE, X[row], quarters(8, 12), 0 if background is None else background)
        assert found.values.loc[row].tolist() == pytest.approx(truth[:, target], abs=1e-6)
    assert found.players == ("r1c1", "r1c2", "r2c1", "r2c2") and found.output == "logit"
    assert found.array.shape == X.shape and found.array.sum((1, 2, 3)) == pytest.approx(
        found.full - found.empty
    )


def test_a_timm_model_prepares_pictures_itself_and_knows_its_labels(tmp_path):
    with seeded_torch(rng()):
        model = timm.create_model("test_resnet").eval()
    x = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(PICTURE)
    truth = brute_force(model, x, quarters(*x.shape[1:]))[:, 281]
    exif = Image.Exif()
    exif[0x0112] = 6  # A camera stores a picture sideways, and this tag turns it upright.
    PICTURE.rotate(90, expand=True).convert("RGBA").save(path := tmp_path / "a.PNG", exif=exif)
    for given in (PICTURE, path, [str(path)], Image.open(path), x):
        found = bones.explain(model, given, grid=2, target="Tabby")
        assert found.values.loc[0].tolist() == pytest.approx(truth, abs=1e-6)
    with pytest.raises(bones.BonesError, match=r"several outputs: 134 \(crane\), 517"):
        bones.explain(model, PICTURE, target="crane")


def test_a_pipeline_gives_its_own_probability():
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], id2label=dict(enumerate("abc"))
    )
    with seeded_torch(rng()):
        model = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32})
    pipeline = transformers.pipeline("image-classification", model, image_processor=processor, device="cpu")
    found, best = (
        bones.explain(pipeline, PICTURE, Image.new("RGB", (5, 5), "red"), grid=2),
        pipeline(PICTURE)[0],
    )
    assert (found.classes[found.target[0]], found.full[0]) == (best["label"], pytest.approx(best["score"]))
    on_red = {each["label"]: each["score"] for each in pipeline(Image.new("RGB", (90, 60), "red"))}
    assert found.empty[0] == pytest.approx(on_red[best["label"]])
    assert bones.fit(pipeline, grid=2).explain([PICTURE]).full == pytest.approx(found.full)
    bare = bones.explain(model, PICTURE, grid=2, preprocess=processor, output="probability")
    assert bare.full == pytest.approx(found.full)
    with pytest.raises(bones.BonesError, match="preprocess=AutoImageProcessor"):
        bones.explain(model, PICTURE)


def test_a_model_of_grey_images_gets_the_grey_values_and_a_tensor_may_have_a_picture_as_background():
    steps, grey = torchvision.transforms, PICTURE.convert("L")
    preprocess, x = steps.Compose([steps.Grayscale(), steps.ToTensor()]), steps.ToTensor()(grey)
    for given in (grey, x):
        white = Image.new("L", grey.size, 255)
        found = bones.explain(lambda x: x.mean((1, 2, 3)), given, white, grid=2, preprocess=preprocess)
        assert found.values.loc[0, "r1c1"] == pytest.approx((x[0, :30, :45].mean().item() - 1) / 4, abs=1e-6)


def test_segments_are_cropped_as_the_picture_is(capsys):
    """The model sums the red channel, so a segment's value is its red area after the crop."""
    segments = np.repeat([[7] * 10 + [3] * 25 + [5] * 55], 60, axis=0)
    picture = Image.fromarray(np.dstack([segments == 3, 0 * segments, 0 * segments]).astype(np.uint8) * 255)
    steps = torchvision.transforms
    preprocess = steps.Compose(
        [steps.CenterCrop(60), steps.ToTensor(), steps.Normalize([0, 0.5, 0.5], [1, 2, 2])]
    )
    found = bones.explain(lambda x: x[:, 0].sum((1, 2)), picture, segments=segments, preprocess=preprocess)
    assert found.values.loc[0].to_dict() == pytest.approx({"segment 3": 20 * 60, "segment 5": 0})
    assert "does not see the segment(s) 7" in capsys.readouterr().err
    assert np.array_equal(found.image, np.array(picture)[:, 15:75])


def test_each_picture_may_have_its_own_size_and_segments():
    pictures, maps = [PICTURE, PICTURE.resize((8, 6))], [quarters(60, 90) % 2, quarters(6, 8)]
    found = bones.explain(MODULE, pictures, segments=maps, target=1)
    for alone, picture, regions in zip(found.instances, pictures, maps, strict=True):
        truth = brute_force(MODULE, torchvision.transforms.functional.to_tensor(picture), regions)[:, 1]
        assert alone.values.to_numpy()[0] == pytest.approx(truth, abs=1e-6)
    assert found.values.isna().sum(axis=1).tolist() == [2, 0] and found.array is None


def test_compare_evaluates_each_coalition_once_and_runs_gradient_methods():
    rows = []

    def counted(x):
        rows.append(len(x))
        return MODULE(x)

    bones.compare(counted, X, explainers=["kernelshap", "odd_gp", "permutation"], grid=2, budget=12)
    assert sum(rows) < 2 * 16 + 20  # The model is also checked, and a single row is passed twice.
    linear = nn.Sequential(nn.Conv2d(3, 2, (8, 12)), nn.Flatten())
    found = bones.compare(linear, X, explainers=["gradient_shap", "deepshap", "fastshap"], grid=2)
    assert found.scores["l1"].max() < 1e-5 and list(found.skipped) == ["fastshap"]


def test_a_result_shows_itself_as_an_overlay_with_its_errors_and_can_be_saved(tmp_path):
    found = bones.explain(MODULE, [PICTURE, PICTURE], grid=4, budget=100)
    labels = [text.get_text() for text in found.plot(1).axes[1].texts]
    assert len(labels) == 16 and all("±" in each for each in labels) and len(found.importance()) == 16
    found.save(tmp_path / "a.bones")
    assert (html := bones.load(tmp_path / "a.bones")._repr_html_()) == found._repr_html_()
    assert html.count("data:image/png") == 2


def test_an_overlay_shows_the_sign_of_small_values_and_labels_a_ring_inside_it():
    segments = np.pad(np.pad(np.full((20, 20), 2), 20, constant_values=1), 20)
    weights = torch.tensor([0.15 / 6400, -0.15 / 3200, 1 / 400])[segments]
    white = Image.new("RGB", (100, 100), "white")
    axes = bones.explain(lambda x: (x[:, 0] * weights).sum((1, 2)), white, segments=segments).plot().axes[1]
    red, _, blue = axes.images[0].get_array()[[10, 30], 50].T
    assert red[0] - blue[0] > 0.08 and blue[1] - red[1] > 0.08
    for text, segment in zip(
        sorted(axes.texts, key=lambda each: float(each.get_text())), [1, 0, 2], strict=True
    ):
        column, row = text.get_position()
        assert (segments[row - 8 : row + 8, column - 8 : column + 8] == segment).all()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ("missing.jpg", {}, "Cannot read the image missing.jpg: No such file"),
        (np.array(PICTURE), {}, "already prepared.*fromarray"),
        (X.permute(0, 2, 3, 1), {"grid": 2}, "already prepared"),
        (X * torch.nan, {}, "NaN"),
        (X, {"grid": 9}, "finer than the 12 x 8 pixels"),
        (X, {"grid": 0}, "grid must be"),
        (PICTURE, {"grid": 40}, "limit of 1,000"),
        (X, {"grid": 2, "segments": quarters(8, 12)}, "not both"),
        (X, {"segments": quarters(4, 4)}, r"shape \[4, 4\], not the input's \[8, 12\]"),
        (X, {"segments": quarters(8, 12) / 2}, "whole numbers"),
        (X, {"segments": {"cap": quarters(8, 12) == 1}}, "whole numbers.*not dict"),
        (X, {"segments": [[0, 1], [2]]}, "whole numbers"),
        (X, {"preprocess": torchvision.transforms.Normalize(0.5, 0.5)}, "applies to pictures"),
        (X, {"grid": 2, "background": X}, "one image, not 2"),
        (X, {"grid": 2, "background": X[0, :, :4]}, "background has the shape"),
        (X[:, :1], {}, "does not take the data"),
        (PICTURE, {"preprocess": np.array}, "preprocess must return floats"),
    ],
)
def test_bad_input_names_its_cause(x, options, message):
    with pytest.raises(bones.BonesError, match=message):
        bones.explain(MODULE, x, **options)


def test_a_torchvision_model_is_not_given_unnormalised_pictures():
    with pytest.raises(bones.BonesError, match=r"preprocess=weights.transforms\(\)"):
        bones.explain(torchvision.models.squeezenet1_1(), PICTURE)


def test_segments_follow_inversion_and_padding_and_never_an_exif_turn():
    def preprocess(picture):
        return nn.functional.pad(1 - torchvision.transforms.ToTensor()(picture), (0, 0, 0, 30))

    found = bones.explain(MODULE, PICTURE, segments=quarters(60, 90), preprocess=preprocess)
    assert found.players[3:] == ("segment 3", "padding") and found.values["padding"].item() == pytest.approx(
        0, abs=1e-7
    )
    np.testing.assert_array_equal(
        found.regions, np.pad(quarters(60, 90), ((0, 30), (0, 0)), constant_values=4)
    )
    (turned := PICTURE.copy()).getexif()[274] = 3
    with pytest.raises(bones.BonesError, match="exif_transpose"):
        bones.explain(MODULE, turned, segments=quarters(60, 90))
    with pytest.raises(bones.BonesError, match="preprocessing is random"):
        bones.explain(MODULE, PICTURE, preprocess=lambda picture: torch.rand(3, 8, 8))


def test_a_series_of_paths_keeps_its_index(tmp_path):
    PICTURE.save(path := tmp_path / "a.png")
    found = bones.explain(MODULE, pd.Series([str(path)], ["first"]))
    assert found.values.loc["first"].tolist() == bones.explain(MODULE, PICTURE).values.loc[0].tolist()
