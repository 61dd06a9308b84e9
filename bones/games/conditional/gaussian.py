"""A multivariate normal distribution with a shrunk covariance, and a Gaussian copula."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bones.games.conditional.distribution import Distribution, even_normals
from bones.support.errors import BonesError

# The least shrinkage keeps the covariance of duplicated columns invertible, and changes nothing else.
_SHRINKAGES = torch.cat(
    [torch.logspace(-10, -2, 17, dtype=torch.float64), torch.linspace(0.02, 1, 50).double()]
)
_FOLDS, _MOST_QUANTILES = 5, 2048
_FARTHEST = 50  # No normal row has this squared Mahalanobis distance for each column.
_CHANCE_DISTANCE = 3.5  # Few normal samples have a larger `distance` in `quantiles_of`.


@dataclass(frozen=True)
class Gaussian(Distribution):
    """Columns have a `mean` and a `scale` [D], and a `correlation` [D, D]. `noise` [b, D] is standard normal.

    A draw z of the whole row becomes a conditional one as z + C[:, S] C[S, S]^-1 (x - z)[S].
    """

    mean: Tensor
    scale: Tensor
    correlation: Tensor
    noise: Tensor

    kind = "gaussian"

    @classmethod
    def fitted(cls, rows: Tensor, draws: int, rng: np.random.Generator) -> "Gaussian":
        """Fits the rows [n, D]. A constant column is imputed exactly, and tells nothing about the others."""
        is_constant = (rows == rows[0]).all(0)
        mean = rows.mean(0).where(~is_constant, rows[0])
        scale = _deviation((rows - mean).T)
        correlation = torch.eye(rows.shape[1], dtype=torch.float64)
        if len(varying := (~is_constant).nonzero()[:, 0]):
            correlation[varying[:, None], varying] = shrunk_correlation(((rows - mean) / scale)[:, varying])
        return cls(mean, scale, correlation, even_normals(draws, rows.shape[1], rng))

    def impute(self, x: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        _require_numbers(x, keep, self.kind)
        whole = (self.noise @ torch.linalg.cholesky(self.correlation).T)[draws]
        gaps = (self.standardised(x, keep)[:, None] - whole) * keep[:, None]
        return self.mean + self.scale * (whole + regressed(self.correlation, keep, gaps))

    def standardised(self, x: Tensor, keep: Tensor) -> Tensor:
        """Returns `x` [N, D] in units of the scale, with zeros for removed and constant columns."""
        return ((x - self.mean) / self.scale).where(keep & (self.scale > 0), 0)


def _deviation(gaps: Tensor) -> Tensor:
    """Returns the standard deviations [D] of centred columns [D, n], whose squares may overflow."""
    largest = gaps.abs().amax(1)
    return largest * (gaps / largest[:, None]).nan_to_num().norm(dim=1) / (gaps.shape[1] - 1) ** 0.5  # type: ignore[no-any-return]


def _require_numbers(x: Tensor, keep: Tensor, kind: str) -> None:
    if (keep & ~x.isfinite()).any():
        raise BonesError(
            f"A row has a missing or infinite cell, which the {kind} distribution cannot condition on. "
            "Fit the explainer with conditional='forest'."
        )


def regressed(correlation: Tensor, keep: Tensor, values: Tensor) -> Tensor:
    """Predicts all columns [N, K, D] from the `keep` [N, D] of `values` [N, K, D], whose others are 0."""
    factor = torch.linalg.cholesky((correlation * (keep[:, :, None] & keep[:, None])) + (~keep).diag_embed())
    if values.shape[1] <= values.shape[2]:
        return torch.cholesky_solve(values.mT, factor).mT @ correlation
    return values @ torch.cholesky_solve(correlation * keep[:, :, None], factor)


def conditional_covariance(correlation: Tensor, keep: Tensor) -> Tensor:
    """Returns the covariance [N, D, D] of standardised columns, given the `keep` [N, D] ones."""
    return correlation - regressed(correlation, keep, correlation * keep[:, None])


def shrunk_correlation(scores: Tensor) -> Tensor:
    """Shrinks the correlation of standardised rows [n, D] to the identity, as far as held-out rows favour.

    Ledoit and Wolf's formula would pull a duplicate away from its twin if the other columns are independent.
    The likelihood of held-out rows forbids that. Each row's loss is capped, since one outlier or one rare
    flag would otherwise erase the correlations of all columns.
    """
    loss, fold = torch.zeros_like(_SHRINKAGES), torch.arange(len(scores)) % _FOLDS
    for each in range(_FOLDS):
        train, held_out = scores[fold != each], scores[fold == each]
        variances, axes = torch.linalg.eigh(train.T @ train / len(train))
        shrunk = torch.lerp(variances.clamp(min=0), scores.new_ones(1), _SHRINKAGES[:, None])
        distances = (held_out @ axes).square() @ shrunk.reciprocal().T
        loss += shrunk.log().sum(1) + distances.clamp(max=_FARTHEST * len(axes)).mean(0)
    sample = scores.T @ scores / (len(scores) - 1)
    return torch.lerp(sample, torch.eye(len(sample), dtype=torch.float64), _SHRINKAGES[loss.argmin()])


@dataclass(frozen=True)
class Copula(Distribution):
    """The columns' normal `scores` are jointly Gaussian. `quantiles` [D, Q] holds sorted cells."""

    quantiles: Tensor
    scores: Gaussian

    kind = "copula"

    @classmethod
    def fitted(cls, rows: Tensor, draws: int, rng: np.random.Generator) -> "Copula":
        """Fits the rows [n, D]."""
        quantiles = quantiles_of(rows)
        fit = Gaussian.fitted(normal_scores(quantiles, rows), draws, rng)
        # Ties narrow the scores, and only standard normal ones map back to each column's distribution.
        return cls(quantiles, Gaussian(0 * fit.mean, (fit.scale > 0).double(), fit.correlation, fit.noise))

    def impute(self, x: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        _require_numbers(x, keep, self.kind)
        return cells_at(self.quantiles, self.scores.impute(normal_scores(self.quantiles, x), keep, draws))


def quantiles_of(rows: Tensor) -> Tensor:
    """Returns each column's quantiles [D, Q] at evenly spaced ranks. Each is a cell of `rows` [n, D].

    A sample's tails are noisy, so they are pulled towards a normal distribution's, as far as chance alone
    could explain the difference.
    """
    count, known = min(len(rows), _MOST_QUANTILES), (~rows.isnan()).sum(0)[:, None]
    ranks = (torch.arange(count).double() + 0.5) / count
    observed = rows.T.sort(1).values.gather(1, (ranks * known).long()).contiguous()
    mean = observed.mean(1, keepdim=True)
    scale = _deviation(observed - mean)[:, None]
    normal = mean + scale * torch.special.ndtri(ranks)
    distance = known * ((observed - normal) / scale).square().mean(1, keepdim=True)
    wanted = torch.lerp(observed, normal, (_CHANCE_DISTANCE / distance).nan_to_num().clamp(max=1))
    midpoints = (observed[:, 1:] + observed[:, :-1]) / 2
    return observed.gather(1, torch.searchsorted(midpoints, wanted))


def cells_at(quantiles: Tensor, scores: Tensor) -> Tensor:
    """Maps normal scores [..., D] to the observed `quantiles` [D, Q], so that whole numbers stay whole."""
    columns, count = quantiles.shape
    positions = (torch.special.ndtr(scores) * count).long().clamp(max=count - 1)
    return quantiles.take(positions + count * torch.arange(columns))


def normal_scores(quantiles: Tensor, rows: Tensor) -> Tensor:
    """Maps cells [N, D] to normal scores by their mid-ranks among the `quantiles` [D, Q], and NaN to 0."""
    cells, count = rows.T.contiguous(), quantiles.shape[1]
    ranks = (
        torch.searchsorted(quantiles, cells) + torch.searchsorted(quantiles, cells, right=True)
    ).double() / 2
    return torch.special.ndtri(ranks.clamp(0.5, count - 0.5) / count).T.where(~rows.isnan(), 0)  # type: ignore[no-any-return]
