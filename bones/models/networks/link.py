"""Converts what a model returns into probabilities or scores."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from bones.support.errors import BonesError

_STEPS_BELOW_1, _FEWEST_STEPS = (2.0**-24, 2.0**-53), 50  # In float32 and in float64.


@dataclass(frozen=True)
class Link:
    """Describes what a model `returns`, and converts that into probabilities or scores.

    `logits` and `log_probabilities` become probabilities by the softmax, and `log_odds` by the sigmoid. The
    score of `probabilities` and `log_probabilities` is each class's log-odds. A `single` column belongs to
    the second of two classes. `order` lists the model's column for each class. `separate` outputs are not
    mutually exclusive, and need not sum to 1. `classes_first` transposes the softmax's input, which is
    faster for few classes.
    """

    returns: Literal["probabilities", "log_probabilities", "logits", "log_odds", "values"] = "logits"
    single: bool = False
    order: tuple[int, ...] | None = None
    separate: bool = False
    classes_first: bool = False

    def probabilities(self, returned: Tensor) -> Tensor:
        """Converts the model's columns [..., K] into each class's probability [..., C]."""
        values = self._both_classes(returned)
        if self.returns != "probabilities":
            values = values.sigmoid() if self.single or self.returns == "log_odds" else self._softmax(values)
        return self._ordered(values)

    def scores(self, returned: Tensor) -> Tensor:
        """Converts the model's columns [..., K] into each class's logit, or a regressor's values [..., C]."""
        values = self._both_classes(returned)
        if not self.returns_scores:
            log_odds = self._log_odds if self.returns == "probabilities" else _log_odds_of_logs
            values = log_odds(values.double())
        return self._ordered(values)

    @property
    def returns_scores(self) -> bool:
        """Whether the model returns the scores themselves, up to a sign."""
        return self.returns not in ("probabilities", "log_probabilities")

    @property
    def has_log_odds(self) -> bool:
        """Whether the scores become probabilities by the sigmoid rather than the softmax."""
        return self.single or self.returns in ("probabilities", "log_probabilities", "log_odds")

    def _both_classes(self, returned: Tensor) -> Tensor:
        if not self.single:
            return returned
        return torch.cat([1 - returned if self.returns == "probabilities" else -returned, returned], dim=-1)

    def _ordered(self, values: Tensor) -> Tensor:
        return values if self.order is None else values[..., list(self.order)]

    def _softmax(self, scores: Tensor) -> Tensor:
        return scores.mT.contiguous().softmax(-2).mT if self.classes_first else scores.softmax(-1)

    def _log_odds(self, probabilities: Tensor) -> Tensor:
        is_alone = self.separate or probabilities.shape[-1] == 1
        others = 1 - probabilities if is_alone else _sum_of_others(probabilities)
        is_traced = torch._is_functional_tensor(probabilities)
        if not is_traced and _is_saturated(torch.minimum(probabilities, others)):
            raise BonesError(
                "The model gives a probability of exactly 0 or 1, or one too near to 1 to compute its logit, "
                'and it has no scores behind its probabilities. Use output="probability" (on the command '
                "line, game.output=probability), or give a function that returns the scores."
            )
        return probabilities.log() - others.log()


def _is_saturated(smaller: Tensor) -> bool:
    """Returns whether the `smaller` of p and 1 - p is 0, or has a rounding error of over 1%."""
    for step in _STEPS_BELOW_1:
        few = smaller[smaller < _FEWEST_STEPS * step] / step
        if len(few) and (few.min() <= 0 or (few % 1 == 0).all()):
            return True
    return False


def _sum_of_others(probabilities: Tensor) -> Tensor:
    """Sums the other classes of each class, [..., C]. 1 - p would lose a confident model's digits."""
    before = pad(probabilities, (1, 0))[..., :-1].cumsum(-1)
    after = pad(probabilities.flip(-1), (1, 0))[..., :-1].cumsum(-1)
    return before + after.flip(-1)


def _log_odds_of_logs(logs: Tensor) -> Tensor:
    """Returns each class's log-odds [..., C] from log-probabilities, which may be unnormalised."""
    if torch._is_functional_tensor(logs):  # DeepSHAP traces the model, and has no rule for logcumsumexp.
        return logs.log_softmax(-1) - _sum_of_others(logs.softmax(-1)).log()
    before = pad(logs, (1, 0), value=-1e300)[..., :-1].logcumsumexp(-1)
    after = pad(logs.flip(-1), (1, 0), value=-1e300)[..., :-1].logcumsumexp(-1)
    return logs - torch.logaddexp(before, after.flip(-1))
