"""From what a model returns to the output that a game explains."""

import math
from dataclasses import dataclass, field
from threading import Event
from typing import Literal

import torch
from torch import Tensor

from bones.console import warn

_CLIP = 1e-6
LARGEST_LOG_ODDS = math.log(1 / _CLIP - 1)


@dataclass(frozen=True)
class Link:
    """What a model `returns`, and how each of a game's outputs follows from that.

    `logits` become probabilities by the softmax, and `log_odds` each by its own sigmoid. A `single`
    probability or logit is the second class's of two. `order` lists the model's column for each class.
    Outputs are `separate` if they are no classes that exclude each other, and so need not add up to 1.
    `clipped` is set once a probability has been too near to 0 or 1 for its logit. With
    `classes_first` the softmax runs along the rows, which for few classes is quicker, and rounds otherwise.
    """

    returns: Literal["probabilities", "logits", "log_odds", "values"] = "logits"
    single: bool = False
    order: tuple[int, ...] | None = None
    separate: bool = False
    clipped: Event = field(default_factory=Event, compare=False)
    classes_first: bool = False

    def __call__(self, returned: Tensor, output: str) -> Tensor:
        """[..., K] -> [..., C]: probabilities if that is the `output`, and else logits or plain values."""
        gives_probabilities, scores = self.returns == "probabilities", returned
        if self.single:
            scores = torch.cat([1 - scores if gives_probabilities else -scores, scores], dim=-1)
        if gives_probabilities and output != "probability":
            scores = self._log_odds(scores)
        elif output == "probability" and not gives_probabilities:
            scores = scores.sigmoid() if self.has_log_odds else self._softmax(scores)
        return scores if self.order is None else scores[..., list(self.order)]

    @property
    def has_log_odds(self) -> bool:
        """Whether its logits turn into probabilities by the sigmoid, and not by the softmax."""
        return self.single or self.returns in ("probabilities", "log_odds")

    def _softmax(self, scores: Tensor) -> Tensor:
        return scores.mT.contiguous().softmax(-2).mT if self.classes_first else scores.softmax(-1)

    def _log_odds(self, probabilities: Tensor) -> Tensor:
        inside = probabilities.double().clamp(_CLIP, 1 - _CLIP)
        is_traced = torch._is_functional_tensor(inside)
        if not self.clipped.is_set() and not is_traced and (inside != probabilities).any():
            self.clipped.set()
            warn(f"the model's probabilities are clipped {_CLIP:g} short of 0 and 1, to keep logits finite.")
        return inside.log() - (1 - inside).log()

    def __deepcopy__(self, memo: object) -> "Link":
        """Copies of a game share their link, so that the problem learns of clipping in any of them."""
        return self
