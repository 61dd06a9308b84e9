"""A vision transformer on some of its patches. P is the number of tokens and W their width.

For the class token, dropping a patch's token equals masking all attention to it, at a fraction of the
work. Sequences are packed end to end, so a CPU spends nothing on padding. A GPU pays for every call, so
there each sequence is filled up to one of a few lengths with removed tokens, which are masked.
"""

from typing import Any

import torch
from torch import Tensor, nn

from bones.modalities.image.networks.image_classifier import ImageClassifier

_CPU_TOKENS_PER_THREAD = 768
_GPU_TOKENS, _GPU_LENGTHS_APART = 2**18, 32


def droppable_patch(backbone: Any) -> int | None:
    """The side of a patch, if `backbone` is timm's plain ViT with a class token; else None."""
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
    """Images [B, 1, 3, H, W] and kept players [B, M, d] -> logits [B, M, C].

    `owners` names each patch's player, in reading order.
    """

    owners: Tensor

    def __init__(self, classifier: ImageClassifier, owners: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("owners", owners.flatten(), persistent=False)

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        vit, patches = self.classifier.backbone, keep.flatten(0, 1)[:, self.owners]
        kept = torch.cat([patches.new_ones(len(patches), vit.num_prefix_tokens), patches], dim=1)
        present = _filled_up(kept, _GPU_LENGTHS_APART) if x.is_cuda else kept
        lengths, order = present.sum(1).sort(stable=True)
        room = _GPU_TOKENS if x.is_cuda else _CPU_TOKENS_PER_THREAD * torch.get_num_threads()
        packs = (lengths.cumsum(0) // room).unique_consecutive(return_counts=True)[1].tolist()
        with self.classifier.precision():
            tokens = vit.norm_pre(vit._pos_embed(vit.patch_embed(self.classifier.normalised(x[:, 0]))))
            classes = []
            for rows, sizes in zip(order.split(packs), lengths.split(packs), strict=True):
                sequence, place = present[rows].nonzero(as_tuple=True)
                packed = tokens[rows[sequence] // keep.shape[1], place]
                visible = None if present is kept else kept[rows[sequence], place]
                classes.append(_class_tokens(vit, packed, sizes, visible))
            features = vit.forward_head(vit.norm(torch.cat(classes))[order.argsort(), None])
        return self.classifier.head(features.to(x.dtype)).unflatten(0, keep.shape[:2])


def _filled_up(kept: Tensor, step: int) -> Tensor:
    """[n, P], with the first removed tokens put back until each length is a multiple of `step`, or P."""
    return kept | ((~kept).cumsum(1) <= -kept.sum(1, keepdim=True) % step)


def _class_tokens(vit: Any, tokens: Tensor, lengths: Tensor, visible: Tensor | None) -> Tensor:
    """Sequences of rising `lengths` [n], packed as [T, W] -> each one's last class token [n, W].

    Only the tokens that are `visible` [T] are attended to, and None means all.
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
    """[n, L, 3 W] -> [n L, W], or [n, W] for the class tokens alone."""
    query, key, value = qkv.unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    query = query[:, :, :1] if class_only else query
    mask = None if visible is None else visible.view(len(qkv), 1, 1, -1)
    query, key = attention.q_norm(query), attention.k_norm(key)
    mixed = nn.functional.scaled_dot_product_attention(query, key, value, mask)
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)
