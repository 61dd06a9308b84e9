"""Models that do not return one logit per class, or are not torch modules at all."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bones.console import warn
from bones.errors import BonesError, describe

_CLIP = 1e-6


class Foreign(nn.Module):
    """A function of a float64 array [N, ...], as a module. No gradient passes through it."""

    def __init__(self, function: Callable[[NDArray[np.float64]], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, rows: Tensor) -> Tensor:
        try:
            outputs = self.function(rows.detach().cpu().numpy().copy())
            outputs = np.array(
                outputs.numpy(force=True) if isinstance(outputs, Tensor) else outputs, dtype=np.float64
            )
        except BonesError:
            raise
        except Exception as error:
            raise BonesError(f"The model failed on {len(rows):,} row(s): {describe(error)[:500]}") from error
        return torch.from_numpy(outputs).to(rows.device)


class Scores(nn.Module):
    """A `model` of [N] or [N, K] that `returns` `probabilities`, `logits` or `values`.

    A `single` probability or logit is the second class's of two. `order` lists the model's column for
    each class.
    """

    def __init__(self, model: nn.Module, returns: str, single: bool, order: list[int] | None = None) -> None:
        super().__init__()
        self.model, self.returns, self.single, self.order = model, returns, single, order
        self.clipped = False

    def forward(self, rows: Tensor, output: str = "logit") -> Tensor:
        """The game's `output` [N, C]. A probability's logit is its log-odds."""
        given = self.model(rows).reshape(len(rows), -1)
        if self.single and self.returns == "logits":
            scores = torch.cat([-given, given], dim=1)
            scores = scores.sigmoid() if output == "probability" else scores
        elif self.returns == "probabilities":
            scores = torch.cat([1 - given, given], dim=1) if self.single else given
            scores = scores if output == "probability" else self._log_odds(scores)
        else:
            scores = given.softmax(1) if output == "probability" else given
        return scores if self.order is None else scores[:, self.order]

    def _log_odds(self, probabilities: Tensor) -> Tensor:
        inside = probabilities.double().clamp(_CLIP, 1 - _CLIP)
        if not self.clipped and not torch._is_functional_tensor(inside) and (inside != probabilities).any():
            self.clipped = True
            warn(f"the model's probabilities are clipped {_CLIP:g} short of 0 and 1, to keep logits finite.")
        return inside.log() - (1 - inside).log()


def model_output(network: nn.Module, rows: Tensor, output: str) -> Tensor:
    """[N, C]: probabilities if that is the `output`, else raw scores."""
    if isinstance(network, Scores):
        return network(rows, output)
    return network(rows).softmax(-1) if output == "probability" else network(rows)


def gives_log_odds(network: nn.Module) -> bool:
    """Whether its logits turn into probabilities by the sigmoid, not by the softmax."""
    return isinstance(network, Scores) and (network.returns == "probabilities" or network.single)


def predicted_classes(network: nn.Module, rows: Tensor) -> Tensor:
    gives_probabilities = isinstance(network, Scores) and network.returns == "probabilities"
    outputs = model_output(network, rows, "probability" if gives_probabilities else "logit")
    if outputs.isnan().any():
        raise BonesError("The model returned NaN for some of the validation instances.")
    return outputs.argmax(1)
