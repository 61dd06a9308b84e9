"""A problem that is made of a game alone."""

from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from bones.blackboxes.base import BlackBox
from bones.data.dataset import Source
from bones.errors import BonesError
from bones.games.game import Game
from bones.networks.numpy_module import NumpyModule
from bones.problem.plan import BuiltGame, Plan
from bones.problem.spec import ProblemSpec
from bones.tensor_files import digest


@dataclass(frozen=True, kw_only=True)
class PlainGame(Source):
    """The first output of `game`, for each of the instances `x` [n, ...] that it knows how to play.

    `key` must hold all that decides the game's values, as tensors or JSON: it names them in the cache.
    """

    modality = "plain"

    game: Game
    x: Tensor
    key: object
    classes: tuple[str, ...] = ("value",)

    @property
    def digest(self) -> str:
        return digest([self.key, self.game.players])


class PlainPlan(Plan):
    """Explains the first `instances` of the game's own. There is nothing to draw, train or remove."""

    source: PlainGame

    def __init__(self, spec: ProblemSpec, source: PlainGame) -> None:
        if spec.blackbox is not None:
            raise BonesError("A plain game has no black box. Leave it out with '~blackbox'.")
        self.x = source.x[: spec.instances if isinstance(spec.instances, int) else None]
        self.players, self.components = source.game.named_players, source.game.components
        self.background = self.train = source.x[:0]
        self.exact_rows = source.game.exact_rows(self.x)
        super().__init__(spec, source)

    def build(self) -> BuiltGame:
        game, target = self.source.game, torch.zeros(len(self.x), dtype=torch.long, device=self.spec.device)
        return BuiltGame(game, game, target, BlackBox(NumpyModule(_no_black_box)), [self.source.digest])


def _no_black_box(rows: object) -> NoReturn:
    raise BonesError("A plain game has no black box to call. Play task.game instead.")


PLAN = PlainPlan
