"""The black box as a game sees it."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from bones.games.meter import Meter
from bones.networks.scores import model_output

OUTPUTS = ("probability", "logit", "value")


@dataclass(frozen=True)
class Model:
    """A network's raw scores, or their softmax. Calls are differentiable, and every row is counted."""

    network: nn.Module
    output: str = "probability"
    meter: Meter = field(default_factory=Meter)

    def __call__(self, rows: Tensor) -> Tensor:
        """[N, ...] -> [N, C]"""
        self.meter.charge(len(rows))
        return model_output(self.network, rows, self.output)

    def link(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) if self.output == "probability" else logits
