from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from bones.explainers.base import Estimate, Task
from bones.explainers.neural.fastshap import FastSHAP
from bones.games.game import Game
from bones.games.masked import MaskedGame
from bones.games.surrogate_training import train_surrogate
from bones.models.model import Model
from bones.models.output import VALUE
from bones.support.schema import Count


@dataclass
class SurrogateFastSHAP(FastSHAP):
    """The method of Jethani et al. (2022): fit a surrogate, then train FastSHAP on the surrogate's game.

    A surrogate learns conditional removal, so against a marginal reference this method has an error that
    no training removes.
    """

    pairs: Count = 16
    surrogate_steps: Count = 3000

    estimand = "proxy"
    check_settings: ClassVar[Mapping[str, Any]] = {"steps": 120, "surrogate_steps": 120}

    def unsupported(self, task: Task) -> str | None:
        if task.blackbox.link.separate and task.blackbox.output.is_probability:
            return "its surrogate learns probabilities that add up to 1, and this model's do not"
        return super().unsupported(task)

    def training_rows(self, game: Game) -> tuple[float, str]:
        """The model is called once on each training row, and only the surrogate after that."""
        return 0, "steps"

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        steps = self.surrogate_steps + self.steps

        def report_surrogate(step: int, _: int, curves: dict[str, float]) -> None:
            task.report(step, steps, {f"surrogate_{name}": value for name, value in curves.items()})

        def report_explainer(step: int, _: int, curves: dict[str, float]) -> None:
            task.report(self.surrogate_steps + step, steps, curves)

        model, rows = task.blackbox, task.train[:]
        surrogate = train_surrogate(model, rows, task.players, self.surrogate_steps, rng, report_surrogate)
        # The surrogate returns the logits of a probability, and any other output directly.
        output = model.output if model.output.is_probability else VALUE
        self.game = MaskedGame(Model(surrogate, output), task.players, task.game.classes)
        super().fit(replace(task, game=self.game, report=report_explainer), rng)

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        return super().explain(replace(task, game=self.game), x, target, rng)
