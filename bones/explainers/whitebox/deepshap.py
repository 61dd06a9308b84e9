from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Task
from bones.explainers.whitebox.base import EncodedBatch, WhiteBoxExplainer, by_weight, differentiable_part
from bones.explainers.whitebox.multipliers import Multipliers, NoRuleError
from bones.games.chunks import tiles
from bones.models.model import Model
from bones.support.errors import describe


class DeepSHAP(WhiteBoxExplainer):
    """Lundberg and Lee (2017): DeepLIFT's contributions against each background row, averaged.

    The values sum to the output at the instance minus its mean over the background.
    """

    uses_budget = False

    def unsupported(self, task: Task) -> str | None:
        part = differentiable_part(task)
        if reason := part.unsupported("deepshap"):
            return reason
        if not part.has_few_shapes:
            return "deepshap traces the black box for each shape of input, and this one takes too many"
        model, last = _in_full_precision(part.model), next(part.batches(part.samples[-4:]))
        try:
            traced = Multipliers(model, last.background[:1]).module
        except NoRuleError as error:
            return f"deepshap has no rule for {error}"
        except Exception as error:
            return f"deepshap cannot trace the black box as torch operations ({describe(error)[:200]})"
        # Anything computed outside torch becomes a constant of the trace, which other rows reveal.
        rows = last.x.split(1)
        if not all(torch.allclose(traced(row), model(row.clone()), atol=1e-4, rtol=1e-4) for row in rows):
            return "deepshap cannot trace the black box: part of it is computed outside torch"
        return None

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        part = differentiable_part(task)
        model = _in_full_precision(part.model)
        self.multipliers = {example.shape[1:]: Multipliers(model, example) for example in part.examples()}

    @torch.no_grad()
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        part = differentiable_part(task)
        return part.estimate(x, lambda each: self._attribute(task, each, target[each.rows]))

    def _attribute(self, task: Task, batch: EncodedBatch, target: Tensor) -> Tensor:
        x, background = batch.x, batch.background
        task.blackbox.meter.charge(len(x) * len(background))
        weights = torch.nn.functional.one_hot(target, task.game.classes).float()
        values = torch.zeros_like(x)
        # The traversal holds three copies of every activation.
        for instances, rows in tiles(len(x), len(background), task.game.gradient_rows // 3):
            multipliers = self.multipliers[x.shape[1:]](x[instances], background[rows], weights[instances])
            contributions = multipliers * (x[instances, None] - background[rows])
            values[instances] += by_weight(contributions, task, rows).sum(1)
        return batch.players.per_input(values) / len(background)


def _in_full_precision(model: Model) -> Model:
    """Returns the model in float32, because the rules divide small differences that bf16 rounds away."""
    precise = getattr(model.network, "in_full_precision", None)
    return replace(model, network=precise()) if precise else model
