"""The metrics that usually judge the attributions of an answer to its sources. None needs a reference."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bones.explainers.base import Estimate
from bones.games.enumeration import all_coalitions
from bones.metrics.base import Metric
from bones.metrics.curves import player_ranks
from bones.metrics.distances import tie_ranges, tie_tolerance
from bones.problem.problem import Problem
from bones.support.runtime import stream
from bones.support.schema import Count, Settings


@dataclass
class LDS(Metric, Settings, section="metric.lds"):
    """The linear datamodeling score: Spearman's rho between coalitions' summed attributions and values.

    Each instance has its own `masks` uniform coalitions, which every method shares, or all if there are no
    more. Attributions that are all zero predict nothing and score 0. A constant game has no score.
    """

    masks: Count = 100

    heading, needs, best, decimals, precedence = "LDS", (), "high", 3, 10
    meaning = "rank correlation of summed scores with the output"

    def score(self, estimate: Estimate, problem: Problem) -> Tensor:
        instances, players = estimate.values.shape
        if 2**players <= self.masks:
            keep = all_coalitions(players)[0].T.bool().expand(instances, -1, -1)
        else:
            keep = torch.from_numpy(
                stream(problem.seed, "lds").random((instances, self.masks, players)) < 0.5
            )
        outputs = problem.game.worth(problem.x, keep.to(problem.x.device), problem.target).cpu()
        sums = (keep.double() @ estimate.values[..., None])[..., 0]
        first, second = _centred_ranks(sums), _centred_ranks(outputs)
        return (first * second).sum(1) / (first.norm(dim=1).clamp(min=1e-9) * second.norm(dim=1))


def _centred_ranks(values: Tensor) -> Tensor:
    """Ranks each row of `values` [n, M]. Those that differ only by rounding share their mean rank."""
    start, end = tie_ranges(values, tie_tolerance(values.amax(1) - values.amin(1), None))
    return start + end - values.shape[1]


@dataclass
class TopKDrop(Metric, Settings, section="metric.top_k_drop"):
    """The output that is lost when the `k` players with the highest attributions are removed."""

    k: Count = 3

    needs, best, precedence = (), "high", 11
    meaning = "output lost without the top players"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.heading = f"top-{self.k} drop"

    def score(self, estimate: Estimate, problem: Problem) -> Tensor:
        keep = (player_ranks(estimate.values, problem.seed) >= self.k).to(problem.x.device)
        return problem.full - problem.game.worth(problem.x, keep[:, None], problem.target)[:, 0].cpu()


class TopSource(Metric):
    """Whether the source with the highest attribution holds the labelled answer.

    Tied sources share the credit. It is undefined for an instance without such a label.
    """

    heading, short_heading = "top source right", "top source"
    needs, best, decimals, precedence = (), "high", 3, 12
    meaning = "how often the top source holds the labelled answer"

    def score(self, estimate: Estimate, problem: Problem) -> Tensor:
        values, relevant = estimate.values, problem.plan.relevant
        relevant = torch.zeros_like(values, dtype=torch.bool) if relevant is None else relevant
        is_top = tie_ranges(values, tie_tolerance(values.abs().sum(1), None))[0] == 0
        return ((is_top & relevant).sum(1) / is_top.sum(1).double()).where(relevant.any(1), torch.nan)
