"""Runs BERT-like models on concatenated sequences, and computes only the class token in the last layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bones.models.networks.mlp import fast_linear

# These name a layer's query, key, value, projection, first norm, three MLP parts and second norm.
_BERT_LAYER = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense intermediate.intermediate_act_fn "
    "output.dense output.LayerNorm"
)
_DISTILBERT_LAYER = (
    "attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.activation ffn.lin2 output_layer_norm"
)
_FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert")


def can_be_packed(model: Any) -> bool:
    """Returns whether the model has standard encoder layers and a head that reads only the class token."""
    return model.config.model_type in _FAMILIES and not getattr(model.config, "is_decoder", False)


class PackedClassifier(nn.Module):
    """Maps groups of token ids [n, L], each of one length, to logits [all n, C]. It has no gradients.

    It shares the `model`'s weights. With `bf16`, matrix products use a bf16 copy, and the rest is float32.
    """

    def __init__(self, model: Any, bf16: bool) -> None:
        super().__init__()
        base, heads = model.base_model, model.config.num_attention_heads
        dtype = torch.bfloat16 if bf16 else torch.float32
        self.embeddings = base.embeddings
        if model.config.model_type == "distilbert":
            layers, names = base.transformer.layer, _DISTILBERT_LAYER
            head = [nn.Flatten(), model.pre_classifier, nn.ReLU(), model.classifier]
        else:
            layers, names = base.encoder.layer, _BERT_LAYER
            head = [model.classifier] if base.pooler is None else [base.pooler, model.classifier]
        self.layers = nn.ModuleList(_Layer(layer, names.split(), heads, dtype) for layer in layers)
        self.head = nn.Sequential(*head)

    @torch.no_grad()
    def forward(self, groups: Sequence[Tensor]) -> Tensor:
        tokens = torch.cat([self.embeddings(input_ids=ids).flatten(0, 1) for ids in groups])
        shapes = [ids.shape for ids in groups]
        for layer in self.layers:
            tokens = layer(tokens, shapes, class_only=layer is self.layers[-1])
        return self.head(tokens[:, None])


class _Dense(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("weight", linear.weight.detach().to(dtype))
        self.register_buffer("bias", linear.bias.detach().to(dtype))

    def forward(self, rows: Tensor) -> Tensor:
        return fast_linear(rows.to(self.weight.dtype), self.weight, self.bias)


class _Layer(nn.Module):
    def __init__(self, layer: Any, names: list[str], heads: int, dtype: torch.dtype) -> None:
        super().__init__()
        parts = (layer.get_submodule(name) for name in names)
        parts = (_Dense(part, dtype) if isinstance(part, nn.Linear) else part for part in parts)
        self.query, self.key, self.value, self.projection, self.first_norm, *rest = parts
        self.mlp, self.second_norm, self.heads = nn.Sequential(*rest[:3]), rest[3], heads

    def forward(self, tokens: Tensor, shapes: list[torch.Size], class_only: bool) -> Tensor:
        """Maps [T, W] to [T, W], or to the class tokens [n, W]. `shapes` holds each group's (n, L)."""
        keys, values = self._by_group(self.key(tokens), shapes), self._by_group(self.value(tokens), shapes)
        if class_only:
            groups = zip(tokens.split([shape.numel() for shape in shapes]), shapes, strict=True)
            tokens = torch.cat([group[::length] for group, (_, length) in groups])
            shapes = [torch.Size((count, 1)) for count, _ in shapes]
        queries = self._by_group(self.query(tokens), shapes)
        mixed = map(functional.scaled_dot_product_attention, queries, keys, values)
        attended = torch.cat([each.transpose(1, 2).reshape(-1, tokens.shape[1]) for each in mixed])
        tokens = self.first_norm(tokens + self.projection(attended))
        return self.second_norm(tokens + self.mlp(tokens))

    def _by_group(self, packed: Tensor, shapes: list[torch.Size]) -> list[Tensor]:
        """Splits [T, W] into one tensor [n, heads, L, W / heads] for each group."""
        groups = zip(packed.split([shape.numel() for shape in shapes]), shapes, strict=True)
        return [group.view(*shape, self.heads, -1).transpose(1, 2) for group, shape in groups]
