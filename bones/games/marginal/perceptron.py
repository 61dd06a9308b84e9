"""The marginal game on a ReLU perceptron, without building masked rows.

The first layer is additive in the players: at coalition z against background row b it is
(W b + bias) + z @ (W * (x - b)). So it is a layer whose input is the coalition, with weights of its own
for each pair of instance and background row. A kernel fuses it with the other layers.
"""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from bones.games.kernels.perceptron import kernel_for
from bones.games.marginal.game import MarginalGame
from bones.games.players import Groups, Players, split_encoder
from bones.models.model import Model
from bones.models.networks.mlp import Layers

# The built-in datasets' terms reach 63. A code for missing, such as 999999, is far past both limits.
_LARGEST_TERM, _MOST_ORDINARY_STEPS = 256, 3000
_SHORTEST_RUN = 48  # Fewer coalitions of one pair of rows would leave much of a tile empty.


class PerceptronGame(MarginalGame, classwise=True):
    """Evaluates coalitions in the kernel. The first layer has H units and E inputs, which the d players own.

    The inputs are the columns or their encoding. The kernel has K outputs: C, or 1 for the probabilities
    of two classes, of which it computes only the second.
    """

    def __init__(
        self, model: Model, background: Tensor, layers: Layers, chunk_rows: int, players: Players
    ) -> None:
        super().__init__(model, background, chunk_rows, players)
        (weight, bias), *later = layers
        self._binary = self.classes == 2 and model.output.is_probability
        if self._binary:
            later[-1] = later[-1][0].diff(dim=0), later[-1][1].diff()
        # The last bias is added in float64, since a large one would round the kernel's sums.
        self._offset = None if model.output.is_probability else later[-1][1].clone()
        if self._offset is not None:
            later[-1] = later[-1][0], torch.zeros_like(self._offset)
        self.kernel = kernel_for([(weight.float(), bias.float()) for weight, bias in later], chunk_rows)
        self._encode, _, self._input_players = split_encoder(model, players)
        # Inputs are centred and scaled in float64 first, so that float32 loses nothing on large units.
        self._centre = self._encode(background).double().mean(0)
        self._scale = weight.abs().amax(0).clamp(min=1e-300)
        self._weight = (weight / self._scale).T.float().contiguous()
        self._bias = (weight @ self._centre + bias).float()
        self._scaled_background = self._scaled(background)
        self._on_background = self._scaled_background @ self._weight + self._bias

    def with_components(self, indices: Tensor) -> Self:
        part = super().with_components(indices)
        part._scaled_background = self._scaled_background[indices]
        part._on_background = self._on_background[indices]
        return part

    def has_extreme_cells(self, x: Tensor, row: Tensor) -> bool:
        """Returns whether one term dominates for the instances [B, columns] and their background `row` [B].

        In float32 such a term would round away the others' effects. It also widens the outputs' spread so
        much that the trial would not detect this.
        """
        scaled, baselines = self._scaled(x), self._scaled_background[row]
        steps, terms = (scaled - baselines).abs(), (scaled, baselines, self._on_background[row])
        is_balanced = not steps.any() or steps.max() <= _MOST_ORDINARY_STEPS * steps[steps > 0].median()
        return not (is_balanced and all(each.abs().max() <= _LARGEST_TERM for each in terms))

    @torch.no_grad()
    def against_rows(self, x: Tensor, keep: Tensor, row: Tensor) -> Tensor:
        """Returns the outputs [B, M, C] when all coalitions of an instance use one background `row` [B]."""
        effects = self._effects(self._scaled(x) - self._scaled_background[row])
        outputs = self._outputs(keep.mT.float(), effects, self._on_background[row, None])
        return self._all_classes(outputs[:, 0].mT.double(), total=1)

    def _rows_at_once(self) -> int:
        """No row is ever built, so a call can take as many as the general game has in a whole block."""
        return super()._rows_per_block() // (8 if self.background.is_cuda else 1)

    def _rows_per_block(self) -> int:
        """With one output, the kernel is so fast that a CPU would spend much time on preparing blocks."""
        is_longer = (self._binary or self.classes == 1) and not self.background.is_cuda
        return super()._rows_per_block() * (4 if is_longer else 1)

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        if keep.shape[1] < self.players:  # So few coalitions do not justify computing each pair's weights.
            return super()._evaluate(x, keep)
        steps = self._scaled(x)[:, None] - self._scaled_background
        effects = self._effects(steps.flatten(0, 1))
        order = _similar_together(keep, self._strengths(steps.abs().mean(1)))
        inputs = keep.gather(1, order[..., None].expand_as(keep)).mT.float()
        outputs = self._outputs(inputs, effects, self._on_background.repeat(len(x), 1)[:, None])
        means = outputs.view(len(x), self.components, *outputs.shape[2:]).mean(1, dtype=torch.float64)
        return self._all_classes(means.scatter(2, order[:, None].expand_as(means), means).mT, total=1)

    def _evaluate_component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        if keep.shape[1] >= max(self.players, _SHORTEST_RUN) and (index == index[:, :1]).all():
            return self.against_rows(x, keep, index[:, 0])
        kept = self._input_players.kept_inputs(keep)
        rows = torch.where(kept, self._scaled(x)[:, None], self._scaled_background[index]).flatten(0, 1)
        outputs = self._outputs(rows.T[None], self._weight[None], self._bias[None, None])
        return self._all_classes(outputs[0, 0].T.double().unflatten(0, keep.shape[:2]), total=1)

    def _solve(self, x: Tensor, baseline: Tensor, active: Tensor) -> Tensor:
        """Puts the weakest players first. Only they vary within a tile, so more ReLU units stay inactive."""
        order = self._strengths(self._scaled(x) - self._scaled(baseline)).gather(1, active).argsort(1)
        values = super()._solve(x, baseline, active.gather(1, order))
        return self._all_classes(values.scatter(1, order[..., None].expand_as(values), values), total=0)

    def _evaluate_halves(
        self, x: Tensor, baseline: Tensor, active: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        """The low half of a coalition is the layer's input, and the high half goes into its bias."""
        start = self._scaled(baseline)
        steps, halves = self._scaled(x) - start, active.split([low.shape[1], high.shape[1]], dim=1)
        low_effects, high_effects = (self._effects_of(steps, players) for players in halves)
        biases = high.float() @ high_effects + (start @ self._weight + self._bias)[:, None]
        return self._outputs(low.T.float()[None], low_effects, biases).mT

    def _scaled(self, rows: Tensor) -> Tensor:
        return ((self._encode(rows).double() - self._centre) * self._scale).float()

    def _effects(self, steps: Tensor) -> Tensor:
        """Maps changes of the inputs [P, E] to each player's contribution [P, d, H] to the first layer."""
        if not isinstance(self._input_players, Groups):
            return steps[..., None] * self._weight
        # One weighted bag per player avoids holding the [P, E, H] products, which wide groups make large.
        owners, inputs = self._input_players.owners().to(steps.device).sort(stable=True)
        pairs = len(steps)
        bags = torch.arange(pairs, device=steps.device)[:, None] * self.players + owners
        starts = torch.searchsorted(bags.flatten(), torch.arange(pairs * self.players, device=steps.device))
        inputs, amounts = inputs.repeat(pairs), steps[:, inputs].flatten()
        sums = functional.embedding_bag(inputs, self._weight, starts, mode="sum", per_sample_weights=amounts)
        return sums.view(pairs, self.players, -1)

    def _effects_of(self, steps: Tensor, players: Tensor) -> Tensor:
        """Returns the contributions [P, k, H] of the given `players` [P, k] only."""
        if isinstance(self._input_players, Groups):
            return self._effects(steps).take_along_dim(players[..., None], dim=1)
        return functional.embedding(players, self._weight).mul_(steps.gather(1, players)[..., None])

    def _strengths(self, steps: Tensor) -> Tensor:
        """Returns the approximate size [..., d] of each player's contribution."""
        return self._input_players.sums(steps.abs() * self._weight.abs().sum(1))

    def _outputs(self, inputs: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
        """Runs the kernel, and returns the game's output [P, h, K, M]."""
        logits = self.kernel(inputs, weights, biases)
        own = logits if self._only_class is None else logits[:, :, self._only_class, None].clone()
        if not self._model.output.is_probability:
            return own
        if self._only_class is not None:
            return logits.sub_(own).exp_().sum(2, keepdim=True).reciprocal_()
        return logits.sigmoid_() if self._binary else logits.softmax(2)

    def _all_classes(self, values: Tensor, total: float) -> Tensor:
        """Expands the kernel's [..., K] to [..., C]. `total` is 1 for outputs, and 0 for Shapley values."""
        if self._offset is not None:
            return values + total * self._kept_classes(self._offset)
        return torch.cat([total - values, values], dim=-1) if self._binary else values


def _similar_together(keep: Tensor, strengths: Tensor) -> Tensor:
    """Returns an order [B, M] in which neighbours agree on the players with the largest `strengths`."""
    digits = 0.5 ** strengths.argsort(1, descending=True).argsort(1).clamp(max=30)
    return (keep.float() @ digits[..., None])[..., 0].argsort(1)
