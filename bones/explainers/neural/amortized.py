import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bones.data.batches import shuffled_batches
from bones.explainers.averages import block_sizes
from bones.explainers.neural.base import NeuralExplainer, component_empties, efficient_values
from bones.games.coalitions import inner_prefixes
from bones.games.game import Game
from bones.schema import Count
from bones.training import Learner


class LabelledBatch(NamedTuple):
    """Rows [B, d], their totals [B, C] and noisy Shapley values [B, d, C]."""

    x: Tensor
    totals: Tensor
    labels: Tensor


class AmortizedModule(Learner[LabelledBatch]):
    """The squared distance from the noisy labels."""

    def loss(self, batch: LabelledBatch) -> Tensor:
        values = efficient_values(self.network(batch.x, batch.totals), batch.totals.float())
        return (values - batch.labels).square().sum(1).mean(1)


@dataclass
class Amortized(NeuralExplainer):
    """Stochastic amortization (Covert et al., 2024): regression on cheap, unbiased labels.

    Each of `labelled_rows` rows is labelled once, by `walks` permutation walks that take the background
    rows in turn.
    """

    steps: Count = 5000
    batch_size: Count = 256
    labelled_rows: Count = 40000
    walks: Count = 100

    learner = AmortizedModule
    check_settings: ClassVar[Mapping[str, Any]] = {"steps": 150, "labelled_rows": 2048, "walks": 32}

    def batches(
        self, game: Game, rows: Iterator[Tensor], rng: np.random.Generator
    ) -> Iterator[LabelledBatch]:
        wanted = min(self.steps, math.ceil(self.labelled_rows / self.batch_size))
        pool = self.reusable_batch(game, torch.cat(list(islice(rows, wanted))), rng)
        chosen = shuffled_batches(len(pool.x), self.batch_size, rng)
        return (LabelledBatch(pool.x[each], pool.totals[each], pool.labels[each]) for each in chosen)

    def reusable_batch(self, game: Game, x: Tensor, rng: np.random.Generator) -> LabelledBatch:
        empties, (empty, full) = component_empties(game, x), game.ends(x)
        sizes = list(block_sizes(len(x), self.walks * game.players**2))
        blocks = zip(x.split(sizes), full.split(sizes), strict=True)
        labels = torch.cat([_walk(game, rows, empties, ends, self.walks, rng) for rows, ends in blocks])
        return LabelledBatch(x, full - empty, labels)


def _walk(
    game: Game, x: Tensor, empties: Tensor, full: Tensor, walks: int, rng: np.random.Generator
) -> Tensor:
    """The mean contributions [B, d, C] over `walks` random orders, each played in one component."""
    players = game.players
    positions = torch.from_numpy(rng.random((len(x), walks, players)).argsort()).to(x.device)
    first = rng.integers(game.components, size=(len(x), 1))
    index = torch.from_numpy((first + np.arange(walks)) % game.components).to(x.device)
    prefixes = inner_prefixes(positions).flatten(1, 2)
    inner = game.component(x, prefixes, index.repeat_interleave(players - 1, 1))
    ends = full[:, None, None].expand(-1, walks, 1, -1)
    gains = inner.unflatten(1, (walks, -1)).diff(dim=2, prepend=empties[index][:, :, None], append=ends)
    return gains.gather(2, positions[..., None].expand_as(gains)).mean(1).float()
