"""Evaluates a vision transformer on a subset of its patches. P is the number of tokens and W their width.

For the class token, dropping a patch token is equivalent to masking all attention to it, and much cheaper. On
a CPU, sequences are concatenated without padding. On a GPU each call has an overhead, so sequences are padded
to one of a few lengths with removed tokens, which are masked.
"""

from typing import Any

import torch
from torch import Tensor, nn

from bones.modalities.image.networks.image_classifier import ImageClassifier

_CPU_TOKENS_PER_THREAD = 768
_GPU_TOKENS, _GPU_LENGTH_STEP = 2**18, 32


def droppable_patch(backbone: Any) -> int | None:
    """Returns the patch size if `backbone` is timm's plain ViT with a class token, and otherwise None."""
    from timm.layers import Attention, PatchEmbed
    from timm.models.vision_transformer import Block, VisionTransformer

    plain = (
        type(backbone) is VisionTransformer
        and backbone.global_pool == "token"
        and type(backbone.patch_embed) is PatchEmbed
        and not backbone.dynamic_img_size
        and all(type(block) is Block and type(block.attn) is Attention for block in backbone.blocks)
        and all(getattr(block.attn, "gate", None) is None for block in backbone.blocks)
    )
    return int(backbone.patch_embed.patch_size[0]) if plain else None


class DroppedTokens(nn.Module):
    """Maps images [B, 1, 3, H, W] and coalitions [B, M, d] to logits [B, M, C].

    `owners` holds each patch's player, in row-major order.
    """

    owners: Tensor

    def __init__(self, classifier: ImageClassifier, owners: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("owners", owners.flatten(), persistent=False)

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        vit, patches = self.classifier.backbone, keep.flatten(0, 1)[:, self.owners]
        kept = torch.cat([patches.new_ones(len(patches), vit.num_prefix_tokens), patches], dim=1)
        present = _padded(kept, _GPU_LENGTH_STEP) if x.is_cuda else kept
        lengths, order = present.sum(1).sort(stable=True)
        capacity = _GPU_TOKENS if x.is_cuda else _CPU_TOKENS_PER_THREAD * torch.get_num_threads()
        packs = (lengths.cumsum(0) // capacity).unique_consecutive(return_counts=True)[1].tolist()
        with self.classifier.precision():
            tokens = vit.norm_pre(vit._pos_embed(vit.patch_embed(self.classifier.normalised(x[:, 0]))))
            classes = []
            for rows, sizes in zip(order.split(packs), lengths.split(packs), strict=True):
                sequence, position = present[rows].nonzero(as_tuple=True)
                packed = tokens[rows[sequence] // keep.shape[1], position]
                visible = None if present is kept else kept[rows[sequence], position]
                classes.append(_class_tokens(vit, packed, sizes, visible))
            features = vit.forward_head(vit.norm(torch.cat(classes))[order.argsort(), None])
        return self.classifier.head(features.to(x.dtype)).unflatten(0, keep.shape[:2])


def _padded(kept: Tensor, step: int) -> Tensor:
    """Adds removed tokens to `kept` [n, P] until each length is a multiple of `step`, or equals P."""
    return kept | ((~kept).cumsum(1) <= -kept.sum(1, keepdim=True) % step)


def _class_tokens(vit: Any, tokens: Tensor, lengths: Tensor, visible: Tensor | None) -> Tensor:
    """Maps packed sequences [T, W] of ascending `lengths` [n] to their final class tokens [n, W].

    Only the tokens marked in `visible` [T] are attended to. None means all tokens.
    """
    distinct, counts = (each.tolist() for each in lengths.unique_consecutive(return_counts=True))
    sizes = [length * count for length, count in zip(distinct, counts, strict=True)]
    masks = [None] * len(sizes) if visible is None else visible.split(sizes)
    for block in vit.blocks:
        last = block is vit.blocks[-1]
        groups = zip(block.attn.qkv(block.norm1(tokens)).split(sizes), counts, masks, strict=True)
        mixed = torch.cat(
            [_attend(block.attn, qkv.unflatten(0, (n, -1)), mask, last) for qkv, n, mask in groups]
        )
        if last:
            tokens = tokens[lengths.cumsum(0) - lengths]
        tokens = tokens + block.ls1(block.attn.proj(block.attn.norm(mixed)))
        tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
    return tokens


def _attend(attention: Any, qkv: Tensor, visible: Tensor | None, class_only: bool) -> Tensor:
    """Applies attention to [n, L, 3 W], and returns [n L, W], or [n, W] for the class tokens only."""
    query, key, value = qkv.unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    query = query[:, :, :1] if class_only else query
    mask = None if visible is None else visible.view(len(qkv), 1, 1, -1)
    query, key = attention.q_norm(query), attention.k_norm(key)
    mixed = nn.functional.scaled_dot_product_attention(query, key, value, mask)
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)
