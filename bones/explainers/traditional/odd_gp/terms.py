"""The Fourier terms of a game's odd part: one player's sign, or the product of three players' signs.

A term is stored as three indices, where the index d means no player.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

ROUNDING = 1e-28
"""The lower bound on the residual variance of an odd part whose largest value is 1."""


def single_terms(signs: Tensor) -> Tensor:
    """Returns the d single-player terms [d, 3], for signs [n, d]."""
    terms = torch.full((signs.shape[1], 3), signs.shape[1], device=signs.device)
    terms[:, 0] = torch.arange(len(terms), device=signs.device)
    return terms


def term_columns(signs: Tensor, terms: Tensor) -> Tensor:
    """Evaluates `terms` [p, 3] at `signs` [n, d], and returns [n, p]."""
    factors = torch.cat([signs.T, torch.ones_like(signs.T[:1])])
    return (factors[terms[:, 0]] * factors[terms[:, 1]] * factors[terms[:, 2]]).T


def term_members(terms: Tensor, players: int) -> Tensor:
    """Returns the indicator matrix [p, d] of each term's players."""
    return (terms[:, :, None] == torch.arange(players, device=terms.device)).any(1).double()


def term_shapley(terms: Tensor, coefficients: Tensor, players: int) -> Tensor:
    """Returns the values [d]. A term's total is twice its coefficient, and its players share it equally."""
    members = term_members(terms, players)
    return (2 * coefficients / members.sum(1)) @ members


@dataclass
class TermRegression:
    """Bayesian regression of `odd` [n] on the terms' `columns` [n, p], with prior `variances` [p].

    The residuals are treated as noise. `weighted` and `weighted_odd` are `columns` and `odd` multiplied by
    the inverse correlation of the noise, and `gram` [p, p] is the product of `columns` and `weighted`.
    """

    columns: Tensor
    odd: Tensor
    weighted: Tensor
    weighted_odd: Tensor
    gram: Tensor
    variances: Tensor
    noise: Tensor

    def refit(self) -> None:
        """Updates the `coefficients` [p] and the `residuals` [n], and then the noise variance."""
        ridge = (self.noise / self.variances).maximum(1e-15 * self.gram.diagonal())
        self.factor = torch.linalg.cholesky(self.gram + ridge.diag())
        inverse = torch.cholesky_inverse(self.factor)
        self.coefficients = inverse @ (self.odd @ self.weighted)
        # This is the fraction of each coefficient that the data determine, as opposed to the prior.
        self._determined = (1 - inverse.diagonal() * ridge).clamp(1e-12, 1 - 1e-15)
        self.residuals = self.odd - self.columns @ self.coefficients
        misfit = self.residuals @ (self.weighted_odd - self.weighted @ self.coefficients)
        self.noise = (misfit / (len(self.odd) - self._determined.sum()).clamp(min=1)).clamp(min=ROUNDING)

    def evidence(self) -> Tensor:
        """Returns each coefficient's squared z-score [p], as it would be without its own prior."""
        return self.coefficients.square() / (self.variances * self._determined * (1 - self._determined))

    def likeliest_variances(self) -> Tensor:
        """Returns the prior variances [p] after one step of MacKay's marginal likelihood update."""
        return (self.coefficients.square() / self._determined).clamp(min=ROUNDING**2)
