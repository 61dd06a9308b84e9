"""Fits the kernel to one instance's evaluations, by marginal likelihood under a prior."""

import torch
from torch import Tensor

from bones.explainers.traditional.odd_gp.process import GaussianProcess

_SUM_OF_LEARNING_RATES = 4.8
_USUAL_LOG_NOISE = -7
# These prior standard deviations, of the four shared parameters and of each player's two, were chosen on
# problem seed 0.
_OVERALL, _OWN_RATE, _OWN_DIRECTION = 1.5, 0.7, 0.7
_TINY = 1e-30


def fit_process(signs: Tensor, odd: Tensor, even: Tensor, rough: Tensor, steps: int) -> GaussianProcess:
    """Fits the kernel to the game's `odd` and `even` parts [B, n] at `signs` [B, n, d].

    `rough` [B, d] are preliminary Shapley values. The prior expects players with large values to interact
    most, and the game to be nonlinear in the direction of the values. The even part does not affect Shapley
    values, but it doubles the evidence about the kernel.
    """
    even = even - even.mean(1, keepdim=True)
    players = signs.shape[2]
    relative = rough / (rough.abs().mean(1, keepdim=True) + _TINY)

    def process_at(point: Tensor) -> GaussianProcess:
        overall, own_rate, own_direction = point.split([4, players, players], dim=1)
        contrast, roughness, bend, noise = overall.split(1, dim=1)
        shares = ((relative.abs() + 0.1).log() * (1 + contrast / 2)).softmax(1)
        direction = relative + own_direction * (relative.abs() + 0.3) / 4
        rates = shares * (roughness + own_rate).exp()
        direction = 1.5 * (bend / 2).exp() * direction / players
        return GaussianProcess(rates, direction, (2 * noise + _USUAL_LOG_NOISE).exp())

    deviations = signs.new_tensor([_OVERALL] * 4 + [_OWN_RATE] * players + [_OWN_DIRECTION] * players)
    point = signs.new_zeros(len(signs), len(deviations), requires_grad=True)
    optimizer = torch.optim.Adam([point], betas=(0.7, 0.9), eps=1e-3)
    with torch.enable_grad():
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = _SUM_OF_LEARNING_RATES / steps * min(1, 2 * (1 - step / steps))
            point.grad = point.detach() / deviations.square()
            process = process_at(point)
            settings = process.rates, process.direction, process.noise
            torch.autograd.backward(settings, likelihood_gradients(process, signs, odd, even))
            optimizer.step()
    return process_at(point.detach())


@torch.no_grad()
def likelihood_gradients(
    process: GaussianProcess, signs: Tensor, odd: Tensor, even: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradients of the negative log-likelihood of both parts.

    They are with respect to the rates [B, d], the direction [B, d] and the noise [B, 1].
    """
    same, opposite = process.correlations(signs, signs)
    of_odd = _covariance_gradient(process.factor(same - opposite), odd)
    of_even = _covariance_gradient(process.factor(same + opposite), even)
    both = of_even + of_odd
    same, opposite = same.mul_(both), opposite.mul_(of_even.sub_(of_odd))
    sums = same.sum(2, keepdim=True) + opposite.sum(2, keepdim=True)
    mixed, direction = same.sub_(opposite) @ signs, process.direction[..., None]
    in_rates = ((mixed * signs).sum(1) - sums.sum(1)) / 2
    in_direction = 2 * signs.mT @ (mixed @ direction - sums * (signs @ direction))
    return in_rates, in_direction[..., 0], both.diagonal(dim1=1, dim2=2).sum(1, keepdim=True)


def _covariance_gradient(factor: Tensor, observed: Tensor) -> Tensor:
    """Returns the gradient in K of (n / 2) log(y' K^-1 y) + (1 / 2) log det K, the profile likelihood."""
    inverse = torch.cholesky_inverse(factor).mT
    coefficients = inverse @ observed[..., None]
    fit = observed[:, None] @ coefficients + _TINY
    return inverse.baddbmm_(observed.shape[1] / fit * coefficients, coefficients.mT, beta=0.5, alpha=-0.5)
