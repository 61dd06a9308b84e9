"""Decides which methods are tied: on one problem, across problems, and on the suite."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.report.metric_info import MetricInfo
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.significance import LEVEL, Mask, holm, p_values


class Ties:
    """The pairwise tests of k methods, corrected together. Two methods are tied unless they `differ`.

    Args:
        names: The methods, best first. They label the tables [k, k] that the attributes hold.
        uncorrected: The p-values [k, k], with NaN where a pair could not be tested.
        equal: Marks the pairs [k, k] that share a rank. They are tied without a test.
    """

    def __init__(self, names: Sequence[Any], uncorrected: Floats, equal: Mask | bool = False) -> None:
        corrected = np.where(equal, 1, holm(np.where(equal, np.nan, uncorrected)))
        self.equal, self.uncorrected, self.p_values = (
            pd.DataFrame(table, names, names) for table in (equal, uncorrected, corrected)
        )
        self.differ = self.p_values < LEVEL

    def tied_with(self, method: Any) -> list[Any]:
        """Returns the other methods that it does not differ from significantly, including untested ones."""
        return [other for other, differs in self.differ[method].items() if other != method and not differs]

    def untested_with(self, method: Any) -> list[Any]:
        """Returns the other methods that it could not be tested against."""
        return [other for other, p in self.p_values[method].items() if other != method and np.isnan(p)]

    def pairs(self) -> pd.DataFrame:
        """Returns a row for each pair, with the better method first."""
        first, second = pair = np.triu_indices(len(names := self.p_values.index), 1)
        tests = {"corrected_p": self.p_values.to_numpy()[pair], "tied": ~self.differ.to_numpy()[pair]}
        return pd.DataFrame({"method": names[first], "other": names[second], **tests})


def rank_ranges(is_ahead: Mask, is_tied: Mask) -> NDArray[np.int64]:
    """Returns the best and the worst rank [k, 2] that each method may have, counted from 1.

    `is_ahead` [k, k] marks where the row's method certainly leads the column's, and `is_tied` where it may.
    """
    best = 1 + is_ahead.sum(0)
    return np.column_stack([best, best + is_tied.sum(0)])


def find_ties(ranked: pd.DataFrame, name: str, info: MetricInfo, scores: Mapping[str, Floats]) -> Ties:
    """Tests one problem's methods, which are `ranked` by the metric `name`.

    `scores` holds the scores [seeds, n] of each method whose arrays could be read.
    """
    ranks = ranked["rank"].to_numpy(int)
    found = np.full((len(ranks), len(ranks)), np.nan)
    if len(indices := np.flatnonzero(ranked.index.isin(scores))):
        tested = ranked.iloc[indices]
        losses = [_as_losses(scores[method], mean, info) for method, mean in tested[name].items()]
        traits = list(tested["family"]), are_errors(info, scores), list(is_trained(tested))
        found[np.ix_(indices, indices)] = p_values(losses, *traits)
    return Ties(ranked.index, found, np.equal.outer(ranks, ranks))


def are_errors(info: MetricInfo, scores: Mapping[str, Floats]) -> bool:
    """Returns whether the scores grow from zero with the distance from the reference."""
    return info.is_error and not any((each < 0).any() for each in scores.values())


def is_trained(methods: pd.DataFrame) -> pd.Series:
    """Marks the methods whose scores all depend on one random draw: a training, or a background sample."""
    is_network = (methods["family"] == "neural") & (methods["train_model_rows"] > 0)
    return is_network | methods["background_sample"].notna()


def _as_losses(scores: Floats, mean: float, info: MetricInfo) -> Floats:
    """Transforms scores [seeds, n] into numbers whose mean is the loss of their `mean`."""
    if isinstance(info.best, str):
        return np.asarray(info.loss(scores))
    return (scores - info.best) * (1 if mean >= info.best else -1)
