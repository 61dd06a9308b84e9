"""The loss that trains black boxes."""

from torch import Tensor, nn

from bones.models.training.loop import Learner


class SupervisedLearner(Learner[tuple[Tensor, Tensor]]):
    """Trains on batches of inputs [B, ...] and labels [B], which are class indices or regression targets."""

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, labels = batch
        if labels.is_floating_point():
            return (self.network(x)[:, 0] - labels.float()).square()
        return nn.functional.cross_entropy(self.network(x), labels, reduction="none")
