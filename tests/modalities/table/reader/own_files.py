"""Writes a small table, reads it as `dataset=csv` does, and gives back its rows in the file's order."""

import numpy as np
import torch

from bones.modalities.table.columns import decoded_frame
from bones.modalities.table.reader.table import OwnTable
from tests.helpers.common import rng


def read(folder, content, **settings):
    """`content` is text, bytes, or a function that writes to a path."""
    path = folder / "table.csv"
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return OwnTable(str(path), "label", **settings).load(rng())


def in_file_order(dataset):
    rows = torch.cat([dataset.validation.x, dataset.train.x]).numpy()
    return rows[np.argsort(rng().permutation(len(rows)))]


def cells_of(dataset):
    return decoded_frame(dataset.codebook, in_file_order(dataset))
