"""The source type for plain games."""

from dataclasses import dataclass

from torch import Tensor

from bones.games.game import Game
from bones.models.dataset import Source
from bones.support.tensor_files import digest


@dataclass(frozen=True, kw_only=True)
class PlainGame(Source):
    """A value function without a model: the first output of `game`, for each instance in `x` [n, ...].

    `key` identifies the game in the cache, so it must hold everything that determines the values, as tensors
    or JSON. `names` optionally records the origin of each instance. `sizes` and `relevant` are those of a
    `Plan`, if the games have them.
    """

    modality = "plain"

    game: Game
    x: Tensor
    key: object
    classes: tuple[str, ...] = ("value",)
    names: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    relevant: Tensor | None = None

    @property
    def digest(self) -> str:
        return digest([self.key, self.game.players])
