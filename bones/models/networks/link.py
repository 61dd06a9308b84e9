"""From what a model returns to the output that a game explains."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from bones.support.errors import BonesError

_STEPS_BELOW_1, _FEWEST_STEPS = (2.0**-24, 2.0**-53), 50  # In float32 and in float64.


@dataclass(frozen=True)
class Link:
    """What a model `returns`, and how each of a game's outputs follows from that.

    `logits` become probabilities by the softmax, and `log_odds` each by its own sigmoid. So do
    `log_probabilities` by the softmax, but their logit is each class's log-odds, as that of `probabilities`
    is. A `single` probability or logit is the second class's of two. `order` lists the model's column for
    each class. Outputs are `separate` if they are no classes that exclude each other, and so need not add up
    to 1. With `classes_first` the softmax runs along the rows, which is quicker for few classes.
    """

    returns: Literal["probabilities", "log_probabilities", "logits", "log_odds", "values"] = "logits"
    single: bool = False
    order: tuple[int, ...] | None = None
    separate: bool = False
    classes_first: bool = False

    def __call__(self, returned: Tensor, output: str) -> Tensor:
        """[..., K] -> [..., C]: probabilities if that is the `output`, and else logits or plain values."""
        gives_probabilities, scores = self.returns == "probabilities", returned
        if self.single:
            scores = torch.cat([1 - scores if gives_probabilities else -scores, scores], dim=-1)
        if output == "probability" and not gives_probabilities:
            scores = scores.sigmoid() if self.single or self.returns == "log_odds" else self._softmax(scores)
        elif not self.is_linear(output):
            scores = (
                self._log_odds(scores.double()) if gives_probabilities else _log_odds_of_logs(scores.double())
            )
        return scores if self.order is None else scores[..., list(self.order)]

    def is_linear(self, output: str) -> bool:
        """Whether that `output` is what the model returns, up to a sign and a constant."""
        if output == "probability":
            return self.returns == "probabilities"
        return self.returns not in ("probabilities", "log_probabilities")

    @property
    def has_log_odds(self) -> bool:
        """Whether its logits turn into probabilities by the sigmoid, and not by the softmax."""
        return self.single or self.returns in ("probabilities", "log_probabilities", "log_odds")

    def _softmax(self, scores: Tensor) -> Tensor:
        return scores.mT.contiguous().softmax(-2).mT if self.classes_first else scores.softmax(-1)

    def _log_odds(self, probabilities: Tensor) -> Tensor:
        is_alone = self.separate or probabilities.shape[-1] == 1
        others = 1 - probabilities if is_alone else _sum_of_others(probabilities)
        is_traced = torch._is_functional_tensor(probabilities)
        if not is_traced and _is_saturated(torch.minimum(probabilities, others)):
            raise BonesError(
                "The model gives a probability of exactly 0 or 1, or one too near to 1 to tell its logit, "
                'and it has no scores behind its probabilities. Use output="probability" (on the command '
                "line, game.output=probability), or give a function that returns the scores."
            )
        return probabilities.log() - others.log()


def _is_saturated(smaller: Tensor) -> bool:
    """Whether the `smaller` of p and 1 - p is 0, or is so few rounding steps of 1 that it errs by over 1%."""
    for step in _STEPS_BELOW_1:
        few = smaller[smaller < _FEWEST_STEPS * step] / step
        if len(few) and (few.min() <= 0 or (few % 1 == 0).all()):
            return True
    return False


def _sum_of_others(probabilities: Tensor) -> Tensor:
    """[..., C] -> the same shape. Subtracting from 1 would lose a confident model's digits."""
    before, after = (
        pad(each, (1, 0))[..., :-1].cumsum(-1) for each in (probabilities, probabilities.flip(-1))
    )
    return before + after.flip(-1)


def _log_odds_of_logs(logs: Tensor) -> Tensor:
    """Each class's log-odds [..., C], from log-probabilities that may lack their constant."""
    if torch._is_functional_tensor(logs):  # DeepSHAP traces the model, and has no rule for logcumsumexp.
        return logs.log_softmax(-1) - _sum_of_others(logs.softmax(-1)).log()
    before, after = (
        pad(each, (1, 0), value=-1e300)[..., :-1].logcumsumexp(-1) for each in (logs, logs.flip(-1))
    )
    return logs - torch.logaddexp(before, after.flip(-1))
