"""Reads scikit-learn's tree arrays. Treelite supports neither a single tree nor string categories."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bones.models.trees.ensemble import Floats, Tree, UnreadableError
from bones.models.trees.readers.base import Reader, Varied, cells_of, indices_in


def _tree(estimator: Any, weight: float, output: int = 0) -> Tree:
    tree = estimator.tree_
    values = weight * tree.value.reshape(tree.node_count, -1)
    sides = tree.children_left, tree.children_right
    return Tree(*sides, tree.feature, tree.threshold, tree.missing_go_to_left, values, output=output)


class ForestReader(Reader):
    """Reads a forest as the mean of its trees, or a single tree."""

    precision = np.float32

    def trees(self, varied: Varied) -> list[Tree]:
        members = getattr(self.model, "estimators_", [self.model])
        return [_tree(each, 1 / len(members)) for each in members]


class _Booster(Reader):
    def raw_score(self) -> Callable[[Any], Any]:
        if hasattr(self.model, "decision_function"):
            return self.model.decision_function  # type: ignore[no-any-return]
        # A regressor with a logarithmic link has no public method for its raw score.
        is_logarithmic = self.model.loss in ("poisson", "gamma")
        return (lambda data: np.log(self.model.predict(data))) if is_logarithmic else self.model.predict


class BoostingReader(_Booster):
    """Reads `GradientBoostingClassifier` and `GradientBoostingRegressor`."""

    precision = np.float32

    def trees(self, varied: Varied) -> list[Tree]:
        model = self.model
        if model.init not in (None, "zero"):
            raise UnreadableError("it starts from another model's predictions")
        self.scale = 2 if model.loss == "exponential" else 1
        stages = np.ndenumerate(model.estimators_)
        return [_tree(each, model.learning_rate, output) for (_, output), each in stages]


class HistogramReader(_Booster):
    """Reads `HistGradientBoostingClassifier` and `HistGradientBoostingRegressor`."""

    def trees(self, varied: Varied) -> list[Tree]:
        features, trees = np.arange(self.model.n_features_in_), []
        if self.model.is_categorical_ is not None:  # The model moves its categorical features to the front.
            features = np.argsort(~self.model.is_categorical_, kind="stable")
        for stage in self.model._predictors:
            for output, predictor in enumerate(stage):
                nodes = predictor.nodes
                bits = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
                by_category = np.flatnonzero(nodes["is_categorical"] & (nodes["is_leaf"] == 0)).tolist()
                categories = {node: np.flatnonzero(bits[nodes["bitset_idx"][node]]) for node in by_category}
                left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
                splits = features[nodes["feature_idx"]], nodes["num_threshold"], nodes["missing_go_to_left"]
                trees.append(Tree(left, nodes["right"], *splits, nodes["value"][:, None], categories, output))
        return trees

    def codes(self, sample: Any, varied: Varied) -> dict[int, Floats]:
        if self.model.is_categorical_ is None:
            return {}
        known = self.model._preprocessor.named_transformers_["encoder"].categories_
        features = np.flatnonzero(self.model.is_categorical_).tolist()
        return {
            feature: indices_in(cells_of(varied(feature), feature), categories)
            for feature, categories in zip(features, known, strict=True)
        }
