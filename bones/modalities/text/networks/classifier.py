"""A transformers classifier on texts as tensors. Texts of one length go together, so none is padded."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from bones.explainers.base import Task
from bones.games.trial import reproduces
from bones.modalities.text.networks.embeddings import EmbeddedTexts
from bones.modalities.text.networks.packed import PackedClassifier, can_be_packed
from bones.modalities.text.tokens import ID, OWNER, PADDING, TYPE
from bones.support.console import warn
from bones.support.errors import describe

_CPU_TOKENS_PER_THREAD = 512
_GPU_TOKENS = 2**17


class TextClassifier(nn.Module):
    """Texts [N, L, 3] of up to `longest` tokens -> logits [N, C]. With `bf16`, in mixed precision."""

    def __init__(self, model: Any, tokenizer: Any, longest: int, bf16: bool) -> None:
        super().__init__()
        self.model, self.longest, self.bf16 = model, longest, bf16
        self.packed: PackedClassifier | None = None
        self.takes_types = "token_type_ids" in tokenizer.model_input_names
        self.mask_id, self.end_id = tokenizer.mask_token_id, tokenizer.eos_token_id
        self.empty_id = stand_in_for_nothing(tokenizer)
        # GPT-2 takes no batch without a padding id. A composite model keeps that in its text config.
        for config in (text_config := model.config.get_text_config(), model.config):
            if getattr(config, "pad_token_id", None) is None:
                known = getattr(text_config, "pad_token_id", None)
                config.pad_token_id = -1 if known is None else known

    @property
    def stand_ins(self) -> list[int | None]:
        """The ids that a game may put into a text."""
        return [self.mask_id, self.empty_id]

    @torch.no_grad()
    def try_fast_path(self, x: Tensor, output: Callable[[Tensor], Tensor]) -> None:
        """Takes the packed form of the model, if it has one and that reproduces the model on the texts `x`.

        `output` turns logits into the number that is explained.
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
        """From the `packed` form, or else from the model itself, which is in float32 outside `precision`."""
        x = x.long()
        if (is_empty := (x[..., OWNER] == PADDING).all(1)).any():
            x = x.clone()
            x[is_empty, 0] = x.new_tensor([self.empty_id, 0, 0])
        places, logits = [], []
        for pack in self.packs(x):
            places += [rows for rows, _ in pack]
            if packed:
                logits.append(packed([texts[..., ID] for _, texts in pack]))
            else:
                logits += [self.outputs(texts).logits.float() for _, texts in pack]
        return torch.cat(logits)[torch.cat(places).argsort()]

    def packs(self, x: Tensor) -> Iterator[list[tuple[Tensor, Tensor]]]:
        """As much of `x` as suits one pass, in groups of their rows [n] and their tokens [n, length, 3].

        Padding may lie anywhere in a text.
        """
        present = x[..., OWNER] != PADDING
        room = _GPU_TOKENS if x.is_cuda else _CPU_TOKENS_PER_THREAD * torch.get_num_threads()
        # BART refuses a batch whose texts spell out its end token different numbers of times.
        ends = ((x[..., ID] == (self.end_id or -1)) & present).sum(1)
        kinds, order = (present.sum(1) * (x.shape[1] + 1) + ends).sort(stable=True)
        distinct, counts = (each.tolist() for each in kinds.unique_consecutive(return_counts=True))
        pack: list[tuple[Tensor, Tensor]] = []
        size = 0
        for kind, alike in zip(distinct, order.split(counts), strict=True):
            length = kind // (x.shape[1] + 1)
            for rows in alike.split(max(1, room // length)):
                if pack and size + len(rows) * length > room:
                    yield pack
                    pack, size = [], 0
                pack.append((rows, x[rows][present[rows]].view(len(rows), length, 3)))
                size += len(rows) * length
        yield pack

    def outputs(self, texts: Tensor, **options: Any) -> Any:
        """What the model itself returns for texts without padding [n, length, 3]."""
        types = {"token_type_ids": texts[..., TYPE]} if self.takes_types else {}
        ids = texts[..., ID].contiguous()
        return self.model(
            input_ids=ids, attention_mask=torch.ones_like(ids), return_dict=True, **types, **options
        )

    def precision(self) -> torch.autocast:
        """The context in which the model runs: bf16 autocast, or none."""
        return torch.autocast(next(self.parameters()).device.type, torch.bfloat16, enabled=self.bf16)

    def differentiable_part(self, task: Task) -> EmbeddedTexts:
        """No gradient reaches a token's id, so the explainers that need one start from its embedding."""
        return EmbeddedTexts(task)


def stand_in_for_nothing(tokenizer: Any) -> int | None:
    """The token that a model is given in place of no tokens at all, as GPT-2 is before it writes."""
    choices = tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id
    return next((each for each in choices if each is not None), None)
