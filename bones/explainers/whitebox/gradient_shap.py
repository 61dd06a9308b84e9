from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bones.errors import describe
from bones.explainers.averages import average, block_sizes
from bones.explainers.base import Estimate, Task
from bones.explainers.whitebox.base import Inputs, WhiteBoxExplainer
from bones.games.chunks import tiles
from bones.games.coalitions import uniforms
from bones.games.game import of_class
from bones.runtime import images_at_once


class GradientSHAP(WhiteBoxExplainer):
    """Expected gradients: (x - b) times the gradient at a random point from b to x.

    One round takes a point for every background row in turn, so it costs what a coalition costs.
    """

    def unsupported(self, task: Task) -> str | None:
        inputs = Inputs(task)
        if reason := inputs.obstacle("gradient_shap"):
            return reason
        task = inputs.task
        try:
            _gradients(task, task.background[None, :1], torch.zeros(1, dtype=torch.long, device=task.device))
        except Exception as error:
            return f"gradient_shap needs a black box that torch can differentiate ({describe(error)})"
        return None

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        inputs = Inputs(task)
        task, x = inputs.task, inputs.of(x)
        streams, rows = rng.spawn(len(x)), len(task.background)
        # A game may cost fewer rows per coalition than there are background rows; each then draws its own.
        per_round = min(rows, task.game.components)

        pixels = x.new_zeros(x[:, 0].shape, dtype=torch.float64)

        def rounds(count: int) -> Tensor:
            noise = torch.from_numpy(uniforms(streams, count, per_round, 2)).to(x.device)
            chosen = (noise[..., :1, 0] * rows).long() + torch.arange(per_round, device=x.device)
            baselines = task.background[chosen.flatten(1) % rows]
            steps = x[:, None] - baselines
            along = noise[..., 1].reshape(len(x), -1, *[1] * (x.ndim - 1)).to(x.dtype)
            products = steps * _gradients(task, baselines + along * steps, target)
            samples = products.unflatten(1, (count, per_round)).mean(2)
            if task.regions is None:
                return inputs.by_player(samples)
            maps = samples.double().sum(2)
            pixels.add_(maps.sum(1) / task.budget)
            return task.regions.sums(maps)

        estimate = average(map(rounds, block_sizes(task.budget, per_round * x.numel())))
        return replace(estimate, pixels=pixels) if task.regions else estimate


def _gradients(task: Task, points: Tensor, target: Tensor) -> Tensor:
    """Of each instance's target output, at its points [B, n, d]."""
    gradients = torch.empty_like(points)
    together = images_at_once(task.device) // 2 if task.regions else task.game.chunk_rows
    for tile in tiles(points.shape[0], points.shape[1], together):
        with torch.enable_grad():
            inputs = points[tile].clone().requires_grad_()
            outputs = task.blackbox(inputs.flatten(0, 1).clone()).unflatten(0, inputs.shape[:2])
            (gradients[tile],) = torch.autograd.grad(of_class(outputs, target[tile[0]]).sum(), inputs)
    return gradients
