"""`blackbox=gbt`."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from bones.modalities.table.blackboxes.boosted import BoostedTrees, as_tensor, boosted_blackbox
from bones.modalities.table.columns import Floats
from bones.modalities.table.dataset import TableDataset
from bones.models.blackbox import BlackBox
from bones.support.cache import cached
from bones.support.console import say
from bones.support.runtime import booster_threads
from bones.support.schema import Count, Positive, Settings
from bones.support.tensor_files import digest

_VERSION = 1


@dataclass(frozen=True)
class GradientBoostedTrees(BoostedTrees, Settings, section="blackbox"):
    """Gradient-boosted trees from LightGBM, with its native splits on categories and missing values."""

    trees: Count = 100
    leaves: Annotated[int, Field(ge=2, description="a whole number of at least 2")] = 31
    learning_rate: Positive = 0.1

    def build(self, dataset: TableDataset, seed: int, device: torch.device) -> BlackBox:
        return self.restored(self.trained(dataset, seed), dataset)

    def trained(self, dataset: TableDataset, seed: int) -> dict[str, Tensor]:
        """Returns the trees in LightGBM's text format, cached. Training does not depend on `seed`."""
        key = ["gbt", _VERSION, asdict(self), dataset.digest]
        return cached("blackbox", key, lambda: self._train(dataset))

    def restored(self, stored: dict[str, Tensor], dataset: TableDataset) -> BlackBox:
        """Returns the black box with the `stored` trees."""
        import lightgbm

        booster = lightgbm.Booster(model_str=stored["text"].numpy().tobytes().decode())

        def raw_score(rows: Floats) -> Any:
            return booster.predict(rows, raw_score=True, num_threads=booster_threads())

        return boosted_blackbox(booster, raw_score, digest(stored), dataset)

    def _train(self, dataset: TableDataset) -> dict[str, Tensor]:
        import lightgbm

        say("  Training the black box")
        classes, min_rows = len(dataset.classes), max(1, min(20, len(dataset.train) // 20))
        settings = {
            "objective": "regression" if dataset.regression else "binary" if classes == 2 else "multiclass",
            "num_class": classes if classes > 2 else 1,
            "num_leaves": self.leaves,
            "learning_rate": self.learning_rate,
            "min_data_in_leaf": min_rows,
            "min_data_per_group": min_rows,
            # One thread keeps the trees, hence the problem, the same on any `hardware`.
            "num_threads": 1,
            "deterministic": True,
            "force_row_wise": True,
            "verbosity": -1,
        }
        x, labels = dataset.train.x.numpy(), dataset.train.labels.numpy()
        coded = [index for index, is_coded in enumerate(dataset.categorical) if is_coded]
        rows = lightgbm.Dataset(x, labels, categorical_feature=coded, params=settings)
        text = lightgbm.train(settings, rows, self.trees).model_to_string()
        return {"text": as_tensor(text.encode())}
