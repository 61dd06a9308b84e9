"""The plan for a plain game, which has no dataset and no black box."""

from typing import Any, NoReturn

import torch

from bones.explainers.base import Estimate
from bones.games.game import Game, with_players
from bones.modalities.plain.source import PlainGame
from bones.models.blackbox import BlackBox
from bones.models.networks.numpy_module import NumpyModule
from bones.models.output import OUTPUTS, PROBABILITY, VALUE
from bones.problem.plan import BuiltGame, Plan, ProblemSpec
from bones.support.errors import BonesError


class PlainPlan(Plan):
    """Explains the source's first `instances` games. There is nothing to draw, train or remove."""

    source: PlainGame

    def __init__(self, spec: ProblemSpec, source: PlainGame) -> None:
        if spec.blackbox is not None:
            raise BonesError("A plain game has no black box. Leave blackbox out of the command.")
        refuse_game_settings(spec, "A plain game")
        if isinstance(spec.instances, int) and spec.instances > len(source.x):
            raise BonesError(
                f"instances={spec.instances} is more than the {len(source.x)} games that there are."
            )
        self.x = source.x[: spec.instances if isinstance(spec.instances, int) else None]
        self.players, self.components = source.game.named_players, source.game.components
        self.background = self.train = source.x[:0]
        self.exact_rows = source.game.exact_work(self.x)
        if source.sizes:
            self.set_sizes(source.sizes[: len(self.x)], "player")
        if source.relevant is not None:
            self.relevant = source.relevant[: len(self.x), : len(self.players)]
        super().__init__(spec, source)

    def build(self) -> BuiltGame:
        game = with_players(self.source.game, self.players) if self.source.sizes else self.source.game
        return without_black_box(self, game, [self.source.digest])

    def settled_game(self) -> dict[str, Any]:
        return super().settled_game() | {"removal": "auto", "output": self.output.name}

    def params(self) -> dict[str, object]:
        return super().params() | {"game.removal": "none"}

    def arrays(self, estimate: Estimate) -> dict[str, Any]:
        return {"games": self.source.names[: len(self.x)] or None}


def refuse_game_settings(spec: ProblemSpec, subject: str) -> None:
    """Raises an error for a choice of output, removal or class, which the `subject` does not have."""
    output = OUTPUTS.get(str(spec.game.output), VALUE) if spec.output is None else spec.output
    if output not in (PROBABILITY, VALUE):  # The first is the configuration's default.
        raise BonesError(f"{subject} has its values alone, so game.output={output} does not apply.")
    removal = spec.game.removal if spec.removal is None else spec.removal.name
    if spec.removal is not None or removal not in ("auto", "marginal"):
        raise BonesError(f"{subject} has no choice of removal, so game.removal={removal} does not apply.")
    if spec.game.target_class is not None:
        raise BonesError(f"{subject} has no classes, so game.target_class does not apply.")


def without_black_box(plan: Plan, game: Game, key: list[object]) -> BuiltGame:
    """Returns the result of `Plan.build` for a game with one output, which explainers cannot look inside."""
    target = torch.zeros(len(plan.x), dtype=torch.long, device=plan.spec.device)
    return BuiltGame(game, game, target, BlackBox(NumpyModule(_no_black_box)), key)


def _no_black_box(rows: object) -> NoReturn:
    raise BonesError("This game has no black box to call. Call task.game instead.")


PLAN = PlainPlan
