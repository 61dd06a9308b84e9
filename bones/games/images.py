"""The game on an image, however its regions are removed."""

import torch
from torch import Tensor, nn

from bones.games.model import Model
from bones.games.surrogate import SurrogateGame

_CPU_ROWS, _GPU_ROWS = 128, 4096


class ImageGame(SurrogateGame):
    """`masked` maps (x, keep) to logits. With nothing kept it sees nothing of x, so `blank` will do."""

    def __init__(self, model: Model, masked: nn.Module, players: int, classes: int, blank: Tensor) -> None:
        super().__init__(model, masked, players, classes)
        self.chunk_rows = _GPU_ROWS if blank.is_cuda else _CPU_ROWS
        self._empty = self(blank, torch.zeros(1, 1, players, dtype=torch.bool, device=blank.device))[0]
        self.meter.restart()

    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """One model row per instance."""
        everyone = torch.ones(len(x), 1, self.players, dtype=torch.bool, device=x.device)
        return self._empty.repeat(len(x), 1), self(x, everyone)[:, 0]
