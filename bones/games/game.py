"""The game that every explainer plays."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bones.games.chunks import tiles
from bones.games.enumeration import enumerate_games, enumerated_rows, join_halves
from bones.games.meter import Meter
from bones.games.players import Players, numbered_players
from bones.support.errors import BonesError

_CELLS_PER_BATCH = 2**24
_LARGEST_BATCH = 128
_FEW_CLASSES = 16
_CHUNKS_PER_CHECKPOINT = 4096


class Game(ABC):
    """The model's output when only a coalition of an instance's players is kept.

    A game is the mean of `components` simpler games that cost one model row per coalition: marginal
    removal has one for each background row. All values are float64. Work is done `chunk_rows` model rows
    at a time and charged to the meter. `players` is their number, and `named_players` says who they are.
    White boxes differentiate `gradient_rows` rows at a time, and `checkpoint_rows` take seconds, not minutes.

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
    """Whether `shapley_values` has a formula, and so works for any number of players."""

    has_row_cache = False
    """Whether it calls a user's function, which it pays once for each distinct row."""

    _only_class: int | None = None

    def __init__(
        self, players: int | Players, classes: int, components: int = 1, chunk_rows: int = 8192
    ) -> None:
        self.named_players = players if isinstance(players, Players) else numbered_players(players)
        self.players = len(self.named_players)
        self.classes = classes
        self.components = components
        self.chunk_rows = self.gradient_rows = chunk_rows
        self.checkpoint_rows = _CHUNKS_PER_CHECKPOINT * chunk_rows
        self.meter = Meter()

    def __call__(self, x: Tensor, keep: Tensor) -> Tensor:
        """x [B, ...], keep [B, M, d] bool -> [B, M, C]. Deterministic."""
        return self._in_chunks(x, keep, self.components, lambda i, j: self._evaluate(x[i], keep[i, j]))

    def worth(self, x: Tensor, keep: Tensor, target: Tensor) -> Tensor:
        """The same for each instance's target class [B] alone: [B, M]."""
        return self._by_target(lambda game, rows: game(x[rows], keep[rows]), target)

    def component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        """Each coalition's value in the component that `index` [B, M] names: [B, M, C]."""
        return self._in_chunks(
            x, keep, 1, lambda i, j: self._evaluate_component(x[i], keep[i, j], index[i, j])
        )

    def component_worth(self, x: Tensor, keep: Tensor, index: Tensor, target: Tensor) -> Tensor:
        """The same for each instance's target class [B] alone: [B, M]."""
        return self._by_target(lambda game, rows: game.component(x[rows], keep[rows], index[rows]), target)

    def sample(self, x: Tensor, keep: Tensor, rng: np.random.Generator) -> Tensor:
        """[B, M, C], equal to the game in expectation, at one model row per coalition."""
        index = rng.integers(self.components, size=tuple(keep.shape[:2]))
        return self.component(x, keep, torch.from_numpy(index).to(keep.device))

    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values [B, C] of the empty and of the full coalition, for at most two coalitions' cost."""
        keep = torch.tensor([[False], [True]], device=x.device).expand(len(x), 2, self.players)
        empty, full = self(x, keep).unbind(1)
        return empty, full

    def total(self, x: Tensor, target: Tensor) -> Tensor:
        """What each instance's Shapley values add up to: [B]."""
        return of_class(self.totals(x), target)

    def totals(self, x: Tensor) -> Tensor:
        """The same for every class: [B, C]."""
        empty, full = self.ends(x)
        return full - empty

    def shapley_values(self, x: Tensor) -> Tensor:
        """Exact values [B, d, C], by enumeration."""

        def evaluate(games: slice, low: Tensor, high: Tensor) -> Tensor:
            keep = join_halves(low, high).expand(len(x[games]), -1, -1)
            return self(x[games], keep).unflatten(1, (len(high), len(low)))

        return enumerate_games(evaluate, len(x), self.players, self.chunk_rows, x.device)

    def target_values(self, x: Tensor, target: Tensor) -> Tensor:
        """The same for each instance's target class [B] alone: [B, d]."""
        return self._by_target(lambda game, rows: game.shapley_values(x[rows]), target)

    def exact_rows(self, x: Tensor) -> float:
        """The model rows that `shapley_values` is counted as, for all of `x`."""
        return enumerated_rows(len(x), self.players) * self.components

    def exact_work(self, x: Tensor) -> float:
        """The model rows that take as long as those values do. Limits on exact values apply to this."""
        return self.exact_rows(x)

    def batch_size(self, rows_per_instance: float) -> int:
        """As many instances as keeps a batch's coalitions within a fixed amount of memory."""
        # With one component every model row is a coalition, of which a sampler holds several copies.
        cells = (
            min(max(1, rows_per_instance), _CELLS_PER_BATCH)
            * self.players
            * (4 if self.components == 1 else 1)
        )
        return max(1, min(_LARGEST_BATCH, int(_CELLS_PER_BATCH / cells)))

    def metered(self, meter: Meter) -> Self:
        """The same game, charging another meter."""
        twin = copy.copy(self)
        twin.meter = meter
        return twin

    @abstractmethod
    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        """One chunk: [B, ...], [B, M, d] -> [B, M, C]."""

    def _evaluate_component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        return self._evaluate(x, keep)

    def _rows_at_once(self) -> int:
        return self.chunk_rows

    def _by_target(self, work: Callable[["Game", Any], Tensor], target: Tensor) -> Tensor:
        """`work` gives [B, ..., C] for some instances. Among many classes, only their target is kept."""
        is_per_instance = isinstance(target, Tensor) and target.ndim == 1 and len(target) > 0
        # A user's own form of these methods may need every class, as a softmax over them does.
        methods = self.__call__, self.component, self.shapley_values
        is_usual = all(getattr(method, "__module__", "").startswith("bones.") for method in methods)
        if self.classes <= _FEW_CLASSES or self.has_closed_form or not (is_per_instance and is_usual):
            return of_class(work(self, slice(None)), target)
        parts = []
        for one in target.unique().tolist():
            twin = copy.copy(self)
            twin._only_class = one
            parts.append(twin._kept_classes(work(twin, target == one))[..., 0])
        return torch.cat(parts)[target.argsort(stable=True).argsort()]

    def _kept_classes(self, values: Tensor) -> Tensor:
        """[..., C] as it is, or [..., 1] in a twin for one class. An early call saves the most."""
        return (
            values
            if self._only_class is None or values.shape[-1] == 1
            else values[..., self._only_class, None].clone()
        )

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


def finite(values: Tensor) -> Tensor:
    """The same values, unless the black box has put NaN or infinity among them."""
    if not values.sum().isfinite():
        raise BonesError("The black box returned NaN or infinity for a row that mixes two rows' cells.")
    return values


def of_class(values: Tensor, target: Tensor) -> Tensor:
    """values [B, ..., C] at each instance's class [B] -> [B, ...]."""
    return values[torch.arange(len(values), device=values.device), ..., target]
