import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from bones.cli.config.components import build
from bones.modalities.image.blackboxes.user_models import TimmModel
from bones.modalities.image.files import ImageFiles, read_image
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.models.weights import hub_file
from bones.support.errors import BonesError
from bones.support.runtime import CPU
from tests.helpers.common import configured_plan, configured_problem, settings
from tests.helpers.pictures import TINY_VIT


def recipe(*overrides):
    return build("blackbox", settings(*overrides)["blackbox"])


def built(*overrides):
    return recipe(*overrides).build(configured_plan(*overrides).dataset, 0, CPU)


def photographs(real_data):
    names = (real_data / "pet/untouched.txt").read_text().split()[:40:20]
    return [real_data / "pet/images" / name.rpartition("/")[2] for name in names]


@pytest.mark.real_data
@pytest.mark.parametrize("option", ["dinov2_small", "vit_base"])
def test_converted_weights_and_preprocessing_equal_the_publishers(option, real_data):
    from transformers import AutoImageProcessor, AutoModel

    ours, paths = recipe(f"blackbox={option}"), photographs(real_data)
    network = ImageClassifier(ours._loaded_backbone(), nn.Identity(), ours.mean, ours.std, False).eval()
    pixels = ImageFiles(paths, ours.input_spec.preprocessing)[:]
    processor = AutoImageProcessor.from_pretrained(ours.repository, backend="pil")
    theirs = processor([read_image(path) for path in paths], return_tensors="pt").pixel_values
    assert_close(network.normalised(pixels), theirs, atol=1e-5, rtol=0)
    with torch.no_grad():
        expected = AutoModel.from_pretrained(ours.repository).eval()(theirs).last_hidden_state[:, 0]
        assert_close(network(pixels), expected, atol=2e-4, rtol=0)


@pytest.mark.real_data
def test_resnet_equals_timms_own(real_data):
    import timm

    ours, paths = recipe("blackbox=resnet18"), photographs(real_data)
    network = ImageClassifier(ours._loaded_backbone(), nn.Identity(), ours.mean, ours.std, False).eval()
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(theirs)
    assert (ours.resize, list(ours.mean)) == (int(224 / config["crop_pct"]), list(config["mean"]))
    pixels = ImageFiles(paths, ours.input_spec.preprocessing)[:]
    assert_close(network(pixels), theirs(network.normalised(pixels)))


def test_vit_tiny_is_framed_as_timm_says_and_has_the_papers_players():
    import timm

    ours = recipe("blackbox=vit_tiny")
    config = timm.models.get_pretrained_cfg(ours.repository.removeprefix("timm/"))
    assert (ours.resize, tuple(ours.mean), tuple(ours.std)) == (
        int(224 / config.crop_pct),
        config.mean,
        config.std,
    )
    assert (ours.input_spec.preprocessing.size // ours.input_spec.patch) ** 2 == 196


def test_the_head_learns_and_a_cache_hit_equals_a_miss(squares, empty_cache, capsys):
    first, again = built(*squares, *TINY_VIT), built(*squares, *TINY_VIT)
    assert first.accuracy == 1 and first.digest == again.digest
    assert_close(first.network.state_dict(), again.network.state_dict(), atol=0, rtol=0)
    said = capsys.readouterr().err
    assert said.count("training images") == 1 and "random weights" in said
    assert first.traits == {"precision": "fp32", "weights": "untrained"}


def test_fine_tuning_moves_the_backbone(squares):
    probed, tuned = built(*squares, *TINY_VIT), built(*squares, *TINY_VIT, "blackbox.finetune_epochs=2")
    assert not torch.equal(probed.network.backbone.pos_embed, tuned.network.backbone.pos_embed)
    assert tuned.accuracy == 1 and not tuned.network.training


def test_a_local_folder_gives_its_weights_and_wrong_ones_are_refused(squares, tmp_path):
    chosen = (*squares, *TINY_VIT, "blackbox.pretrained=true", f"blackbox.path={tmp_path}")
    with pytest.raises(BonesError, match=r"holds no model\.safetensors"):
        built(*chosen)
    weights = recipe(*chosen)._backbone().state_dict()
    save_file(weights | {"head.weight": torch.zeros(1000, 32)}, tmp_path / "model.safetensors")
    assert_close(built(*chosen).network.backbone.state_dict(), weights)
    del weights["norm.bias"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(BonesError, match=r"does not fit vit_tiny_patch16_224: it lacks norm\.bias"):
        built(*chosen)


def test_weights_out_of_reach_are_an_error(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(BonesError, match=r"Cannot get the weights of nobody/nothing.*blackbox\.path"):
        hub_file("nobody/nothing")


def test_bf16_needs_the_hardware_and_makes_another_problem(squares, monkeypatch):
    chosen = (*squares, *TINY_VIT, "reference.mode=none")
    monkeypatch.setattr("bones.models.precision.has_bf16", lambda device: False)
    with pytest.raises(BonesError, match="needs hardware"):
        configured_problem(*chosen, "blackbox.precision=bf16")
    plain = configured_problem(*chosen, "blackbox.precision=auto")
    monkeypatch.setattr("bones.models.precision.has_bf16", lambda device: True)
    mixed = configured_problem(*chosen, "blackbox.precision=auto")
    assert plain.id == configured_problem(*chosen).id != mixed.id
    assert 0 < (plain.full - mixed.full).abs().max() < 0.05


@pytest.mark.parametrize("mode", ["border", "squash"])
def test_a_timm_model_that_pads_or_squashes_frames_an_image_as_timm_does(mode, tmp_path):
    framing = {"crop_mode": mode, "crop_pct": 0.9}
    pixels = np.random.default_rng(0).integers(256, size=(90, 200, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "wide.png")
    spec = TimmModel("resnet18", "unread", {"pretrained_cfg_overlay": framing}).input_spec
    settings = timm.data.resolve_data_config(
        pretrained_cfg=timm.get_pretrained_cfg("resnet18").to_dict() | framing
    )
    mean, std = (torch.tensor(each)[:, None, None] for each in (spec.mean, spec.std))
    ours = (ImageFiles([path], spec.preprocessing)[0] - mean) / std
    assert_close(ours, timm.data.create_transform(**settings)(Image.open(path)), atol=1e-5, rtol=0)
