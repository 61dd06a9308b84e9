"""`blackbox=forest`."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bones.games.marginal.trees import tree_network
from bones.modalities.table.accuracy import with_accuracy
from bones.modalities.table.blackboxes.boosted import with_built_in_trees
from bones.modalities.table.dataset import TableDataset
from bones.models.blackbox import BlackBox, TreeOutline
from bones.models.networks.link import Link
from bones.models.networks.numpy_module import NumpyModule
from bones.models.trees.ensemble import NODE, Ensemble
from bones.models.trees.model import Features, TreeModel
from bones.support.cache import cached
from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.runtime import stream
from bones.support.schema import Count, Settings
from bones.support.tensor_files import digest

_VERSION = 1


@dataclass(frozen=True)
class Forest(Settings, section="blackbox"):
    """A random forest from scikit-learn, which treats category codes as numbers.

    `depth=None` grows full trees. scikit-learn can only pickle a forest, so the cache stores its trees as an
    `Ensemble`, which the black box evaluates.
    """

    trees: Count = 100
    depth: Count | None = 12

    def tree_outline(self) -> TreeOutline:
        return TreeOutline({"probability": True, "logit": False, "value": True})

    def build(self, dataset: TableDataset, seed: int, device: torch.device) -> BlackBox:
        key = ["forest", _VERSION, asdict(self), dataset.digest, seed]
        stored = cached("blackbox", key, lambda: self._train(dataset, seed))
        arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in stored.items()}
        ensemble = Ensemble(**arrays | {"nodes": arrays["nodes"].view(NODE)})
        columns = np.arange(len(dataset.columns))
        trees = TreeModel(ensemble, Features(columns, precisions=((np.float32, columns),)))
        link = Link("values" if dataset.regression else "probabilities")
        return with_accuracy(BlackBox(tree_network(trees), digest(stored), link=link, trees=trees), dataset)

    def _train(self, dataset: TableDataset, seed: int) -> dict[str, Tensor]:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        say("  Training the black box")
        kind = RandomForestRegressor if dataset.regression else RandomForestClassifier
        state = int(stream(seed, "black box training").integers(2**31))
        x, labels = dataset.train.x, dataset.train.labels.numpy()
        if not dataset.regression and len(np.unique(labels)) < len(dataset.classes):
            raise BonesError("A class has no training row, so a forest cannot predict it. Use blackbox=gbt.")
        forest = kind(self.trees, max_depth=self.depth, random_state=state).fit(x.numpy(), labels)
        blackbox = BlackBox(NumpyModule(forest.predict if dataset.regression else forest.predict_proba))
        if (trees := with_built_in_trees(blackbox, forest, dataset).trees) is None:
            raise BonesError("This version of scikit-learn has forests that BONES cannot read.")
        arrays = vars(trees.ensemble) | {"nodes": trees.ensemble.nodes.view(np.uint8)}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
