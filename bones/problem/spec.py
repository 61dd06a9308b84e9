"""All that defines a problem, as the command line, the library and `bones check` state it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from bones.models.blackbox import BlackBoxRecipe
from bones.models.dataset import Loader, Split
from bones.models.user_models.recipes import OwnModel
from bones.problem.settings import GameSettings, ReferenceSettings
from bones.support.discovery import modality_module, modality_names
from bones.support.errors import BonesError, not_known
from bones.support.runtime import CPU, stream

if TYPE_CHECKING:
    from bones.problem.plan import Plan

_USUAL_REMOVALS = ("auto", "marginal")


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
        removal = self.game.removal
        # Only a rule that is not the default needs every modality to be imported.
        if removal not in _USUAL_REMOVALS and not any(removal in _rules(name) for name in modality_names()):
            known = {"auto", *(rule for name in modality_names() for rule in _rules(name))}
            raise not_known("game.removal", removal, known)
        source = self.source.load(stream(self.seed, "split"))
        if (own := _rules(source.modality)) and removal not in ("auto", *own):
            other = next(name for name in modality_names() if removal in _rules(name))
            advice = f"On {source.modality}s use one of {', '.join(own)}."
            raise BonesError(f"game.removal={removal} is for {other}s. {advice}")
        # The plan gets a copy, since a cycle of references would keep the data alive after the job.
        module: Any = modality_module(source.modality, "plan")
        return module.PLAN(replace(self), source)


def _rules(modality: str) -> list[str]:
    module = modality_module(modality, "plan")
    return [rule.name for rule in module.PLAN.removals] if module else []
