"""A plug-in that uses every documented member of Task and Game."""

import torch

from bones import BonesError, Estimate, Explainer, Game, Task


class Members(Explainer):
    estimand = "proxy"

    def __init__(self, version: int = 0.5):
        self.version = version

    def fit(self, task, rng):
        if not (isinstance(task, Task) and isinstance(task.game, Game)):
            raise BonesError("These are not the public classes.")
        self.level = task.blackbox(task.train[:2]).mean() + task.blackbox(task.background).mean()
        self.level += next(task.blackbox.network.parameters()).mean()
        task.report(1, 1, {"loss": 0.1})

    def explain(self, task, x, target, rng):
        game = task.game
        alone = torch.eye(game.players, dtype=torch.bool, device=task.device).expand(len(x), -1, -1)
        last = torch.full((len(x), game.players), game.components - 1, device=task.device)
        empty, full = game.ends(x)
        values = game.worth(x, alone, target) + game(x, ~alone)[..., game.classes - 1]
        values += game.sample(x, alone, rng)[..., 0] + game.component(x, alone, last)[..., 0]
        values += (game.total(x, target) + empty[:, 0] - full[:, 1] + self.level)[:, None] / task.budget
        if task.regions is None:
            return Estimate(self.version * values, values.abs(), pixels=x.sum(1))
        pixels = values[:, task.regions.owners()] * x.mean(1) / 100
        return Estimate(task.regions.sums(pixels), pixels=pixels)
