"""A model that is explained, and the recipes that make one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from bones.errors import BonesError
from bones.games.model import Model
from bones.networks.link import Link


@dataclass(frozen=True)
class BlackBox:
    """A frozen `network` on instances [N, ...], and the `link` that says what it returns.

    `digest` identifies it, `accuracy` is on the validation split (under regression, R2), and `traits` are
    what a reader of its runs should know and its settings do not tell.
    """

    network: nn.Module
    digest: str = ""
    accuracy: float | None = None
    traits: Mapping[str, str] = field(default_factory=dict)
    link: Link = field(default_factory=Link)

    def model(self, output: str) -> Model:
        """The black box as a function from instances to one of its outputs."""
        return Model(self.network, output, link=self.link)

    @torch.no_grad()
    def predicted_classes(self, x: Tensor) -> Tensor:
        """The index of each instance's largest output: [N]."""
        outputs = self.model("probability" if self.link.returns == "probabilities" else "logit")(x)
        if outputs.isnan().any():
            raise BonesError("The model returned NaN for some of the validation instances.")
        return outputs.argmax(1)

    def build(self, dataset: Any, seed: int, device: torch.device) -> "BlackBox":
        """A black box that is in memory already serves as its own recipe."""
        return self


class BlackBoxRecipe(Protocol):
    """What a black box's `_target_` makes. It is for tables, unless it names another `modality`."""

    def build(self, dataset: Any, seed: int, device: torch.device) -> BlackBox:
        """Trains the model on `dataset`, or loads it. The caller moves it to `device` afterwards."""
