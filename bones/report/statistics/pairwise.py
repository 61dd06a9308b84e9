"""Ranks methods that did not all meet, from the results of the pairs that did. k counts the methods."""

import numpy as np
from numpy.typing import NDArray

from bones.report.statistics.bootstrap import Floats


def schulze_ranks(margins: Floats) -> NDArray[np.int64]:
    """By how much each method beats each other [k, k] -> ranks [k] from 1, which equals share.

    This is Schulze's method. A method is ahead of another if it beats it, directly or through a chain of
    others, and where wins go in a circle the narrowest gives way. So meeting only weak rivals earns no
    place above a method that has won against it, as it would in a mean of wins.
    """
    paths = margins.clip(0)
    for through in range(len(paths)):
        paths = np.maximum(paths, np.minimum.outer(paths[:, through], paths[through]))
    is_ahead = paths > paths.T
    net = is_ahead.sum(1) - is_ahead.sum(0)
    return np.asarray(1 + (net[:, None] < net).sum(1))
