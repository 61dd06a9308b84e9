import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from bones.games.game import of_class
from bones.modalities.image.networks.dropped_tokens import DroppedTokens, droppable_patch
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.modalities.image.players import Regions
from bones.problem.surrogate import masked_divergence
from bones.support.errors import BonesError
from bones.support.runtime import seeded_torch
from tests.helpers.common import configured_plan, configured_problem, normal, rng, shapley_by_definition
from tests.helpers.pictures import SMALL_RESNET, TINY_VIT

SMALL = {"img_size": 24, "patch_size": 4, "embed_dim": 32, "depth": 3, "num_heads": 2, "num_classes": 0}
X, KEEP = normal(3, 3, 24, 24).float(), normal(3, 20, 36, seed=1) > normal(3, 20, 1, seed=2)


def vit(**options):
    with seeded_torch(rng()):
        backbone = timm.models.VisionTransformer(**SMALL | options)
        for parameter in backbone.parameters():
            nn.init.normal_(parameter, std=0.3)
        return ImageClassifier(backbone, nn.Linear(32, 4), [0.5] * 3, [0.5] * 3, False).eval()


@pytest.mark.parametrize(
    "options",
    [{}, {"init_values": 0.5, "reg_tokens": 2, "no_embed_class": True, "qk_norm": True, "pre_norm": True}],
)
def test_dropping_tokens_equals_masking_attention(options, monkeypatch):
    monkeypatch.setattr("bones.modalities.image.networks.dropped_tokens._CPU_TOKENS_PER_THREAD", 100)
    network, keep = vit(**options), KEEP.clone()
    keep[0, 0], keep[0, 1] = False, True
    visible = torch.cat([keep.new_ones(3, 20, network.backbone.num_prefix_tokens), keep], dim=2)
    mask = torch.zeros(visible.shape).masked_fill(~visible, -torch.inf).flatten(0, 1)[:, None, None]
    masked = network.head(network.backbone(network.normalised(X).repeat_interleave(20, 0), attn_mask=mask))
    dropped = DroppedTokens(network, torch.arange(36))(X[:, None], keep)
    assert_close(dropped.flatten(0, 1), masked, atol=1e-5, rtol=0)
    assert dropped.std(1).min() > 0.001


def test_only_a_vit_that_reads_its_class_token_can_drop():
    assert droppable_patch(vit().backbone) == 4
    assert droppable_patch(vit(global_pool="avg").backbone) is None


@pytest.mark.parametrize(
    ("model", "removal"),
    [(TINY_VIT, "drop"), (TINY_VIT, "baseline"), (TINY_VIT, "surrogate"), (SMALL_RESNET, "surrogate")],
    ids=["drop", "baseline", "surrogate", "resnet surrogate"],
)
def test_only_the_kept_regions_pixels_matter(squares, model, removal):
    chosen = (f"game.removal={removal}", "game.surrogate_steps=3", "reference.mode=none")
    problem = configured_problem(*squares, *model, *chosen)
    keep = (torch.arange(9) != 5).expand(6, 1, 9)
    inside, outside = problem.x.clone(), problem.x.clone()
    inside[..., 8:16, 16:], outside[..., 8:16, 15:] = 1, 1
    assert torch.equal(problem.game(inside, keep), problem.game(problem.x, keep))
    assert not torch.equal(problem.game(outside, keep), problem.game(problem.x, keep))
    empties = problem.game.ends(problem.x)[0], problem.game(problem.x, keep & False)[:, 0]
    assert_close(*(each.float() for each in empties))  # The network is float32, and the batches differ.


def test_the_reference_is_the_definition_on_painted_images(squares):
    problem = configured_problem(*squares, *SMALL_RESNET, "game.grid=2")

    def value(coalition):
        painted = torch.tensor([0.485, 0.456, 0.406])[:, None, None].repeat(6, 1, 24, 24)
        for player in coalition:
            top, left = 12 * (player // 2), 12 * (player % 2)
            area = (..., slice(top, top + 12), slice(left, left + 12))
            painted[area] = problem.x[area]
        return of_class(problem.blackbox.network(painted).softmax(1), problem.target).double()

    assert problem.plan.removal.name == "baseline"
    assert_close(problem.reference, shapley_by_definition(value, 4).T, atol=1e-6, rtol=0)


def test_the_surrogate_copes_with_masks_better_and_leaves_the_black_box_alone(squares, monkeypatch):
    monkeypatch.setattr("bones.games.surrogate_training._TUNING_LEARNING_RATE", 0.001)
    chosen = (*squares, *TINY_VIT, "instances=24", "reference.mode=none", "blackbox.head_steps=600")
    dropped = configured_problem(*chosen)
    tuned = configured_problem(*chosen, "game.removal=surrogate", "game.surrogate_steps=60")
    before = masked_divergence(dropped.game, dropped.x, dropped.game.ends(dropped.x)[1], 0)
    assert tuned.facts()["surrogate_kl"] < 0.8 * before
    assert_close(tuned.blackbox.network.state_dict(), dropped.blackbox.network.state_dict(), atol=0, rtol=0)


def test_regions_follow_patches_and_keep_sums():
    regions = Regions.grid(224, 3, unit=14)
    assert regions.edges == (0, 70, 154, 224) and regions.names[5] == "r2c3"
    assert torch.equal(regions.owners(14).repeat_interleave(14, 0).repeat_interleave(14, 1), regions.owners())
    values = normal(2, 9)
    pixels = regions.spread(values)
    assert_close(regions.sums(pixels), values)
    assert_close(pixels[:, 70:154, 154:].sum((1, 2)), values[:, 5])


def test_the_reference_is_exact_to_nine_regions_on_a_cpu_and_sixteen_on_a_gpu(squares):
    def mode(grid, device):
        return configured_plan(
            *squares, *TINY_VIT, f"game.grid={grid}", device=torch.device(device)
        ).reference_mode

    assert [mode(grid, "cpu") for grid in (3, 4, "null")] == ["exact", "sampled", "sampled"]
    assert [mode(grid, "cuda") for grid in (4, 5)] == ["exact", "sampled"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((*SMALL_RESNET, "game.removal=drop"), "needs a ViT"),
        ((*SMALL_RESNET, "game.grid=null"), "has no patches"),
        ((*TINY_VIT, "game.grid=7"), "finer than the model's 6 x 6"),
        ((*TINY_VIT, "game.removal=marginal"), "is for tables"),
        ((*TINY_VIT, "game.grid=4", "reference.mode=exact"), "over the limit"),
        (("blackbox=mlp",), "this blackbox is for tables"),
    ],
)
def test_what_cannot_work_is_refused_by_the_plan(squares, overrides, message):
    with pytest.raises(BonesError, match=message):
        configured_plan(*squares, *overrides)
