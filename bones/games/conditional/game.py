"""The game in which each draw of a distribution imputes the removed columns."""

from typing import Self

import torch
from torch import Tensor

from bones.games.conditional.distribution import Distribution
from bones.games.imputed import ImputedGame
from bones.games.players import Players
from bones.models.model import Model

_ROWS_AT_ONCE, _CELLS_AT_ONCE = 2**14, 2**23


class DrawsGame(ImputedGame, classwise=True):
    """Estimates E[f(X) | x_S] by that many `draws` of the `distribution`, each of which is a component."""

    def __init__(
        self, model: Model, distribution: Distribution, draws: int, players: Players, device: torch.device
    ) -> None:
        self.distribution, self._draws = distribution, torch.arange(draws)
        background = distribution.whole_rows(draws, columns := len(players.owners())).to(device)
        super().__init__(model, background, _ROWS_AT_ONCE, players)
        self._coalitions_at_once = max(1, _CELLS_AT_ONCE // columns**2)  # Each has a matrix of its own.

    def with_components(self, indices: Tensor) -> Self:
        part = super().with_components(indices)
        part._draws = self._draws[indices.cpu()]
        return part

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        return self.component_mean(self._outputs(x, keep, self._draws.expand(*keep.shape[:2], -1)), 2)

    def _evaluate_component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        return self._outputs(x, keep, self._draws[index.cpu(), None])[:, :, 0]

    def _outputs(self, x: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        """Returns the outputs [B, M, K, C] of the `draws` [B, M, K]. They are imputed on the CPU."""
        kept = self.named_players.kept_inputs(keep).cpu()
        known, kept = torch.where(kept, x.cpu()[:, None], 0).flatten(0, 1), kept.flatten(0, 1)
        chunks = (each.split(self._coalitions_at_once) for each in (known, kept, draws.flatten(0, 1)))
        imputed = torch.cat([self.distribution.impute(*each) for each in zip(*chunks, strict=True)])
        rows = torch.where(kept[:, None], known[:, None], imputed).to(x.device)
        return self._outputs_on(rows, self._model).unflatten(0, keep.shape[:2])
