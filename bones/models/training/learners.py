"""The loss that black boxes are trained by."""

from torch import Tensor, nn

from bones.models.training.loop import Learner


class SupervisedLearner(Learner[tuple[Tensor, Tensor]]):
    """A batch is the network's inputs [B, ...] and labels [B]: class numbers, or values to regress on."""

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, labels = batch
        if labels.is_floating_point():
            return (self.network(x)[:, 0] - labels.float()).square()
        return nn.functional.cross_entropy(self.network(x), labels, reduction="none")
