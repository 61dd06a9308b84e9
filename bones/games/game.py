"""The value function that every explainer evaluates."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from bones.games.chunks import tiles
from bones.games.enumeration import enumerate_games, enumerated_rows, join_halves
from bones.games.index import SHAPLEY, Index
from bones.games.players import Players, numbered_players
from bones.games.weights import indices_at, normalized, weighted_mean
from bones.models.meter import Meter
from bones.support.errors import BonesError

_CELLS_PER_BATCH = 2**24
_LARGEST_BATCH = 128
_FEW_CLASSES = 16
_CHUNKS_PER_CHECKPOINT = 4096


class Game(ABC):
    """The value function: the model's output when only a coalition of an instance's players is kept.

    A game is the mean of its components, which are simpler games that cost one model row per coalition.
    Marginal removal has one component per background row. A subclass implements `_evaluate`, and also
    `_evaluate_component` if it has several components. All values are float64, and all work is charged to
    the game's meter. The shapes below have B instances, M coalitions, d players and C classes.

    Args:
        players: The number of players, or the players with their names. The attribute `players` is always
            the number, and `named_players` has the names.
        classes: The number of outputs per coalition.
        components: The number of components.
        chunk_rows: The number of model rows that are evaluated at once.

    Examples:
        >>> import bones, torch
        >>> class Majority(bones.Game):
        ...     def _evaluate(self, x, keep):
        ...         return keep.sum(2, keepdim=True) >= 2
        >>> game = Majority(players=4, classes=1)
        >>> game.shapley_values(torch.zeros(1, 1))[0, :, 0].round(decimals=6).tolist()
        [0.25, 0.25, 0.25, 0.25]
    """

    has_closed_form = False
    """Whether the exact values have a formula, and so work for any number of players."""

    has_row_cache = False
    """Whether the game calls a user's function, and caches its result for each distinct row."""

    component_weights: Tensor | None = None
    """The components' weights [b] in the mean, which are positive and sum to 1, or None if they are equal."""

    _classwise: ClassVar[bool] = False
    _only_class: int | None = None

    def __init_subclass__(cls, classwise: bool = False) -> None:
        """A class that passes `classwise=True` can evaluate one class without the others, to save memory.

        This is never inherited, because a subclass may combine the classes, as a softmax does.
        """
        super().__init_subclass__()
        cls._classwise = classwise

    def __init__(
        self, players: int | Players, classes: int, components: int = 1, chunk_rows: int = 8192
    ) -> None:
        self.named_players = players if isinstance(players, Players) else numbered_players(players)
        self.players = len(self.named_players)
        self.classes = classes
        self.components = components
        self.chunk_rows = chunk_rows
        self.gradient_rows = chunk_rows  # White-box explainers differentiate this many rows at once.
        self.checkpoint_rows = _CHUNKS_PER_CHECKPOINT * chunk_rows  # These take seconds, not minutes.
        self.meter = Meter()

    def __call__(self, x: Tensor, keep: Tensor) -> Tensor:
        """Returns the values [B, M, C] of coalitions. The same coalition always has the same value.

        Args:
            x: The instances [B, ...].
            keep: The coalitions [B, M, d], as a bool tensor that is true for the players that are kept.
        """
        return self._in_chunks(x, keep, self.components, lambda i, j: self._evaluate(x[i], keep[i, j]))

    def worth(self, x: Tensor, keep: Tensor, target: Tensor) -> Tensor:
        """Returns the values [B, M] of coalitions for each instance's target class.

        Args:
            x: The instances [B, ...].
            keep: The coalitions [B, M, d], as a bool tensor.
            target: The index of each instance's class, [B].
        """
        return self._by_target(lambda game, rows: game(x[rows], keep[rows]), target)

    def component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        """Returns the value [B, M, C] of each coalition in one component, at one model row per coalition.

        Args:
            x: The instances [B, ...].
            keep: The coalitions [B, M, d], as a bool tensor.
            index: The component of each coalition, [B, M].
        """
        return self._in_chunks(
            x, keep, 1, lambda i, j: self._evaluate_component(x[i], keep[i, j], index[i, j])
        )

    def component_worth(self, x: Tensor, keep: Tensor, index: Tensor, target: Tensor) -> Tensor:
        """Returns the value [B, M] of each coalition in one component, for each instance's target class.

        Args:
            x: The instances [B, ...].
            keep: The coalitions [B, M, d], as a bool tensor.
            index: The component of each coalition, [B, M].
            target: The index of each instance's class, [B].
        """
        return self._by_target(lambda game, rows: game.component(x[rows], keep[rows], index[rows]), target)

    def sample(self, x: Tensor, keep: Tensor, rng: np.random.Generator) -> Tensor:
        """Returns unbiased estimates [B, M, C] of the values, from one random component per coalition.

        Args:
            x: The instances [B, ...].
            keep: The coalitions [B, M, d], as a bool tensor.
            rng: The generator that draws the components.
        """
        return self.component(x, keep, self.draw_components(rng, keep.shape[:2]).to(keep.device))

    def draw_components(self, rng: np.random.Generator, shape: Sequence[int]) -> Tensor:
        """Returns the indices of components on the CPU, drawn independently in proportion to their weights.

        Args:
            rng: The generator that draws the components.
            shape: The shape of the result.
        """
        if self.component_weights is None:
            return torch.from_numpy(rng.integers(self.components, size=tuple(shape)))
        return indices_at(torch.from_numpy(rng.random(tuple(shape))), self.component_weights, self.components)

    def sample_of_components(self, rng: np.random.Generator, count: int) -> Tensor:
        """Returns indices [count] on the CPU, on which `with_components` estimates the game without bias.

        Without weights they are distinct. With weights, a heavy component may occur several times.

        Args:
            rng: The generator that draws the components.
            count: The size of the sample, which is at most the number of components.
        """
        if self.component_weights is None:
            return torch.from_numpy(rng.choice(self.components, count, replace=False))
        # Evenly spaced quantiles give each component the number of draws that it is due, rounded either way.
        order = torch.from_numpy(rng.permutation(self.components))
        quantiles = torch.from_numpy((rng.random() + np.arange(count)) / count)
        return order[indices_at(quantiles, self.component_weights.cpu()[order], self.components)]

    def component_mean(self, values: Tensor, dim: int) -> Tensor:
        """Returns the mean over the components in float64, by their weights.

        Args:
            values: Any tensor with one entry per component in the dimension `dim`.
            dim: The dimension that the mean removes.
        """
        return weighted_mean(values, self.component_weights, dim)

    def with_components(self, indices: Tensor) -> "Game":
        """Returns the game that is the mean of some of this game's components, on the same meter.

        Args:
            indices: The components to keep, [k]. Each entry has the same weight, whatever its weight here.
        """
        return copy.copy(self) if self.components == len(indices) == 1 else _SomeComponents(self, indices)

    def with_weights(self, weights: Tensor | None) -> Self:
        """Returns a shallow copy of the game whose components have these weights.

        A subclass's `_evaluate` must take its mean over the components with `component_mean`.

        Args:
            weights: Positive numbers [b] of any scale, or None for equal weights.
        """
        game = copy.copy(self)
        game.component_weights = normalized(weights)
        return game

    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the values [B, C] of the empty and the full coalition, for at most two coalitions' cost.

        Args:
            x: The instances [B, ...].
        """
        keep = torch.tensor([[False], [True]], device=x.device).expand(len(x), 2, self.players)
        empty, full = self(x, keep).unbind(1)
        return empty, full

    def total(self, x: Tensor, target: Tensor) -> Tensor:
        """Returns the sum [B] of each instance's Shapley values for its target class.

        Args:
            x: The instances [B, ...].
            target: The index of each instance's class, [B].
        """
        return of_class(self.totals(x), target)

    def totals(self, x: Tensor) -> Tensor:
        """Returns the sum [B, C] of each instance's Shapley values for every class.

        Args:
            x: The instances [B, ...].
        """
        empty, full = self.ends(x)
        return full - empty

    def shapley_values(self, x: Tensor) -> Tensor:
        """Returns the exact Shapley values [B, d, C], by enumeration unless the game has a closed form.

        Args:
            x: The instances [B, ...].
        """
        return self._exact_values(x, SHAPLEY)

    def exact_values(self, x: Tensor, index: Index) -> Tensor:
        """Returns the exact values [B, terms, C] of any index.

        Args:
            x: The instances [B, ...].
            index: The index, such as `task.index`.
        """
        return self.shapley_values(x) if index == SHAPLEY else self._exact_values(x, index)

    def target_values(self, x: Tensor, target: Tensor, index: Index = SHAPLEY) -> Tensor:
        """Returns the exact values [B, terms] for each instance's target class.

        Args:
            x: The instances [B, ...].
            target: The index of each instance's class, [B].
            index: The index. The default is the Shapley value, whose terms are the players.
        """
        return self._by_target(lambda game, rows: game.exact_values(x[rows], index), target)

    def target_values_by_part(
        self, x: Tensor, target: Tensor, parts: Tensor, index: Index = SHAPLEY
    ) -> Tensor:
        """Returns `target_values` [P, B, terms] in each of P games, which are plain means of some components.

        Args:
            x: The instances [B, ...].
            target: The index of each instance's class, [B].
            parts: The game [b] that each component belongs to, from 0 to P - 1, on the CPU. None is empty.
            index: The index. The default is the Shapley value.
        """
        members = parts.argsort(stable=True).split(parts.bincount().tolist())
        return torch.stack([self.with_components(each).target_values(x, target, index) for each in members])

    def exact_rows(self, x: Tensor) -> float:
        """Returns the reported cost of exact values, in model rows.

        Args:
            x: The instances [B, ...]. The cost is their total.
        """
        return enumerated_rows(len(x), self.players) * self.components

    def exact_work(self, x: Tensor) -> float:
        """Predicts the time of exact values, in model rows. Their limits apply to this.

        Args:
            x: The instances [B, ...]. The time is their total.
        """
        return self.exact_rows(x)

    def batch_size(self, rows_per_instance: float) -> int:
        """Returns the number of instances whose coalitions fit into a fixed amount of memory.

        Args:
            rows_per_instance: The model rows that an explainer spends on each instance.
        """
        # With one component every model row is a coalition, of which a sampler holds several copies.
        copies = 4 if self.components == 1 else 1
        cells = min(max(1, rows_per_instance), _CELLS_PER_BATCH) * self.players * copies
        return max(1, min(_LARGEST_BATCH, int(_CELLS_PER_BATCH / cells)))

    def metered(self, meter: Meter) -> Self:
        """Returns a shallow copy of the game that charges another meter.

        Args:
            meter: The meter that counts the copy's model rows.
        """
        game = copy.copy(self)
        game.meter = meter
        return game

    @abstractmethod
    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        """Evaluates one chunk: instances [B, ...] and coalitions [B, M, d] -> values [B, M, C]."""

    def _evaluate_component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        """Evaluates one chunk in the components at `index` [B, M]."""
        return self._evaluate(x, keep)

    def _exact_values(self, x: Tensor, index: Index) -> Tensor:
        def evaluate(games: slice, low: Tensor, high: Tensor) -> Tensor:
            keep = join_halves(low, high).expand(len(x[games]), -1, -1)
            return self(x[games], keep).unflatten(1, (len(high), len(low)))

        return enumerate_games(evaluate, len(x), self.players, self.chunk_rows, x.device, index)

    def _rows_at_once(self) -> int:
        return self.chunk_rows

    def _by_target(self, compute: Callable[["Game", Any], Tensor], target: Tensor) -> Tensor:
        """Selects the target class from `compute(game, instances)`, which returns [B, ..., C].

        If there are many classes, the instances are grouped by target, and only that class is stored.
        """
        is_per_instance = isinstance(target, Tensor) and target.ndim == 1 and len(target) > 0
        if self.classes <= _FEW_CLASSES or self.has_closed_form or not (is_per_instance and self._classwise):
            return of_class(compute(self, slice(None)), target)
        parts = []
        for one in target.unique().tolist():
            game = copy.copy(self)
            game._only_class = one
            parts.append(game._kept_classes(compute(game, target == one))[..., 0])
        return torch.cat(parts)[target.argsort(stable=True).argsort()]

    def _kept_classes(self, values: Tensor) -> Tensor:
        """Reduces [..., C] to [..., 1] if the game is restricted to one class. Early calls save the most."""
        if self._only_class is None or values.shape[-1] == 1:
            return values
        return values[..., self._only_class, None].clone()

    def _width(self) -> int:
        return self.classes if self._only_class is None else 1

    @torch.no_grad()
    def _in_chunks(
        self, x: Tensor, keep: Tensor, rows_each: int, evaluate: Callable[[slice, slice], Tensor]
    ) -> Tensor:
        if keep.dtype != torch.bool or keep.ndim != 3 or keep.shape[::2] != (len(x), self.players):
            raise ValueError(
                f"keep must be a bool tensor of shape [{len(x)}, M, {self.players}], "
                f"not {keep.dtype} of shape {list(keep.shape)}"
            )
        instances, coalitions, _ = keep.shape
        self.meter.charge(pending := instances * coalitions * rows_each)
        values = torch.empty(instances, coalitions, self._width(), dtype=torch.float64, device=x.device)
        for tile in tiles(instances, coalitions, self._rows_at_once() // rows_each):
            values[tile] = self._kept_classes(evaluate(*tile))
            self.meter.show(pending := pending - keep[tile].shape[:2].numel() * rows_each)
        return finite(values)

    def _mean_of_components(self, x: Tensor, keep: Tensor) -> Tensor:
        """Implements `_evaluate` through `_evaluate_component`."""
        index = torch.arange(self.components, device=x.device).repeat(*keep.shape[:2])
        values = self._evaluate_component(x, keep.repeat_interleave(self.components, 1), index)
        return self.component_mean(values.unflatten(1, (-1, self.components)), 2)


class _SomeComponents(Game):
    """The mean of the components at `indices` [k] of any game."""

    def __init__(self, whole: Game, indices: Tensor) -> None:
        super().__init__(whole.named_players, whole.classes, len(indices), whole.chunk_rows)
        self.meter, self._whole, self._indices = whole.meter, whole.metered(Meter()), indices

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        return self._mean_of_components(x, keep)

    def _evaluate_component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        return self._whole.component(x, keep, self._indices.to(index.device)[index])


def with_players(game: Game, players: Players) -> Game:
    """Returns a shallow copy with only the first few `players`, for the instances that have no others.

    Its `_evaluate` must take coalitions of any width.
    """
    game = copy.copy(game)
    game.named_players, game.players = players, len(players)
    return game


def finite(values: Tensor) -> Tensor:
    """Returns the values, and raises an error if any is NaN or infinite."""
    if not math.isfinite(values.sum().item()):
        raise BonesError(
            "The black box returned NaN or infinity for a row in which features are removed. If you explain "
            "an output of your own, its transform may be the cause."
        )
    return values


def of_class(values: Tensor, target: Tensor) -> Tensor:
    """Selects each instance's class `target` [B] from `values` [B, ..., C], which gives [B, ...]."""
    return values[torch.arange(len(values), device=values.device), ..., target]
