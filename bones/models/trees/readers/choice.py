"""Selects a model's reader without importing the other tree libraries."""

from typing import Any

from bones.models.trees.readers.base import Reader
from bones.models.trees.readers.boosters import LightGBMReader, XGBoostReader
from bones.models.trees.readers.catboost import CatBoostReader
from bones.models.trees.readers.scikit_learn import BoostingReader, ForestReader, HistogramReader

_READERS: dict[tuple[str, str], type[Reader]] = {
    ("sklearn", "BaseDecisionTree"): ForestReader,
    ("sklearn", "ForestClassifier"): ForestReader,
    ("sklearn", "ForestRegressor"): ForestReader,
    ("sklearn", "BaseGradientBoosting"): BoostingReader,
    ("sklearn", "BaseHistGradientBoosting"): HistogramReader,
    ("xgboost", "Booster"): XGBoostReader,
    ("xgboost", "XGBModel"): XGBoostReader,
    ("lightgbm", "Booster"): LightGBMReader,
    ("lightgbm", "LGBMModel"): LightGBMReader,
    ("catboost", "CatBoost"): CatBoostReader,
}


def reader_of(model: Any) -> Reader | None:
    """Returns a reader if the model's class is, or derives from, a supported tree model. Otherwise None."""
    ancestors = ((cls.__module__.partition(".")[0], cls.__name__) for cls in type(model).__mro__)
    return next((_READERS[each](model) for each in ancestors if each in _READERS), None)
