"""The game on a prompt's sources."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bones.games.answer import AnswerGame
from bones.modalities.prompt.language_model import Scorer
from bones.models.output import Output

_COALITIONS_AT_ONCE = 128


class LogProbability(Output):
    """The log-probability of the fixed answer, which is the sum over its tokens."""

    base, name = "value", "log-probability"

    def transform(self, values: Tensor) -> Tensor:
        return values


class PromptGame(AnswerGame):
    """Prompt i has `sizes[i]` sources, and `scorers[i]` scores its answer without the removed ones."""

    def __init__(self, scorers: Sequence[Scorer], sizes: Sequence[int], tokens: Tensor) -> None:
        super().__init__(max(sizes), tokens)
        self.checkpoint_rows = 2 * _COALITIONS_AT_ONCE
        # Copies of the game share a closure, so a model is never copied.
        self._score = lambda number, keep: scorers[number](keep[:, : sizes[number]]).sum(1)

    def batch_size(self, rows_per_instance: float) -> int:
        return 1

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        """Sorts each prompt's coalitions, so that those which start with the same sources share a call."""
        values, pending = np.empty(keep.shape[:2]), keep.shape[:2].numel()
        for number, coalitions, found in zip(x[:, 0].tolist(), keep.numpy(force=True), values, strict=True):
            order = np.lexsort(coalitions.T[::-1])
            for batch in np.split(order, range(_COALITIONS_AT_ONCE, len(order), _COALITIONS_AT_ONCE)):
                found[batch] = self._score(number, coalitions[batch])
                self.meter.show(pending := pending - len(batch))
        return torch.from_numpy(values)[..., None].to(x.device)
