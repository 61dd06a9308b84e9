"""A ViT's game by dropping tokens, beside masking their attention."""

from collections.abc import Iterator

import torch
from torch import Tensor

from benchmarks.racing import agreed, lines, race
from bones.games.coalitions import uniform_size_coalitions
from bones.modalities.image.blackboxes.timm_models import create_model
from bones.modalities.image.networks.dropped_tokens import DroppedTokens
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.support.runtime import (
    has_bf16,
    images_at_once,
    stream,
)


def vit(device: torch.device) -> Iterator[str]:
    """DINOv2-small's architecture. Its weights do not matter to the time."""
    backbone = create_model("vit_small_patch14_dinov2", 224, 0, {"init_values": 0.3})
    network = (
        ImageClassifier(backbone, torch.nn.Linear(384, 10), [0.5] * 3, [0.5] * 3, False).eval().to(device)
    )
    half = uniform_size_coalitions(stream(0, "vit"), 1, 512 if device.type == "cuda" else 16, 256)
    x, keep = torch.rand(1, 3, 224, 224, device=device), torch.cat([half, ~half], dim=1).to(device)
    dropped = DroppedTokens(network, torch.arange(256)).to(device)

    def masked(_: int) -> Tensor:
        visible = torch.nn.functional.pad(keep[0], (1, 0), value=True)[:, None, None]
        with network.precision():
            tokens = backbone._pos_embed(backbone.patch_embed(network.normalised(x)))
            features = []
            for mask in visible.split(images_at_once(device)):
                each = tokens.expand(len(mask), -1, -1)
                for block in backbone.blocks:
                    each = block(each, attn_mask=mask)
                features.append(backbone.norm(each)[:, 0])
        return network.head(torch.cat(features).float()).softmax(1)

    for network.bf16 in (False, True)[: 1 + has_bf16(device)]:
        seconds, answers = race(
            {"BONES": lambda _: dropped(x[:, None], keep)[0].softmax(1), "attention masking": masked},
            3,
            device,
        )
        precision, tolerance = ("bf16", 0.02) if network.bf16 else ("fp32", 1e-4)
        title = f"ViT game, {precision}: {agreed(answers, tolerance)}"
        yield from lines(title, seconds, keep.shape[1], "attention masking", {})
