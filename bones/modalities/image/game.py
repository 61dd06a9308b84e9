"""The game on an image, however its regions are removed."""

import torch
from torch import Tensor

from bones.games.masked import MaskedGame
from bones.games.players import Players
from bones.models.model import Model
from bones.support.runtime import images_at_once

_CPU_ROWS, _GPU_ROWS = 128, 4096


class ImageGame(MaskedGame, classwise=True):
    """The empty coalition's value is the same for every image, so it is computed once, on `blank`."""

    def __init__(self, model: Model, players: Players, classes: int, blank: Tensor) -> None:
        super().__init__(model, players, classes)
        self.chunk_rows = self.checkpoint_rows = _GPU_ROWS if blank.is_cuda else _CPU_ROWS
        self.largest_batch = images_at_once(blank.device)
        self.gradient_rows = self.largest_batch // 2
        self._empty = self(blank, torch.zeros(1, 1, self.players, dtype=torch.bool, device=blank.device))[0]
        self.meter.restart()

    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Costs one model row per instance."""
        full = torch.ones(len(x), 1, self.players, dtype=torch.bool, device=x.device)
        return self._empty.repeat(len(x), 1), self(x, full)[:, 0]

    def batch_size(self, rows_per_instance: float) -> int:
        return max(1, min(self.largest_batch, int(self.chunk_rows / max(1, rows_per_instance))))
