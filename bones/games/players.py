"""The players of a game, and which of an instance's inputs each one owns."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Players:
    """Players that own one input each, as a table's columns do. Subclasses give each of them several."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def key(self) -> list[object]:
        """What the way of sharing out the inputs adds to a problem's digest."""
        return []

    @property
    def map_shape(self) -> dict[str, int]:
        """The named axes of an attribution per input, if a run keeps such a map beside its values."""
        return {}

    def owners(self) -> Tensor:
        """The player that owns each input, in the inputs' shape."""
        return torch.arange(len(self))

    def kept_inputs(self, keep: Tensor) -> Tensor:
        """Coalitions [..., d] -> whether each input is kept: [..., *inputs]."""
        return keep

    def per_input(self, parts: Tensor) -> Tensor:
        """Adds up what a network takes for one input, such as a pixel's three colours: [..., *inputs]."""
        return parts

    def sums(self, values: Tensor) -> Tensor:
        """Adds up each player's inputs: [..., *inputs] -> [..., d]."""
        return values

    def spread(self, values: Tensor) -> Tensor:
        """Shares each player's value evenly among its inputs: [..., d] -> [..., *inputs]."""
        owners = self.owners().to(values.device)
        return (values / owners.flatten().bincount())[..., owners]


@dataclass(frozen=True)
class Groups(Players):
    """Players that own any number of a row's inputs. `members` holds the player of each input."""

    members: tuple[int, ...]

    @property
    def key(self) -> list[object]:
        return [self.members]

    def owners(self) -> Tensor:
        return torch.tensor(self.members)

    def kept_inputs(self, keep: Tensor) -> Tensor:
        return keep.index_select(-1, self.owners().to(keep.device))

    def sums(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(*values.shape[:-1], len(self))
        return totals.index_add_(-1, self.owners().to(values.device), values)


def numbered_players(count: int) -> Players:
    """Players that have no names of their own, as x0, x1 and so on."""
    return Players(tuple(f"x{place}" for place in range(count)))
