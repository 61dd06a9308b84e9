"""Computes an answer's log-probabilities after many prompts, plainly or with their prefixes shared."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ids = list[int]

_BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}
# Every token of a pass over the tree attends to all others, if only through a mask, so passes are short.
_TREE_TOKENS = {"cpu": 256, "cuda": 2048}
_LOGIT_ROWS = 256


@torch.no_grad()
def plain_scores(model: Any, prompts: Sequence[Ids], answer: Ids) -> Tensor:
    """Returns the log-probabilities [M, T] of the `answer`'s T tokens after each of M `prompts`.

    Prompts of similar length share a batch. A causal model never looks ahead, so padding goes at the end.
    """
    device, scores = model.device, torch.empty(len(prompts), len(answer), dtype=torch.float64)
    waiting = sorted(range(len(prompts)), key=lambda index: len(prompts[index]), reverse=True)
    can_skip_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
    while waiting:
        length = len(prompts[waiting[0]]) + len(answer)
        size = max(1, _BATCH_TOKENS.get(device.type, 1024) // length)
        batch, waiting = waiting[:size], waiting[size:]
        rows = [(prompts[index] + answer + answer[-1:] * length)[: length - 1] for index in batch]
        ids, needed = torch.tensor(rows, device=device), length - len(prompts[batch[-1]])
        options = {"logits_to_keep": needed} if can_skip_logits else {}
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, **options).logits
        for index, row in zip(batch, logits, strict=True):
            scores[index] = _log_probabilities(row[len(prompts[index]) - length :][: len(answer)], answer)
    return scores


@torch.no_grad()
def shared_scores(model: Any, prompts: Sequence[Ids], answer: Ids) -> Tensor:
    """Returns what `plain_scores` does, but encodes each distinct prefix once.

    The prompts form a tree of tokens, which is walked depth first. A pass takes the next tokens of the walk,
    and a mask lets each attend to its ancestors. The key-value cache then keeps only the last token's
    ancestors, so it never holds more than one prompt and one pass.
    """
    from transformers import DynamicCache

    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    nodes, device = _tree([prompts[index] for index in order], answer), model.device
    cache, path, scores = DynamicCache(), torch.empty(0, nodes.shape[1], dtype=torch.long), []
    # transformers is renaming this argument.
    cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    for new in torch.from_numpy(nodes).split(_TREE_TOKENS.get(device.type, 256)):
        seen = torch.cat([path, new])
        tokens, depth, first, _, predicted = new.T
        _, seen_depth, seen_first, seen_last, _ = seen.T
        is_ancestor = (seen_depth <= depth[:, None]) & (seen_first <= first[:, None])
        is_ancestor &= first[:, None] <= seen_last
        mask = torch.zeros(is_ancestor.shape, dtype=model.dtype, device=device)
        mask.masked_fill_(~is_ancestor.to(device), torch.finfo(model.dtype).min)
        (scored,) = torch.where(predicted >= 0)
        logits = model(
            input_ids=tokens[None].to(device),
            position_ids=depth[None].to(device),
            attention_mask=mask[None, None],
            logits_to_keep=scored.to(device),
            use_cache=True,
            **{cache_name: cache},
        ).logits[0]
        scores.append(_log_probabilities(logits, predicted[scored].tolist()))
        path, kept = seen[is_ancestor[-1]], is_ancestor[-1].nonzero()[:, 0].to(device)
        layer: Any
        for layer in cache.layers:
            layer.keys, layer.values = layer.keys[:, :, kept], layer.values[:, :, kept]
    return torch.cat(scores).view(len(prompts), -1)[torch.tensor(order).argsort()]


def _tree(prompts: Sequence[Ids], answer: Ids) -> NDArray[np.int64]:
    """Lists the nodes [N, 5] of the tree of sorted `prompts`, each followed by the `answer`, depth first.

    A node has its token, its position, the first and the last prompt that pass through it, and the token of
    the answer that it predicts, or -1. A node that predicts a token belongs to one prompt alone.
    """
    nodes, last = [], np.full(max(map(len, prompts)) + len(answer), len(prompts) - 1)
    for number, prompt in reversed(list(enumerate(prompts))):
        shared = _common_length(prompts[number - 1][:-1], prompt[:-1]) if number else 0
        tokens, predicted = prompt + answer[:-1], [-1] * (len(prompt) - 1) + answer
        depths = np.arange(len(tokens))
        nodes.append(np.column_stack([tokens, depths, 0 * depths + number, last[depths], predicted])[shared:])
        last[shared:] = number - 1
    return np.concatenate(nodes[::-1])


def _common_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    return next((at for at in range(length) if first[at] != second[at]), length)


def _log_probabilities(logits: Tensor, tokens: Ids) -> Tensor:
    """Selects each token [T] from its `logits` [T, vocabulary]. Float64 keeps a sure token's log below 0."""
    chosen = torch.tensor(tokens, dtype=torch.long, device=logits.device)[:, None]
    blocks = zip(logits.split(_LOGIT_ROWS), chosen.split(_LOGIT_ROWS), strict=True)
    return torch.cat([block.double().log_softmax(1).gather(1, ids)[:, 0] for block, ids in blocks]).cpu()
