"""A game whose network takes the coalition as an input: a surrogate, or a model that masks its inputs."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.games.game import Game
from bones.games.players import Players
from bones.models.model import Model
from bones.support.row_cache import RowCache, row_caches


class MaskedGame(Game, classwise=True):
    """The network of `model` maps instances [B, 1, ...] and coalitions [B, M, d] to its scores [B, M, C]."""

    def __init__(self, model: Model, players: Players, classes: int) -> None:
        super().__init__(players, classes)
        self._model = model
        self._caches: dict[bytes, RowCache] = {}

    def cache_values(self, x: Tensor) -> None:
        """Evaluates each coalition of the instances `x` [n, ...] only once. It then takes no others."""
        self._caches, self.has_row_cache = dict(zip(map(_key, x), row_caches(len(x)), strict=True)), True

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        if not self._caches:
            return self._outputs(x, keep)
        pairs = zip(x, keep.numpy(force=True), strict=True)
        found = [self._caches[_key(one)].outputs(partial(self._of_one, one), rows) for one, rows in pairs]
        return torch.from_numpy(np.stack(found)).to(x.device)

    def _of_one(self, instance: Tensor, keep: NDArray[np.bool_]) -> NDArray[np.float64]:
        outputs = self._outputs(instance[None], torch.from_numpy(keep).to(instance.device)[None])
        return outputs[0].double().numpy(force=True)

    def _outputs(self, x: Tensor, keep: Tensor) -> Tensor:
        return self._model.output(self._model.network(x[:, None], keep), self._model.link)


def _key(instance: Tensor) -> bytes:
    return instance.numpy(force=True).tobytes()
