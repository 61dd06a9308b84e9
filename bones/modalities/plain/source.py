"""What the loader of a plain game returns."""

from dataclasses import dataclass

from torch import Tensor

from bones.games.game import Game
from bones.models.dataset import Source
from bones.support.tensor_files import digest


@dataclass(frozen=True, kw_only=True)
class PlainGame(Source):
    """The first output of `game`, for each of the instances `x` [n, ...] that it knows how to play.

    `key` must hold all that decides the game's values, as tensors or JSON: it names them in the cache.
    `names` say where each instance came from, if that is worth keeping.
    """

    modality = "plain"

    game: Game
    x: Tensor
    key: object
    classes: tuple[str, ...] = ("value",)
    names: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return digest([self.key, self.game.players])
