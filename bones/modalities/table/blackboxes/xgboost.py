"""`blackbox=xgboost`."""

from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from bones.modalities.table.blackboxes.boosted import BoostedTrees, as_tensor, boosted_blackbox
from bones.modalities.table.columns import Floats
from bones.modalities.table.dataset import TableDataset
from bones.models.blackbox import BlackBox
from bones.support.cache import cached
from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.runtime import booster_threads
from bones.support.schema import Count, Positive, Settings
from bones.support.tensor_files import digest

_VERSION = 1


@dataclass(frozen=True)
class XGBoost(BoostedTrees, Settings, section="blackbox"):
    """Gradient-boosted trees from XGBoost, with the defaults of Leverage SHAP's experiments.

    The cache stores the model in XGBoost's binary JSON format.
    """

    trees: Count = 100
    depth: Count = 4
    learning_rate: Positive = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        if find_spec("xgboost") is None:
            raise BonesError(
                'blackbox=xgboost needs an extra. In the BONES checkout, run: pip install ".[xgboost]"'
            )

    def build(self, dataset: TableDataset, seed: int, device: torch.device) -> BlackBox:
        import xgboost

        stored = cached(
            "blackbox", ["xgboost", _VERSION, asdict(self), dataset.digest], lambda: self._train(dataset)
        )
        booster = xgboost.Booster(
            {"nthread": booster_threads()}, model_file=bytearray(stored["model"].numpy())
        )

        def raw_score(rows: Floats) -> Any:
            return booster.inplace_predict(rows, predict_type="margin")

        return boosted_blackbox(booster, raw_score, digest(stored), dataset)

    def _train(self, dataset: TableDataset) -> dict[str, Tensor]:
        import xgboost

        say("  Training the black box")
        # One thread keeps the trees, hence the problem, the same on any `hardware`.
        settings: dict[str, Any] = {"max_depth": self.depth, "eta": self.learning_rate, "nthread": 1}
        if len(dataset.classes) > 2:
            settings |= {"objective": "multi:softprob", "num_class": len(dataset.classes)}
        else:
            settings["objective"] = "reg:squarederror" if dataset.regression else "binary:logistic"
        x, labels = dataset.train.x.numpy(), dataset.train.labels.numpy()
        kinds = ["c" if is_coded else "q" for is_coded in dataset.categorical]
        rows = xgboost.DMatrix(x, labels, feature_types=kinds, enable_categorical=True, nthread=1)
        return {"model": as_tensor(xgboost.train(settings, rows, self.trees).save_raw("ubj"))}
