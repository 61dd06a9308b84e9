"""The code that the built-in tree models share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bones.modalities.table.accuracy import with_accuracy
from bones.modalities.table.columns import Column, Floats
from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.user_models.conversion import with_trees
from bones.models.blackbox import BlackBox, TreeOutline
from bones.models.networks.link import Link
from bones.models.networks.numpy_module import NumpyModule
from bones.models.user_models.modules import Estimator


class BoostedTrees:
    """A recipe whose black box returns its raw score, which is also its logit or its value."""

    def tree_outline(self) -> TreeOutline:
        return TreeOutline({"probability": False, "logit": True, "value": True, "margin": True}, True)


def boosted_blackbox(
    booster: Any, raw_score: Callable[[Floats], Any], digest: str, dataset: TableDataset
) -> BlackBox:
    """Returns the black box of a `booster` that was trained on the encoded rows."""
    link = Link("values") if dataset.regression else Link("logits", single=len(dataset.classes) == 2)
    blackbox = with_accuracy(BlackBox(NumpyModule(raw_score), digest, link=link), dataset)
    return with_built_in_trees(blackbox, booster, dataset)


def with_built_in_trees(blackbox: BlackBox, model: Any, dataset: TableDataset) -> BlackBox:
    """Adds the trees of a `model` that was trained on the encoded rows, with categories as their codes."""
    estimator = Estimator(model, lambda rows: rows, range(len(dataset.columns)))
    columns = [Column(name, "number") for name in dataset.columns]
    return with_trees(blackbox, estimator, columns, torch.cat([dataset.validation.x, dataset.train.x]))


def as_tensor(content: bytes | bytearray) -> Tensor:
    """Returns a serialised model as a tensor of bytes, which the cache can store."""
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
