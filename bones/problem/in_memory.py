"""The plan of a library call on texts or images, whose model, players and instances are all given."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from bones.games.enumeration import enumerated_rows
from bones.games.game import Game
from bones.games.index import Index
from bones.games.masked import MaskedGame
from bones.games.players import Players
from bones.models.blackbox import BlackBox
from bones.models.dataset import Dataset, Split
from bones.models.output import Output
from bones.problem.call import ModelInputs
from bones.problem.model_plan import ModelPlan
from bones.problem.plan import ProblemSpec
from bones.problem.settings import GameSettings, ReferenceSettings, index_settings
from bones.support.runtime import choose_device

_MOST_EXACT_PLAYERS, _REFERENCE_BUDGET = 12, 2048


@dataclass(frozen=True)
class Instances(Dataset[Tensor]):
    """The instances to explain, as the validation split. A subclass names the modality.

    `sizes` has each one's number of players, unless all have every player.
    """

    players: Players
    sizes: tuple[int, ...]

    @property
    def digest(self) -> str:
        return ""


class InMemoryPlan(ModelPlan):
    """A subclass lists the removal rules. Nothing is drawn, and there is nothing to train on."""

    dataset_type: ClassVar[type[Instances]]
    dataset: Instances

    @classmethod
    def spec_of(
        cls,
        inputs: ModelInputs,
        blackbox: BlackBox,
        x: Tensor,
        targets: Tensor | None,
        game: dict[str, Any],
        **about: Any,
    ) -> ProblemSpec:
        """Returns the problem of explaining `x` [n, ...], given its `game` settings and its `background`.

        The other keywords are fields of `Instances`.
        """
        split = Split(x, torch.zeros(len(x), dtype=torch.long) if targets is None else targets)
        index, background = Index.of(inputs.index, inputs.order), about.pop("background")
        limit = None if inputs.reference == "exact" else enumerated_rows(len(x), _MOST_EXACT_PLAYERS)
        return ProblemSpec(
            cls.dataset_type(Split(x[:0], split.labels[:0]), split, **about),
            blackbox,
            split,
            background,
            GameSettings(**game, **index_settings(index), target="predicted" if targets is None else "label"),
            ReferenceSettings(inputs.reference, limit, max(_REFERENCE_BUDGET, 8 * len(about["players"]))),
            inputs.problem_seed,
            choose_device(inputs.device),
            use_cache=False,
            output=inputs.output if isinstance(inputs.output, Output) else None,
            removal=None if isinstance(inputs.removal, str) else inputs.removal,
            plan_type=cls,
        )

    def choose_players(self) -> Players:
        if len(set(self.dataset.sizes)) > 1:
            self.sizes = torch.tensor(self.dataset.sizes)
        return self.dataset.players

    def choose_background(self) -> Tensor:
        raise NotImplementedError("The call gives the background.")

    def _recipe(self, modality: str) -> Any:
        return self.spec.blackbox

    def _game(self, blackbox: BlackBox, output: Output) -> Game:
        if isinstance(game := super()._game(blackbox, output), MaskedGame):
            game.cache_values(self.x.to(self.spec.device))
        return game
