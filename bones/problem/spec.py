"""All that defines a problem, as the command line, the library and `bones check` state it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from bones.blackboxes.base import BlackBoxRecipe
from bones.blackboxes.own.recipes import OwnModel
from bones.data.dataset import Loader, Split
from bones.discovery import modality_module, modality_names
from bones.errors import BonesError, not_known
from bones.problem.settings import GameSettings, ReferenceSettings
from bones.runtime import CPU, stream

if TYPE_CHECKING:
    from bones.problem.plan import Plan


@dataclass(frozen=True)
class ProblemSpec:
    """`source` is a dataset's loader, a dataset in memory or a plain game, which needs no `blackbox`.

    `blackbox` is a recipe, a `BlackBox` in memory or a user's `OwnModel`. `instances` is how many to draw
    from the validation split, or else the instances themselves. A `background` takes the place of the
    drawn one. `use_cache=False` is for a model or a game in memory, which no key can identify.
    """

    source: Loader
    blackbox: BlackBoxRecipe | OwnModel | None = None
    instances: int | Split[Tensor] | None = None
    background: Tensor | None = None
    game: GameSettings = field(default_factory=GameSettings)
    reference: ReferenceSettings = field(default_factory=ReferenceSettings)
    seed: int = 0
    device: torch.device = CPU
    use_cache: bool = True

    @cached_property
    def plan(self) -> "Plan":
        """Loads the data and refuses what cannot work. Nothing is trained."""
        plans = {name: module.PLAN for name in modality_names() if (module := modality_module(name, "plan"))}
        rules = {name: [rule.name for rule in plan.removals] for name, plan in plans.items()}
        removal, known = self.game.removal, ["auto", *(rule for own in rules.values() for rule in own)]
        if removal not in known:
            raise not_known("game.removal", removal, set(known))
        source = self.source.load(stream(self.seed, "split"))
        if (own := rules[source.modality]) and removal not in ("auto", *own):
            other = next(name for name in rules if removal in rules[name])
            advice = f"On {source.modality}s use one of {', '.join(own)}."
            raise BonesError(f"game.removal={removal} is for {other}s. {advice}")
        # The plan gets a copy, since a cycle of references would keep the data alive after the job.
        return plans[source.modality](replace(self), source)
