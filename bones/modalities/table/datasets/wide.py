"""The tables of 30 to 101 columns that are common in papers on Shapley value estimators."""

import numpy as np
import pandas as pd

from bones.modalities.table.dataset import BuiltInTable
from bones.modalities.table.datasets.uci import PublishedTable
from bones.support.runtime import stream

_ROWS, _COLUMNS, _IN_TRIPLES, _NOISE = 1000, 60, 30, 0.01


class Cancer(BuiltInTable):
    """Breast Cancer Wisconsin (Diagnostic), from scikit-learn's own copy."""

    url = "https://doi.org/10.24432/C5DW2B"
    classes, set_aside = ("malignant", "benign"), 0

    def read(self) -> tuple[pd.DataFrame, pd.Series]:
        from sklearn.datasets import load_breast_cancer

        table = load_breast_cancer(as_frame=True)
        return table.data, table.target


class Digits(BuiltInTable):
    """Handwritten digits of 8 x 8 pixels, from scikit-learn's own copy."""

    url = "https://doi.org/10.24432/C50P49"
    classes, set_aside = tuple("0123456789"), 0

    def read(self) -> tuple[pd.DataFrame, pd.Series]:
        from sklearn.datasets import load_digits

        table = load_digits(as_frame=True)
        return table.data, table.target


class Independent(BuiltInTable):
    """Follows shap's `independentlinear60`: the target is the sum of columns 0, 3, ..., 27, plus noise."""

    url = "https://github.com/shap/shap"
    classes, regression, set_aside = ("target",), True, 0
    correlation = 0.0

    def read(self) -> tuple[pd.DataFrame, pd.Series]:
        rng = stream(0, "synthetic table")
        x = rng.normal(size=(_ROWS, _COLUMNS))
        shared = rng.normal(size=(_ROWS, _IN_TRIPLES // 3)).repeat(3, axis=1)
        x[:, :_IN_TRIPLES] = (
            self.correlation**0.5 * shared + (1 - self.correlation) ** 0.5 * x[:, :_IN_TRIPLES]
        )
        x = (x - x.mean(0)) / x.std(0)
        target = x[:, :_IN_TRIPLES:3].sum(1) + _NOISE * rng.normal(size=_ROWS)
        # Rounding makes the rows, and so the `problem_id`, identical on every processor.
        return pd.DataFrame(np.round(x, 6)).add_prefix("x"), pd.Series(np.round(target, 6))


class Correlated(Independent):
    """Follows shap's `corrgroups60`: `Independent`, with the first 30 columns in correlated triples."""

    correlation = 0.99


class Communities(PublishedTable):
    """Communities and Crime (unnormalised), as in `shap.datasets.communitiesandcrime`."""

    file = "communities/CommViolPredUnnormalizedData.txt"
    classes, regression, set_aside = ("ViolentCrimesPerPop",), True, 0

    def read(self) -> tuple[pd.DataFrame, pd.Series]:
        table = pd.read_csv(self.path, na_values="?")
        table = table[table.iloc[:, -2].notna()]
        return table.iloc[:, 5:-18].dropna(axis=1), table.iloc[:, -2]
