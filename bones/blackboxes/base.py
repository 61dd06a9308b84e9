from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from bones.data.dataset import Dataset
from bones.data.images import Framing
from bones.errors import BonesError
from bones.networks.scores import predicted_classes


@dataclass(frozen=True)
class BlackBox:
    """A frozen `network` from instances [N, ...] to logits [N, C], with its validation accuracy or R2.

    `traits` are what a reader of its runs should know and its settings do not tell.
    """

    network: nn.Module
    digest: str
    accuracy: float
    traits: Mapping[str, str] = field(default_factory=dict)


@torch.no_grad()
def quality(network: nn.Module, dataset: Dataset) -> float:
    """On the validation rows: the accuracy, or under regression R2."""
    chunks, labels = dataset.validation.x.split(8192), dataset.validation.labels
    if not dataset.regression:
        return (
            (torch.cat([predicted_classes(network, rows) for rows in chunks]) == labels)
            .double()
            .mean()
            .item()
        )
    errors = torch.cat([network(rows)[:, 0] for rows in chunks]) - labels
    if not errors.isfinite().all():
        raise BonesError("The model returned NaN or infinity for some of the validation rows.")
    return 1 - (errors.square().mean() / (labels.var(correction=0) or 1)).item()


class Recipe(Protocol):
    def build(self, dataset: Any, seed: int, device: torch.device) -> BlackBox: ...


@dataclass(frozen=True)
class Sight:
    """How a model sees an image. `patch` is the side of its patches, if their tokens can be dropped."""

    framing: Framing
    mean: Sequence[float]
    std: Sequence[float]
    patch: int | None

    def __post_init__(self) -> None:
        for name, values in (("mean", self.mean), ("std", self.std)):
            numbers = isinstance(values, list | tuple) and all(isinstance(v, int | float) for v in values)
            if not numbers or len(values) != 3 or (name == "std" and min(values) <= 0):
                raise BonesError(
                    f"blackbox.{name} must be three numbers such as [0.5,0.5,0.5], not {values}."
                )

    def blank(self) -> Tensor:
        """The image [1, 3, H, W] that is zero once it is normalised."""
        size = self.framing.size
        return torch.tensor(self.mean, dtype=torch.float32)[:, None, None].repeat(1, 1, size, size)


class ImageRecipe(ABC):
    """Builds an `ImageClassifier` from a dataset that is framed for its `sight`."""

    @property
    @abstractmethod
    def sight(self) -> Sight: ...

    @abstractmethod
    def build(self, dataset: Any, seed: int, device: torch.device) -> BlackBox: ...
