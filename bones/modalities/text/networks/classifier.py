"""Runs a transformers classifier on token tensors. Texts are batched by length, so none is padded."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from bones.explainers.base import Task
from bones.modalities.text.networks.embeddings import EmbeddedTexts
from bones.modalities.text.networks.packed import PackedClassifier, can_be_packed
from bones.modalities.text.tokens import ID, OWNER, PADDING, TYPE
from bones.models.shortcuts import reproduces
from bones.support.console import warn
from bones.support.errors import describe

_CPU_TOKENS_PER_THREAD = 512
_GPU_TOKENS = 2**17


class TextClassifier(nn.Module):
    """Maps texts [N, L, 3] of up to `longest` tokens to logits [N, C], in mixed precision with `bf16`."""

    def __init__(self, model: Any, tokenizer: Any, longest: int, bf16: bool) -> None:
        super().__init__()
        self.model, self.longest, self.bf16 = model, longest, bf16
        self.packed: PackedClassifier | None = None
        self.takes_types = "token_type_ids" in tokenizer.model_input_names
        self.mask_id, self.end_id = tokenizer.mask_token_id, tokenizer.eos_token_id
        self.empty_id = empty_text_id(tokenizer)
        # GPT-2 rejects a batch without a padding id. A composite model stores that id in its text config.
        for config in (text_config := model.config.get_text_config(), model.config):
            if getattr(config, "pad_token_id", None) is None:
                known = getattr(text_config, "pad_token_id", None)
                config.pad_token_id = -1 if known is None else known

    @property
    def replacement_ids(self) -> list[int | None]:
        """The token ids that a game may insert into a text."""
        return [self.mask_id, self.empty_id]

    @torch.no_grad()
    def try_fast_path(self, x: Tensor, output: Callable[[Tensor], Tensor]) -> None:
        """Switches to the packed implementation, if there is one and it matches the model on the texts `x`.

        `output` maps logits to the explained output.
        """
        if not can_be_packed(self.model):
            return
        expected = output(self.logits(x))
        try:
            if not reproduces(output(self.logits(x, PackedClassifier(self.model, False).eval())), expected):
                raise ArithmeticError("it disagrees with the model")
            self.packed = PackedClassifier(self.model, self.bf16).eval()
        except Exception as error:
            warn(f"the transformer's fast path is not used ({describe(error)[:200]}).")

    def forward(self, x: Tensor) -> Tensor:
        with nullcontext() if self.packed else self.precision():
            return self.logits(x, self.packed)

    def logits(self, x: Tensor, packed: PackedClassifier | None = None) -> Tensor:
        """Computes logits with `packed`, or else with the model, which is float32 outside `precision`."""
        x = x.long()
        if (is_empty := (x[..., OWNER] == PADDING).all(1)).any():
            x = x.clone()
            x[is_empty, 0] = x.new_tensor([self.empty_id, 0, 0])
        indices, logits = [], []
        for pack in self.packs(x):
            indices += [rows for rows, _ in pack]
            if packed:
                logits.append(packed([texts[..., ID] for _, texts in pack]))
            else:
                logits += [self.outputs(texts).logits.float() for _, texts in pack]
        return torch.cat(logits)[torch.cat(indices).argsort()]

    def packs(self, x: Tensor) -> Iterator[list[tuple[Tensor, Tensor]]]:
        """Splits `x` into forward passes, each a list of (row indices [n], tokens [n, length, 3]).

        Padding is removed from any position in a text.
        """
        present = x[..., OWNER] != PADDING
        capacity = _GPU_TOKENS if x.is_cuda else _CPU_TOKENS_PER_THREAD * torch.get_num_threads()
        # BART rejects a batch whose texts contain its end token different numbers of times.
        ends = ((x[..., ID] == (self.end_id or -1)) & present).sum(1)
        kinds, order = (present.sum(1) * (x.shape[1] + 1) + ends).sort(stable=True)
        distinct, counts = (each.tolist() for each in kinds.unique_consecutive(return_counts=True))
        pack: list[tuple[Tensor, Tensor]] = []
        size = 0
        for kind, alike in zip(distinct, order.split(counts), strict=True):
            length = kind // (x.shape[1] + 1)
            for rows in alike.split(max(1, capacity // length)):
                if pack and size + len(rows) * length > capacity:
                    yield pack
                    pack, size = [], 0
                pack.append((rows, x[rows][present[rows]].view(len(rows), length, 3)))
                size += len(rows) * length
        yield pack

    def outputs(self, texts: Tensor, **options: Any) -> Any:
        """Returns the model's raw output for unpadded texts [n, length, 3]."""
        types = {"token_type_ids": texts[..., TYPE]} if self.takes_types else {}
        ids = texts[..., ID].contiguous()
        return self.model(
            input_ids=ids, attention_mask=torch.ones_like(ids), return_dict=True, **types, **options
        )

    def precision(self) -> torch.autocast:
        """Returns the autocast context for the model, which is enabled only with `bf16`."""
        return torch.autocast(next(self.parameters()).device.type, torch.bfloat16, enabled=self.bf16)

    def differentiable_part(self, task: Task) -> EmbeddedTexts:
        """Returns the model as a function of embeddings, since token ids have no gradient."""
        return EmbeddedTexts(task)


def empty_text_id(tokenizer: Any) -> int | None:
    """Returns the token that represents an empty text, such as the start token of GPT-2."""
    choices = tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id
    return next((each for each in choices if each is not None), None)
