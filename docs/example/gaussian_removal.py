from dataclasses import dataclass

import numpy as np
import torch

from bones import BonesError, Removal, RemovalContext


@dataclass
class Gaussian(Removal):
    """Draws the removed columns from a multivariate normal distribution, conditional on the kept ones."""

    pairs: int = 16
    ridge: float = 1e-6

    def validate(self, context: RemovalContext) -> None:
        if context.train.isnan().any() or context.x.isnan().any():
            raise BonesError("Gaussian removal needs a table without missing cells.")

    def components(self, context: RemovalContext) -> int:
        return 2 * self.pairs

    def prepare(self, context: RemovalContext, blackbox: object) -> None:
        covariance = context.train.T.cov()
        covariance += self.ridge * covariance.diag().clamp(min=1e-12).diag()
        noise = np.random.default_rng(context.seed).normal(size=(self.pairs, len(covariance)))
        deviations = torch.from_numpy(noise) @ torch.linalg.cholesky(covariance).T
        draws = context.train.mean(0) + torch.cat([deviations, -deviations])
        self.draws, self.covariance = draws.to(context.device), covariance.to(context.device)

    def impute(self, x: torch.Tensor, keep: torch.Tensor, component: torch.Tensor) -> torch.Tensor:
        """Shifts an unconditional draw by the regression of all columns on the kept ones."""
        draws = self.draws[component]
        among_kept = self.covariance * (keep[:, :, None] & keep[:, None]) + (~keep).diag_embed()
        return draws + torch.linalg.solve(among_kept, (x - draws) * keep) @ self.covariance
