"""Gradient-boosted trees, by LightGBM."""

from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from bones.blackboxes.base import BlackBox, quality
from bones.cache import cached, digest
from bones.console import say
from bones.data.dataset import Dataset
from bones.errors import require_positive, require_whole
from bones.networks.scores import Foreign, Scores

_VERSION = 1


@dataclass(frozen=True)
class GradientBoostedTrees:
    """The trees split on categories and missing cells as they are. The cache holds LightGBM's text format."""

    trees: int = 100
    leaves: int = 31
    learning_rate: float = 0.1

    def __post_init__(self) -> None:
        require_whole("blackbox.trees", self.trees)
        require_whole("blackbox.leaves", self.leaves, minimum=2)
        require_positive("blackbox.learning_rate", self.learning_rate)

    def build(self, dataset: Dataset, seed: int, device: torch.device) -> BlackBox:
        import lightgbm

        stored = cached(
            "blackbox", ["gbt", _VERSION, asdict(self), dataset.digest], lambda: self._train(dataset)
        )
        booster = lightgbm.Booster(model_str=stored["text"].numpy().tobytes().decode())
        margins = Foreign(
            lambda rows: booster.predict(rows, raw_score=True, num_threads=torch.get_num_threads())
        )
        network = Scores(
            margins, "values" if dataset.regression else "logits", single=len(dataset.classes) <= 2
        )
        return BlackBox(network, digest(stored), quality(network, dataset))

    def _train(self, dataset: Dataset) -> dict[str, Tensor]:
        import lightgbm

        say("  Training the black box")
        classes, least = len(dataset.classes), max(1, min(20, len(dataset.train) // 20))
        settings = {
            "objective": "regression" if dataset.regression else "binary" if classes == 2 else "multiclass",
            "num_class": classes if classes > 2 else 1,
            "num_leaves": self.leaves,
            "learning_rate": self.learning_rate,
            "min_data_in_leaf": least,
            "min_data_per_group": least,
            # One thread keeps the trees, hence the problem, the same on any `hardware`.
            "num_threads": 1,
            "deterministic": True,
            "force_row_wise": True,
            "verbosity": -1,
        }
        rows = lightgbm.Dataset(
            dataset.train.x.numpy(),
            dataset.train.labels.numpy(),
            categorical_feature=[place for place, coded in enumerate(dataset.categorical) if coded],
            params=settings,
        )
        text = lightgbm.train(settings, rows, self.trees).model_to_string()
        return {"text": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}
