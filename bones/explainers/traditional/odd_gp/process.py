"""A Gaussian process over coalitions, whose Shapley values have a closed form.

Coalitions are signs u in {-1, 1}^d. The correlation between two of them is

    k(u, u') = exp(-(sum of the rates of the players on which they differ) - (w.u - w.u')^2 / 2).

The first term allows any interaction. The second favours games that are nonlinear in one direction w, as a
classifier's probability is in its logit. Each pair's value also has independent noise.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

JITTER = 1e-8
_MOST_NODES = 16
_GAUSSIAN_REACH = 8  # In standard deviations: exp(-32) is below what the jitter lets a solve amplify.


@dataclass(frozen=True)
class GaussianProcess:
    """One kernel per instance: `rates` and `direction` are [B, d], and the variance `noise` is [B, 1]."""

    rates: Tensor
    direction: Tensor
    noise: Tensor

    def correlations(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """Returns k(u, u') and k(u, -u'), each [B, n, m], for signs u [B, n, d] and u' [B, m, d].

        Their difference is the covariance of a game's odd part, and their sum is that of its even part.
        """
        along_first, along_second = (signs @ self.direction[..., None] for signs in (first, second))
        # Each exponent is a single product, in which only the `agreeing` columns change sign with u'.
        agreeing = torch.cat([first * self.rates[:, None] / 2, along_first], dim=2)
        own = -(self.rates.sum(1)[:, None, None] + along_first.square()) / 2
        others = [second, along_second, torch.ones_like(along_second), -along_second.square() / 2]
        same, opposite = (
            torch.cat([sign * agreeing, own, torch.ones_like(own)], dim=2) @ torch.cat(others, dim=2).mT
            for sign in (1, -1)
        )
        return same.exp_(), opposite.exp_()

    def odd_covariance(self, first: Tensor, second: Tensor) -> Tensor:
        """Returns the covariance [B, n, m] of the odd part, without the noise."""
        same, opposite = self.correlations(first, second)
        return same.sub_(opposite)

    def factor(self, covariance: Tensor) -> Tensor:
        """Adds the noise and a jitter to covariances [B, n, n], and returns their Cholesky factors."""
        diagonal = covariance.diagonal(dim1=1, dim2=2)
        diagonal += self.noise + JITTER * diagonal.mean(1, keepdim=True)
        return torch.linalg.cholesky(covariance)

    def of(self, instance: int) -> "GaussianProcess":
        """Returns one instance's kernel, as a batch of one."""
        return GaussianProcess(*(each[instance, None] for each in (self.rates, self.direction, self.noise)))

    def odd_variance(self, signs: Tensor) -> Tensor:
        """Returns the diagonal [B, n] of the odd covariance."""
        along = (signs @ self.direction[..., None])[..., 0]
        return -torch.expm1(-self.rates.sum(1, keepdim=True) - 2 * along.square())

    def shapley_sections(self, signs: Tensor) -> Tensor:
        """Returns the Shapley values [B, n, d] of each game u -> odd covariance of u with one of `signs`.

        As a Fourier integral, the Gaussian factor makes k a mixture of product games, in which player j
        contributes P_j if present and Q_j if absent. Such a game gives player i (P_i - Q_i) times the
        integral over t in [0, 1] of the others' product of t P_j + (1 - t) Q_j. Gauss-Legendre quadrature is
        exact for up to 31 players. With more players the integrand is no less smooth, so the number of nodes
        stays the same.
        """
        frequencies, masses = self._spectrum()
        nodes, weights = np.polynomial.legendre.leggauss(min(signs.shape[2] // 2 + 1, _MOST_NODES))
        t, weight = signs.new_tensor((nodes + 1) / 2), signs.new_tensor(weights / 2)
        phase = torch.exp(1j * self.direction[:, :, None, None] * frequencies[:, None])  # [B, d, F, 1]
        decay = (-self.rates).exp()[:, :, None, None]
        # The first d rows serve players who are in the section's coalition, the last d those who are not.
        present = torch.cat([phase, decay * phase], dim=1)
        absent = torch.cat([decay * phase.conj(), phase.conj()], dim=1)
        factors = t * present + (1 - t) * absent  # [B, 2 d, F, T]
        sides = torch.cat([signs > 0, signs < 0], dim=2).to(factors.dtype)

        products = (sides @ factors.log().flatten(2)).exp().unflatten(2, factors.shape[2:])
        shift = masses * torch.exp(-1j * (signs @ self.direction[..., None]) * frequencies)
        integrands = (products * shift[..., None] * weight).flatten(2)
        values = (sides * (integrands @ ((present - absent) / factors).flatten(2).mT)).real
        # Doubled, since the game u -> -k(-u, .) has the same Shapley values as u -> k(u, .).
        return 2 * values.unflatten(2, (2, -1)).sum(2)

    def covariance_with_values(self, signs: Tensor) -> Tensor:
        """Returns the covariance [B, n, d] of the noisy odd part at `signs` with each Shapley value."""
        return self.shapley_sections(signs) + self.noise[..., None] * shapley_weights(signs)

    def _spectrum(self) -> tuple[Tensor, Tensor]:
        """Returns frequencies and weights that write exp(-x^2 / 2) as cosines, for any x = w.u - w.u'."""
        step = 2 * math.pi / (2 * self.direction.abs().sum(1).max().item() + _GAUSSIAN_REACH)
        frequencies = torch.arange(0, _GAUSSIAN_REACH, step, dtype=self.rates.dtype, device=self.rates.device)
        density = torch.exp(-frequencies.square() / 2) / math.sqrt(2 * math.pi)
        return frequencies, step * density * (1 + (frequencies > 0))


def shapley_weights(signs: Tensor) -> Tensor:
    """Returns the weights [..., d] of the odd part at `signs` [..., d] in the Shapley value formula."""
    players, inside = signs.shape[-1], (signs > 0).sum(-1, keepdim=True)
    side = torch.where(signs > 0, inside, players - inside).double()  # The size of its coalition.
    return 2 * signs * (side.lgamma() + (players - side + 1).lgamma() - math.lgamma(players + 1)).exp()


def rough_shapley(process: GaussianProcess, signs: Tensor, odd: Tensor) -> Tensor:
    """Returns the Shapley values [B, d] of the process alone, given `odd` [B, n] at `signs` [B, n, d]."""
    coefficients = torch.cholesky_solve(odd[..., None], process.factor(process.odd_covariance(signs, signs)))
    return (coefficients * process.shapley_sections(signs)).sum(1)
