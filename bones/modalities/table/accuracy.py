"""Measures a black box's accuracy or R2 on a table."""

from dataclasses import replace

import torch

from bones.modalities.table.dataset import TableDataset
from bones.models.blackbox import BlackBox
from bones.models.dataset import Split
from bones.support.errors import BonesError

_ROWS_TO_CONFIRM = 1024


@torch.no_grad()
def with_accuracy(blackbox: BlackBox, dataset: TableDataset) -> BlackBox:
    """Returns the black box, which must be on the CPU, with its accuracy or R2 on the validation rows."""
    chunks, labels = dataset.validation.x.split(8192), dataset.validation.labels
    if not dataset.regression:
        correct = torch.cat([blackbox.predicted_classes(rows) for rows in chunks]) == labels
        return replace(blackbox, accuracy=correct.double().mean().item())
    errors = torch.cat([blackbox.model("value")(rows)[:, 0] for rows in chunks]) - labels
    if not errors.isfinite().all():
        raise BonesError("The model returned NaN or infinity for some of the validation rows.")
    return replace(blackbox, accuracy=1 - (errors.square().mean() / (labels.var(correction=0) or 1)).item())


def is_worse_than_guessing(blackbox: BlackBox, dataset: TableDataset) -> bool:
    """Returns whether the model scores below chance on both validation and training rows."""
    guessing = 0 if dataset.regression else 1 / len(dataset.classes)
    if (blackbox.accuracy or 0) >= guessing:
        return False
    rows = Split(dataset.train.x[:_ROWS_TO_CONFIRM], dataset.train.labels[:_ROWS_TO_CONFIRM])
    return (with_accuracy(blackbox, replace(dataset, validation=rows)).accuracy or 0) < guessing
