"""The shared parts of the explainers that use the network's gradients or weights."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.games.players import Players, split_encoder
from bones.models.dataset import LazyInstances
from bones.models.networks.numpy_module import NumpyModule

NO_MODEL = "{} looks inside a network, and a plain game has none"


class WhiteBoxExplainer(Explainer):
    """Compares an instance with each background row through the network, without evaluating the game."""

    family = "neural"
    estimand = "proxy"
    supports_weights = True


class EncodedBatch(NamedTuple):
    """The instances at `rows`, encoded as `x` [B, ...], which share a `background` [b, ...] and `players`."""

    rows: slice
    x: Tensor
    background: Tensor
    players: Players


class DifferentiablePart:
    """The `model` after the black box's column encoder, or the whole black box if it has no encoder.

    Category codes and missing cells cannot be interpolated, so paths and gradients use the encoded inputs.
    If the part `has_few_shapes`, every input has the shape of one of its `examples`.
    """

    has_few_shapes = True

    def __init__(self, task: Task) -> None:
        self.task = task
        self._encode, self.model, self._players = split_encoder(task.blackbox, task.players)

    @property
    def samples(self) -> Tensor | LazyInstances:
        """Instances on which to try the model."""
        return self.task.train if len(self.task.train) else self.task.background

    def batches(self, x: Tensor) -> Iterator[EncodedBatch]:
        """Yields all instances `x` in order, encoded as the model takes them."""
        yield EncodedBatch(slice(None), self._encode(x), self._encode(self.task.background), self._players)

    def estimate(self, x: Tensor, attribute: Callable[[EncodedBatch], Tensor]) -> Estimate:
        """Sums by player the attributions [B, *inputs] that `attribute` returns for each batch of `x`.

        The attributions per input are kept only for a single batch, since batches may differ in shape.
        """
        found = [(batch.players, attribute(batch)) for batch in self.batches(x)]
        values = torch.cat([players.sums(per_input) for players, per_input in found])
        return Estimate(values, pixels=found[0][1] if len(found) == 1 else None)

    def examples(self) -> list[Tensor]:
        """Returns one input [1, ...] of each shape that the model receives."""
        return [self._encode(self.task.background[:1])]

    def unsupported(self, name: str) -> str | None:
        """Returns the reason why the method `name` cannot differentiate this model, or None."""
        if not len(self.task.background):
            return NO_MODEL.format(name)
        if any(isinstance(module, NumpyModule) for module in self.model.network.modules()):
            return f"{name} looks inside a torch model, and this black box is not one"
        train, is_encoded = self.task.train, self.model is not self.task.blackbox
        if isinstance(train, Tensor) and not is_encoded and train.isnan().any():
            return f"{name} needs the difference between two cells, and some are missing"
        return None


def by_weight(values: Tensor, task: Task, rows: Tensor | slice) -> Tensor:
    """Scales `values` [B, n, ...] against the background `rows`, so that a plain mean is the weighted one.

    `rows` is a slice of n rows, or their indices [B, n].
    """
    if (weights := task.background_weights) is None:
        return values
    scales = torch.atleast_2d(len(weights) * weights[rows]).to(values.dtype)
    return values * scales.reshape(*scales.shape, *[1] * (values.ndim - 2))


def differentiable_part(task: Task) -> DifferentiablePart:
    """Returns the part of the black box to differentiate. A network on tokens provides its own."""
    return getattr(task.blackbox.network, "differentiable_part", DifferentiablePart)(task)
