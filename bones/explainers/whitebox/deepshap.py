from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bones.errors import describe
from bones.explainers.base import Estimate, Task
from bones.explainers.whitebox.base import Inputs, WhiteBoxExplainer
from bones.explainers.whitebox.multipliers import Multipliers, NoRuleError
from bones.games.chunks import tiles
from bones.games.model import Model
from bones.networks.image_classifier import ImageClassifier


class DeepSHAP(WhiteBoxExplainer):
    """Lundberg and Lee (2017): DeepLIFT's contributions against each background row, averaged.

    The values add up to the output at the instance less its mean over the background.
    """

    uses_budget = False

    def unsupported(self, task: Task) -> str | None:
        inputs = Inputs(task)
        if reason := inputs.obstacle("deepshap"):
            return reason
        task = inputs.task
        try:
            traced = _multipliers(task).module
        except NoRuleError as error:
            return f"deepshap has no rule for {error}"
        except Exception as error:
            return f"deepshap cannot trace the black box as torch operations ({describe(error)[:200]})"
        # Whatever left torch during the trace is frozen into it, and shows on other rows.
        rows = inputs.of(task.train[-4:]).split(1)
        if not all(
            torch.allclose(traced(row), _precise(task.blackbox)(row.clone()), atol=1e-4, rtol=1e-4)
            for row in rows
        ):
            return "deepshap cannot trace the black box: part of it is computed outside torch"
        return None

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        self.multipliers = _multipliers(Inputs(task).task)

    @torch.no_grad()
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        inputs = Inputs(task)
        x, background = inputs.of(x), inputs.task.background
        task.blackbox.meter.charge(len(x) * len(background))
        weights = torch.nn.functional.one_hot(target, task.game.classes).float()
        values = torch.zeros_like(x)
        # An image's walk holds every activation three times over.
        together = 1 if task.regions else task.game.chunk_rows
        for instances, rows in tiles(len(x), len(background), together):
            multipliers = self.multipliers(x[instances], background[rows], weights[instances])
            values[instances] += (multipliers * (x[instances, None] - background[rows])).sum(1)
        if task.regions is None:
            return Estimate(inputs.by_player(values) / len(background))
        pixels = values.double().sum(1) / len(background)
        return Estimate(task.regions.sums(pixels), pixels=pixels)


def _multipliers(task: Task) -> Multipliers:
    return Multipliers(_precise(task.blackbox), task.background[:1])


def _precise(model: Model) -> Model:
    """The rules divide small differences, which bf16 rounds away."""
    network = model.network
    return (
        replace(model, network=network.in_full_precision()) if isinstance(network, ImageClassifier) else model
    )
