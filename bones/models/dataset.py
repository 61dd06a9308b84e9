"""The types that dataset loaders return, for every modality."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor


class LazyInstances(Protocol):
    """A replacement for a tensor [n, ...] that is too large for memory. Indexing loads the instances."""

    @property
    def device(self) -> torch.device: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int | slice | Tensor) -> Tensor: ...
    def to(self, device: torch.device, *, copy: bool = False) -> Self: ...


X = TypeVar("X", bound=Tensor | LazyInstances, covariant=True)


@dataclass(frozen=True)
class Split(Generic[X]):
    """Instances `x` [n, ...] and their labels [n], which are class indices or regression targets."""

    x: X
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, kw_only=True)
class Source:
    """The data behind a problem: a dataset or a plain game.

    `modality` is the name of a folder in `modalities/`. `classes` names the outputs, `url` is the origin of
    the data, and `inferred` holds the settings that the reader inferred.
    """

    modality: ClassVar[str]

    classes: tuple[str, ...]
    url: str = ""
    inferred: Mapping[str, Any] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """A hash of the contents, independent of where they are stored."""
        raise NotImplementedError

    def load(self, rng: np.random.Generator) -> Self:
        """Returns the source itself, so that data in memory can be used as a loader."""
        return self


@dataclass(frozen=True)
class Dataset(Source, Generic[X]):
    """Training instances and instances to explain. For `regression`, `classes` holds the target's name."""

    train: Split[X]
    validation: Split[X]
    regression: bool = field(default=False, kw_only=True)


class Loader(Protocol):
    """The object that the `_target_` of a dataset's YAML file builds."""

    def load(self, rng: np.random.Generator) -> Source:
        """Reads the data, and splits it with `rng`."""


def cell_text(cell: object) -> str:
    """Converts a cell or a class to text. Both 1 and 1.0 become "1"."""
    is_whole = isinstance(cell, float | np.floating) and float(cell).is_integer()
    return str(int(cell)) if is_whole else str(cell)  # type: ignore[call-overload]
