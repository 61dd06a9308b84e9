"""Chooses which pairs to evaluate."""

import torch
from torch import Tensor

from bones.explainers.traditional.odd_gp.process import JITTER, GaussianProcess


def extend_design(
    process: GaussianProcess, candidates: Tensor, tie_breaks: Tensor, chosen: Tensor, count: int
) -> Tensor:
    """Extends `chosen` [B, n], which index the signs `candidates` [B, c, d], to [B, count].

    Each step takes the pair that most lowers the summed posterior variance of the Shapley values. That
    needs no evaluation, only a step of a pivoted Cholesky factorisation. `tie_breaks` [B, c] is nearly 1, and
    settles ties that rounding would otherwise decide.
    """
    each = torch.arange(len(candidates), device=candidates.device)
    with_values = process.shapley_sections(candidates)
    variance = process.odd_variance(candidates)
    floor = 10 * JITTER * variance.mean(1, keepdim=True)
    variance, tie_breaks = variance + floor, tie_breaks.clone()
    factor = candidates.new_zeros(len(candidates), count, candidates.shape[1])
    picks = []
    for step in range(count):
        if step < chosen.shape[1]:
            pick = chosen[:, step]
        else:
            pick = ((with_values.square().sum(2) / variance + 1e-300) * tie_breaks).argmax(1)
        prior = process.parts(candidates[each, pick, None], candidates)[0]
        deviation = variance[each, pick, None].sqrt()
        column = (prior - factor[each, :step, pick][:, None] @ factor[:, :step])[:, 0] / deviation
        factor[:, step] = column
        with_values.baddbmm_(column[..., None], (with_values[each, pick] / deviation)[:, None], alpha=-1)
        variance = torch.maximum(variance - column.square(), floor)
        tie_breaks[each, pick] = -1
        picks.append(pick)
    return torch.stack(picks, dim=1)
