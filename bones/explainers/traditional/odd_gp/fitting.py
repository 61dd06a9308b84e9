"""Fits the kernel to one instance's evaluations, by marginal likelihood under a prior."""

import torch
from torch import Tensor

from bones.explainers.traditional.odd_gp.process import GaussianProcess, cholesky

_STEPS = 12
_LEARNING_RATE = 0.4
_MOST_PAIRS = 256
# Prior deviations, chosen on problem seed 0: of the three overall settings, and of each player's own two.
_OVERALL, _OWN_RATE, _OWN_DIRECTION = 1.5, 0.7, 0.7
_TINY = 1e-30


def fit_process(signs: Tensor, odd: Tensor, even: Tensor, rough: Tensor) -> GaussianProcess:
    """From the game's odd and even parts [B, n] at `signs` [B, n, d], and `rough` Shapley values [B, d].

    The prior expects players with large values to interact most, and the game to bend along the values.
    The even part has no bearing on Shapley values, but it doubles the evidence about the kernel.
    """
    signs, odd, even = (each[:, :_MOST_PAIRS] for each in (signs, odd, even))
    even = even - even.mean(1, keepdim=True)
    players = signs.shape[2]
    relative = rough / (rough.abs().mean(1, keepdim=True) + _TINY)

    def process_at(point: Tensor) -> GaussianProcess:
        overall, own_rate, own_direction = point.split([3, players, players], dim=1)
        contrast, roughness, bend = overall.split(1, dim=1)
        shares = ((relative.abs() + 0.1).log() * (1 + contrast / 2)).softmax(1)
        direction = relative + own_direction * (relative.abs() + 0.3) / 4
        rates = shares * (roughness + own_rate).exp()
        return GaussianProcess(rates, 1.5 * (bend / 2).exp() * direction / players)

    deviations = signs.new_tensor([_OVERALL] * 3 + [_OWN_RATE] * players + [_OWN_DIRECTION] * players)
    point = signs.new_zeros(len(signs), len(deviations), requires_grad=True)
    optimizer = torch.optim.Adam([point], betas=(0.7, 0.9), eps=1e-3)
    with torch.enable_grad():
        for step in range(_STEPS):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 2 * (1 - step / _STEPS))
            point.grad = point.detach() / deviations.square()
            covariances = process_at(point).parts(signs, signs)
            slopes = [_misfit_gradient(*pair) for pair in zip(covariances, (odd, even), strict=True)]
            torch.autograd.backward(covariances, slopes)
            optimizer.step()
    return process_at(point.detach())


@torch.no_grad()
def _misfit_gradient(covariance: Tensor, observed: Tensor) -> Tensor:
    """Of (n / 2) log(y' K^-1 y) + (1 / 2) log det K, the negative log-likelihood at K's best scale, in K."""
    inverse = torch.cholesky_inverse(cholesky(covariance))
    coefficients = inverse @ observed[..., None]
    fit = observed[:, None] @ coefficients + _TINY
    return (inverse - observed.shape[1] / fit * coefficients * coefficients.mT) / 2
