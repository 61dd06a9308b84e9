from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from bones.errors import require_whole
from bones.explainers.base import Estimate, Task
from bones.explainers.neural.fastshap import FastSHAP
from bones.games.surrogate import SurrogateGame
from bones.games.surrogate_training import train_surrogate


@dataclass
class SurrogateFastSHAP(FastSHAP):
    """The recipe of Jethani et al. (2022): fit a surrogate, then train FastSHAP on the surrogate's game.

    A surrogate learns conditional removal, so against a marginal reference this method has an error that
    no training removes.
    """

    pairs: int = 16
    surrogate_steps: int = 3000

    estimand = "proxy"
    check_settings: ClassVar[Mapping[str, Any]] = {"steps": 120, "surrogate_steps": 120}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("explainer.surrogate_steps", self.surrogate_steps)

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        steps = self.surrogate_steps + self.steps

        def report_surrogate(step: int, _: int, curves: dict[str, float]) -> None:
            task.report(step, steps, {f"surrogate_{name}": value for name, value in curves.items()})

        def report_explainer(step: int, _: int, curves: dict[str, float]) -> None:
            task.report(self.surrogate_steps + step, steps, curves)

        surrogate = train_surrogate(task.blackbox, task.train[:], self.surrogate_steps, rng, report_surrogate)
        self.game = SurrogateGame(task.blackbox, surrogate, task.game.players, task.game.classes)
        super().fit(replace(task, game=self.game, report=report_explainer), rng)

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        return super().explain(replace(task, game=self.game), x, target, rng)
