"""A distribution whose conditionals are known: latent classes, with categories and Gaussian columns."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bones.games.conditional.distribution import Distribution, even_normals, even_uniforms
from bones.games.conditional.gaussian import conditional_covariance, regressed


@dataclass(frozen=True)
class Known(Distribution):
    """A row belongs to one of G equally likely classes. Its C numbers come first, and then its categories.

    Within a class, the numbers are Gaussian with the `means` [G, C] and the `correlation` [C, C] of a Markov
    chain, and each category is independent, with the `shares` [G, categories, levels]. `noise` [b, C] and
    `uniforms` [b, 1 + categories] give the draws.
    """

    means: Tensor
    correlation: Tensor
    shares: Tensor
    noise: Tensor
    uniforms: Tensor

    kind = "known"

    def with_draws(self, draws: int, rng: np.random.Generator) -> "Known":
        """Returns the distribution with that many fixed draws."""
        noise = even_normals(draws, self.means.shape[1], rng)
        # The even points of two calls would be aligned, and the draws' classes tied to their numbers.
        uniforms = even_uniforms(draws, 1 + self.shares.shape[1], rng)[rng.permutation(draws)]
        return replace(self, noise=noise, uniforms=uniforms)

    @property
    def is_chain(self) -> bool:
        """Whether all columns form one Gaussian Markov chain, without classes or categories."""
        return len(self.means) == 1 and not self.shares.shape[1]

    def impute(self, x: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        (posterior, means, _), count = self.given(x, keep), self.means.shape[1]
        classes = _inverse_cdf(posterior[:, None], self.uniforms[draws, 0])
        whole = (self.noise @ torch.linalg.cholesky(self.correlation).T)[draws]
        residuals = whole - regressed(self.correlation, keep[:, :count], whole * keep[:, None, :count])
        numbers = means.take_along_dim(classes[..., None], dim=1) + residuals
        return torch.cat([numbers, _inverse_cdf(self.shares[classes], self.uniforms[draws, 1:])], dim=2)

    def given(self, x: Tensor, keep: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the classes' probabilities [N, G], means [N, G, C] and shares [N, G, ...] given `x`."""
        count, levels = self.means.shape[1], self.shares.shape[2]
        gaps = (x[:, None, :count] - self.means).where(keep[:, None, :count], 0)
        shifts = regressed(self.correlation, keep[:, :count], gaps)
        is_level = (x[:, count:, None] == torch.arange(levels))[:, None]
        is_kept = keep[:, None, count:, None]
        # The regression's prediction has the same Mahalanobis length as the kept cells.
        logs = -(shifts @ torch.linalg.inv(self.correlation) * shifts).sum(2) / 2
        logs += self.shares.log().where(is_level & is_kept, 0).sum((2, 3))
        return logs.softmax(1), self.means + shifts, torch.where(is_kept, is_level.double(), self.shares)

    def covariance(self, keep: Tensor) -> Tensor:
        """Returns the numbers' covariance [N, C, C] within a class, given the `keep` [N, D] columns."""
        return conditional_covariance(self.correlation, keep[:, : self.means.shape[1]])


def _inverse_cdf(shares: Tensor, uniforms: Tensor) -> Tensor:
    """Maps `uniforms` [...] to the indices of levels with the probabilities `shares` [..., levels]."""
    return (shares.cumsum(-1)[..., :-1] < uniforms[..., None]).sum(-1)
