from dataclasses import dataclass

import torch

from bones import Output


@dataclass
class LogProbability(Output):
    """The logarithm of each class's probability, which is clipped at `floor`."""

    floor: float = 1e-12

    base = "probability"

    def transform(self, values: torch.Tensor) -> torch.Tensor:
        return values.clamp(min=self.floor).log()
