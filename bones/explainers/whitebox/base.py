"""What the explainers that look inside the network share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.games.players import Players
from bones.models.networks.numpy_module import NumpyModule

NO_MODEL = "{} looks inside a network, and a plain game has none"


class WhiteBoxExplainer(Explainer):
    """Compares an instance with each background row through the network, without playing the game."""

    family = "neural"
    estimand = "proxy"


class EncodedBatch(NamedTuple):
    """The instances at `rows`, encoded as `x` [B, ...], which share a `background` [b, ...] and `players`."""

    rows: slice
    x: Tensor
    background: Tensor
    players: Players


class DifferentiablePart:
    """The `model` that follows the black box's encoding of columns, or all of it if it encodes nothing.

    Nothing lies between two category codes, or between a number and a missing cell, so paths and gradients
    run through the encoded inputs. A part that `has_few_shapes` takes only those of its `examples`.
    """

    has_few_shapes = True

    def __init__(self, task: Task) -> None:
        self.task = task
        self._encode, self.model, self._players = task.blackbox.split_encoder(task.players)

    def batches(self, x: Tensor) -> Iterator[EncodedBatch]:
        """All the instances `x`, in their order, as the model takes them."""
        yield EncodedBatch(slice(None), self._encode(x), self._encode(self.task.background), self._players)

    def examples(self) -> list[Tensor]:
        """Inputs [1, ...] of the shapes that the model gets."""
        return [self._encode(self.task.background[:1])]

    def unsupported(self, name: str) -> str | None:
        """Why no such path exists, if that is so, for the method of that `name`."""
        if not len(self.task.background):
            return NO_MODEL.format(name)
        if any(isinstance(module, NumpyModule) for module in self.model.network.modules()):
            return f"{name} looks inside a torch model, and this black box is not one"
        train, is_encoded = self.task.train, self.model is not self.task.blackbox
        if isinstance(train, Tensor) and not is_encoded and train.isnan().any():
            return f"{name} needs the difference between two cells, and some are missing"
        return None


def differentiable_part(task: Task) -> DifferentiablePart:
    """A network whose inputs are no numbers, such as tokens, brings its own."""
    return getattr(task.blackbox.network, "differentiable_part", DifferentiablePart)(task)


def joined(estimates: Sequence[Estimate]) -> Estimate:
    """Those of several batches as one. Their inputs differ in shape, so what each input got is dropped."""
    if len(estimates) == 1:
        return estimates[0]
    return Estimate(torch.cat([each.values for each in estimates]))
