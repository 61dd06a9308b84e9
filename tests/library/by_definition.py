"""Shapley values from the definition, on the user's own frames and arrays."""

from functools import partial

import numpy as np
import pandas as pd
import torch

from tests.helpers.common import shapley_by_definition


def brute_force(predict, x, background, groups=None):
    """Returns values [n, d]. Mixed rows are built from the user's rows, without any code of BONES."""
    is_frame = isinstance(x, pd.DataFrame)
    cells = int(np.prod(x.shape[1:]))
    groups = groups or [[cell] for cell in range(cells)]

    def worth(row, coalition):
        kept = {cell for player in coalition for cell in groups[player]}
        if is_frame:
            own, other = (
                x.iloc[[row] * len(background)].reset_index(drop=True),
                background.reset_index(drop=True),
            )
            mixed = pd.concat(
                [(own if cell in kept else other).iloc[:, [cell]] for cell in range(cells)], axis=1
            )
        else:
            mixed = np.where(np.isin(np.arange(cells), list(kept)).reshape(x.shape[1:]), x[row], background)
        return torch.tensor(np.mean(np.asarray(predict(mixed), dtype=float)))

    return np.stack([shapley_by_definition(partial(worth, row), len(groups)) for row in range(len(x))])


def assert_right(explanation, expected):
    assert np.abs(expected).max() > 1e-4
    np.testing.assert_allclose(explanation.values, expected, atol=2e-5 * np.abs(expected).max() + 1e-6)
