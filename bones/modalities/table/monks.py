"""MONK's first problem (Wnek, 1993), generated from its rule."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from bones.modalities.table.dataset import TableDataset, split_table

_LEVELS = {"head_shape": 3, "body_shape": 3, "is_smiling": 2, "holding": 3, "jacket_color": 4, "has_tie": 2}


def monks_table() -> tuple[pd.DataFrame, pd.Series]:
    """All 432 robots (attributes a1 to a6) and their classes, in the order of UCI's `monks-1.test`."""
    robots = pd.DataFrame(product(*(range(1, n + 1) for n in _LEVELS.values())), columns=list(_LEVELS))
    return robots, (robots["head_shape"] == robots["body_shape"]) | (robots["jacket_color"] == 1)


@dataclass(frozen=True)
class Monks:
    def load(self, rng: np.random.Generator) -> TableDataset:
        return split_table(
            *monks_table(),
            rng,
            classes=("negative", "positive"),
            categorical=_LEVELS,
            url="https://doi.org/10.24432/C5R30R",
            set_aside=0,
            validation=0.3,
        )
