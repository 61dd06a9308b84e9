"""How well a black box predicts a table."""

from dataclasses import replace

import torch

from bones.blackboxes.base import BlackBox
from bones.errors import BonesError
from bones.modalities.table.dataset import TableDataset


@torch.no_grad()
def with_accuracy(blackbox: BlackBox, dataset: TableDataset) -> BlackBox:
    """The same black box, which is on the CPU, with its accuracy or R2 on the validation rows."""
    chunks, labels = dataset.validation.x.split(8192), dataset.validation.labels
    if not dataset.regression:
        correct = torch.cat([blackbox.predicted_classes(rows) for rows in chunks]) == labels
        return replace(blackbox, accuracy=correct.double().mean().item())
    errors = torch.cat([blackbox.model("value")(rows)[:, 0] for rows in chunks]) - labels
    if not errors.isfinite().all():
        raise BonesError("The model returned NaN or infinity for some of the validation rows.")
    return replace(blackbox, accuracy=1 - (errors.square().mean() / (labels.var(correction=0) or 1)).item())
