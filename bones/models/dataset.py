"""What a dataset's loader returns, whatever its modality."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor


class LazyInstances(Protocol):
    """Stands in for a tensor of instances [n, ...] that is too large to hold, and reads them when indexed."""

    @property
    def device(self) -> torch.device: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int | slice | Tensor) -> Tensor: ...
    def to(self, device: torch.device, *, copy: bool = False) -> Self: ...


X = TypeVar("X", bound=Tensor | LazyInstances, covariant=True)


@dataclass(frozen=True)
class Split(Generic[X]):
    """Instances `x` [n, ...] and their labels [n]: class numbers, or under regression the target's values."""

    x: X
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, kw_only=True)
class Source:
    """What a problem is made from: a dataset, or a plain game. `modality` names its folder.

    `classes` names the outputs, `url` says where it came from, and `inferred` what its reader had to decide.
    """

    modality: ClassVar[str]

    classes: tuple[str, ...]
    url: str = ""
    inferred: Mapping[str, Any] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """Of the contents, wherever they were read from."""
        raise NotImplementedError

    def load(self, rng: np.random.Generator) -> Self:
        """A source that is in memory already serves as its own loader."""
        return self


@dataclass(frozen=True)
class Dataset(Source, Generic[X]):
    """Instances to train on, and instances to explain. Under `regression`, `classes` names the target."""

    train: Split[X]
    validation: Split[X]
    regression: bool = field(default=False, kw_only=True)


class Loader(Protocol):
    """What the `_target_` of a dataset's YAML file makes."""

    def load(self, rng: np.random.Generator) -> Source:
        """Reads the data. `rng` is for splitting it."""


def cell_text(cell: object) -> str:
    """A cell or a class as text, which is the same for 1 and 1.0."""
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell)) if is_whole else str(cell)  # type: ignore[call-overload]
