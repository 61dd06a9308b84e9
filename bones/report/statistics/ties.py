"""Which of one problem's methods cannot be told apart by the metric that ranks them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bones.report.metric_info import MetricInfo
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.significance import LEVEL, holm, p_values


@dataclass(frozen=True)
class Ties:
    """Tables [k, k] over the k ranked methods, the best first.

    `equal` marks the pairs that share a rank: they are exact, lie within one bound or differ by rounding.
    `p_values` are corrected for the number of pairs, and are NaN where a pair could not be tested.
    `uncorrected` are the same before that. `exact` [k] marks the methods that give exact values.
    """

    equal: pd.DataFrame
    p_values: pd.DataFrame
    uncorrected: pd.DataFrame
    exact: pd.Series

    def tied_with(self, method: str) -> list[str]:
        """The other methods from which it does not differ significantly, be it for lack of a test."""
        return [other for other, p in self.p_values[method].items() if other != method and not p < LEVEL]

    def untested_with(self, method: str) -> list[str]:
        """Those among them for which there is no test."""
        return [other for other, p in self.p_values[method].items() if other != method and np.isnan(p)]

    def pairs(self) -> pd.DataFrame:
        """A row for each pair, with the better method first."""
        first, second = np.triu_indices(len(names := self.p_values.index), 1)
        found = self.p_values.to_numpy()[first, second]
        columns = {"method": names[first], "other": names[second], "corrected_p": found}
        return pd.DataFrame({**columns, "tied": ~(found < LEVEL)})


def find_ties(ranked: pd.DataFrame, name: str, measure: MetricInfo, scores: Mapping[str, Floats]) -> Ties:
    """Among the methods that are `ranked` by the metric `name`.

    `scores` [seeds, n] are those of the methods whose arrays could be read.
    """
    ranks = ranked["rank"].to_numpy(int)
    equal, found = np.equal.outer(ranks, ranks), np.full((len(ranks), len(ranks)), np.nan)
    if len(indices := np.flatnonzero(ranked.index.isin(scores))):
        tested = ranked.iloc[indices]
        losses = [_as_losses(scores[method], mean, measure) for method, mean in tested[name].items()]
        traits = list(tested["family"]), are_errors(measure, scores), list(is_trained(tested))
        found[np.ix_(indices, indices)] = p_values(losses, *traits)
    tables = equal, np.where(equal, 1, holm(np.where(equal, np.nan, found))), np.where(equal, 1, found)
    equal, corrected, uncorrected = (pd.DataFrame(each, ranked.index, ranked.index) for each in tables)
    return Ties(equal, corrected, uncorrected, ranked["is_exact"])


def are_errors(measure: MetricInfo, scores: Mapping[str, Floats]) -> bool:
    """Whether the scores grow from zero with the distance from the reference."""
    return measure.is_error and not any((each < 0).any() for each in scores.values())


def is_trained(methods: pd.DataFrame) -> pd.Series:
    """Whether one draw moves all of a method's scores: a training, or its own sample of the background."""
    is_network = (methods["family"] == "neural") & (methods["train_model_rows"] > 0)
    return is_network | methods["series"].str.contains(" background_rows=", regex=False)


def _as_losses(scores: Floats, mean: float, measure: MetricInfo) -> Floats:
    """Scores [seeds, n] -> numbers whose mean is the loss of their `mean`."""
    if isinstance(measure.best, str):
        return np.asarray(measure.loss(scores))
    return (scores - measure.best) * (1 if mean >= measure.best else -1)
