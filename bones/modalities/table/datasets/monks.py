"""MONK's first problem (Wnek, 1993), generated from its rule."""

from itertools import product

import pandas as pd

from bones.modalities.table.dataset import BuiltInTable

_LEVELS = {"head_shape": 3, "body_shape": 3, "is_smiling": 2, "holding": 3, "jacket_color": 4, "has_tie": 2}


class Monks(BuiltInTable):
    """All 432 robots (attributes a1 to a6), in the order of UCI's `monks-1.test`."""

    url = "https://doi.org/10.24432/C5R30R"
    classes, categorical = ("negative", "positive"), _LEVELS
    set_aside, validation_share = 0, 0.3

    def read(self) -> tuple[pd.DataFrame, pd.Series]:
        robots = pd.DataFrame(product(*(range(1, n + 1) for n in _LEVELS.values())), columns=list(_LEVELS))
        return robots, (robots["head_shape"] == robots["body_shape"]) | (robots["jacket_color"] == 1)
