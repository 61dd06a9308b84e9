from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Task
from bones.explainers.traditional.kernelshap import LeverageSHAP
from bones.explainers.traditional.odd_gp.design import extend_design, further_pairs
from bones.explainers.traditional.odd_gp.fitting import fit_process
from bones.explainers.traditional.odd_gp.posterior import odd_estimate
from bones.explainers.traditional.odd_gp.process import GaussianProcess, rough_shapley
from bones.games.coalitions import Streams, draw_pairs, uniforms, with_complements
from bones.games.game import of_class
from bones.support.schema import Count, Settings

_MOST_PICKED, _CANDIDATES_PER_PAIR = 256, 3
_FEWEST_FITTED, _MOST_FITTED, _FIRST_STEPS, _LAST_STEPS = 128, 512, 6, 8
_FIRST_TOTAL_RATE = 1.5
_CELLS_PER_PART = 2**22


class Observed(NamedTuple):
    """One instance's fitted process, its signs [n, d] with the full coalition first, and both parts [n]."""

    process: GaussianProcess
    signs: Tensor
    odd: Tensor
    even: Tensor


def _first_process(signs: Tensor) -> GaussianProcess:
    """Returns a kernel that is symmetric in the players of `signs` [B, n, d]."""
    rates = torch.full_like(signs[:, 0], _FIRST_TOTAL_RATE / signs.shape[2])
    return GaussianProcess(rates, torch.zeros_like(rates), torch.zeros_like(rates[:, :1]))


def observed_pairs(signs: Tensor, values: Tensor) -> Observed:
    """Fits the process to given pairs `signs` [n, d], the full one first, and their two `values` [2, n]."""
    odd, even, some = (values[0] - values[1]) / 2, values.mean(0), slice(_MOST_FITTED // 2)
    rough = rough_shapley(_first_process(signs[None]), signs[None, some], odd[None, some])
    process = fit_process(signs[None, some], odd[None, some], even[None, some], rough, _LAST_STEPS)
    return Observed(process, signs, odd, even)


@dataclass
class OddGP(LeverageSHAP, Settings, section="explainer"):
    """Fits a Gaussian process and a few triples to the game's odd part, and returns their Shapley values.

    It selects its first pairs from Leverage SHAP's candidates: half under a kernel that is symmetric in the
    players, and the rest under the kernel that it fitted to the first half. Any further pairs are sampled as
    in Leverage SHAP.
    """

    max_budget: Count = 32768
    background_rows: Count | None = field(default=None, kw_only=True)

    method_version = 2

    def unsupported(self, task: Task) -> str | None:
        if self.max_budget < task.budget < 2**task.game.players:
            return f"its memory grows with the budget, which is over explainer.max_budget={self.max_budget}"
        return None

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        if task.budget >= 2**task.game.players:
            return self._from_every_coalition(task, x, target, rng)
        return Estimate(
            torch.stack([self._estimate(task, each) for each in self.observe(task, x, target, rng)])
        )

    def observe(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Iterator[Observed]:
        """Spends the budget, and yields what it found for each instance."""
        pairs, streams, candidates = task.budget // 2, rng.spawn(len(x)), self._design_sizes(task)[1]
        size = max(1, _CELLS_PER_PART // (max(candidates, pairs) * (candidates + 10 * len(task.terms))))
        for each in (slice(start, start + size) for start in range(0, len(x), size)):
            yield from self._fitted(task, x[each], target[each], streams[each])

    def _from_every_coalition(
        self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator
    ) -> Estimate:
        return Estimate(super().explain(task, x, target, rng).values)

    def _estimate(self, task: Task, observed: Observed) -> Tensor:
        return odd_estimate(observed.process, observed.signs, observed.odd)

    def _design_sizes(self, task: Task) -> tuple[int, int]:
        """Returns how many pairs are selected, and among how many candidates."""
        picked = min(task.budget // 2, _MOST_PICKED)
        return picked, _CANDIDATES_PER_PAIR * picked

    def _design_process(self, task: Task, process: GaussianProcess) -> GaussianProcess:
        """Returns the process whose values the selected pairs should determine."""
        return process

    def _fitted(self, task: Task, x: Tensor, target: Tensor, streams: Streams) -> Iterator[Observed]:
        """`pairs` includes the full and empty pair, which is always chosen first."""
        game, players, pairs = task.game, task.game.players, task.budget // 2
        picked, offered = self._design_sizes(task)
        drawn = draw_pairs(streams, players, offered, self.share, x.device).keep
        candidates = torch.cat([torch.ones_like(drawn[:, :1]), drawn], dim=1).double() * 2 - 1
        tie_breaks = 1 + 1e-3 * torch.from_numpy(uniforms(streams, candidates.shape[1])).to(x.device)
        empty, full = (of_class(end, target) for end in game.ends(x))
        values = torch.stack([full, empty], dim=1)[..., None]  # [B, 2, n]: coalitions, then complements
        chosen = torch.zeros(len(x), 1, dtype=torch.long, device=x.device)
        process = _first_process(candidates)

        def evaluate_more(signs: Tensor) -> Tensor:
            found = game.worth(x, with_complements(signs > 0), target)
            return torch.cat([values, found.unflatten(1, (2, -1))], dim=2)

        for count in sorted({min(max(players, picked // 2), picked), picked}):
            chosen = extend_design(self._design_process(task, process), candidates, tie_breaks, chosen, count)
            signs = candidates.take_along_dim(chosen[..., None], dim=1)
            values = evaluate_more(signs[:, values.shape[2] :])
            odd, even = (values[:, 0] - values[:, 1]) / 2, values.mean(1)
            # A fit takes cubic time, so it uses an evenly spaced subset, which grows with the budget.
            fitted = min(count, _MOST_FITTED, max(_FEWEST_FITTED, pairs // 2, 3 * players))
            some = torch.arange(fitted, device=x.device) * count // fitted
            rough = rough_shapley(process, signs, odd)
            steps = _LAST_STEPS if count == picked else _FIRST_STEPS
            process = fit_process(signs[:, some], odd[:, some], even[:, some], rough, steps)

        if pairs > picked:
            keys = torch.from_numpy(uniforms(streams, pairs)).to(x.device)
            further = further_pairs(draw_pairs(streams, players, pairs, self.share, x.device), signs, keys)
            values, signs = evaluate_more(further), torch.cat([signs, further], dim=1)
        each = enumerate(zip(signs, (values[:, 0] - values[:, 1]) / 2, values.mean(1), strict=True))
        return (Observed(process.of(index), *observed) for index, observed in each)
