"""The losses that black boxes are trained by."""

from torch import Tensor, nn

from bones.training import Learner


class Classifier(Learner[tuple[Tensor, Tensor]]):
    """A batch is the network's inputs [B, ...] and class numbers [B]."""

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, labels = batch
        return nn.functional.cross_entropy(self.network(x), labels, reduction="none")


class Regressor(Learner[tuple[Tensor, Tensor]]):
    """A batch is the network's inputs [B, ...] and values [B]."""

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, values = batch
        return (self.network(x)[:, 0] - values.float()).square()
