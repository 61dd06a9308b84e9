import pytest
import timm
import torch
from torch.testing import assert_close

from bones.explainers.whitebox.multipliers import Multipliers
from bones.modalities.image.blackboxes.timm_models import create_model
from bones.modalities.image.networks.dropped_tokens import DroppedTokens
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.support.gpu import strict_arithmetic
from tests.helpers.common import normal


def switches():
    backends = torch.backends
    return {
        "tf32": (backends.cudnn.allow_tf32, torch.get_float32_matmul_precision()),
        "cudnn attention": backends.cuda.cudnn_sdp_enabled(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
    }


@pytest.mark.parametrize("users_choice", ["medium", "high", "highest"])
def test_the_users_switches_are_put_back(users_choice):
    torch.set_float32_matmul_precision(users_choice)
    before = switches()
    with strict_arithmetic(torch.device("cuda")):
        inside = switches()
    after = switches()
    torch.set_float32_matmul_precision("highest")
    assert inside == {"tf32": (False, "highest"), "cudnn attention": False, "deterministic": True}
    assert after == before


@torch.no_grad()
def test_a_resnet_has_float32s_error_and_can_be_traced(gpu):
    network, x = timm.create_model("resnet18", zero_init_last=False).eval(), normal(4, 3, 64, 64)
    expected = network.double()(x)
    network, x = network.float().to(gpu), x.float().to(gpu)
    with strict_arithmetic(gpu):
        assert (network(x).cpu() - expected).abs().max() < 1e-5 * expected.abs().max()
        assert "cudnn" not in str(Multipliers(network, x[:1]).module.graph)


@torch.no_grad()
def test_filling_sequences_up_changes_no_logit(gpu):
    backbone = create_model("vit_tiny_patch16_224", 36, 0, {"depth": 2, "patch_size": 4})
    classifier = ImageClassifier(backbone, torch.nn.Linear(192, 3), [0.5] * 3, [0.5] * 3, False).eval()
    network, x = DroppedTokens(classifier, torch.arange(81)), normal(2, 1, 3, 36, 36).float()
    keep = normal(2, 30, 81) > torch.linspace(-4, 4, 30)[:, None]
    expected = network(x, keep)
    with strict_arithmetic(gpu):
        assert_close(network.to(gpu)(x.to(gpu), keep.to(gpu)).cpu(), expected, atol=1e-5, rtol=1e-5)
