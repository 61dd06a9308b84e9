"""A model that is explained, and the recipes that make one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from bones.games.marginal.trees import is_sum_of_leaves
from bones.games.model import Model
from bones.models.networks.link import Link
from bones.models.trees.model import TreeModel
from bones.models.user_models.placement import placed
from bones.support.errors import BonesError

NO_MARGIN = (
    "game.output=margin is the raw score of boosted trees, and this black box has none for its outputs. "
    "Use probability or logit; a forest's probability is a sum of leaves already."
)


@dataclass(frozen=True)
class TreeOutline:
    """What a recipe can say of its trees before it trains them.

    `is_sum` has the outputs that can be played on the trees, and whether each is a sum of leaves.
    """

    is_sum: Mapping[str, bool] = field(default_factory=dict)
    has_margin: bool = False


@dataclass(frozen=True)
class BlackBox:
    """A frozen `network` on instances [N, ...], and the `link` that says what it returns.

    `digest` identifies it, `accuracy` is on the validation split (under regression, R2), and `traits` are
    what a reader of its runs should know and its settings do not tell. `trees` return what the network
    does, if it is made of them. A booster has a `margin`: the black box that returns its raw score.
    `scores` is the one that returns what lies behind the network's probabilities, and gives their logits.
    `code` is the version of the user's source files that it runs, if any.
    """

    network: nn.Module
    digest: str = ""
    accuracy: float | None = None
    traits: Mapping[str, str] = field(default_factory=dict)
    link: Link = field(default_factory=Link)
    trees: TreeModel | None = None
    margin: "BlackBox | None" = None
    scores: "BlackBox | None" = None
    code: str = ""

    def model(self, output: str) -> Model:
        """The black box as a function from instances to one of its outputs."""
        source = {"margin": self.margin, "logit": self.scores or self}.get(output, self)
        if source is None:
            raise BonesError(NO_MARGIN)
        return Model(source.network, output, link=source.link, trees=source.trees)

    @torch.no_grad()
    def predicted_classes(self, x: Tensor) -> Tensor:
        """The index of each instance's largest output: [N]."""
        outputs = self.model("probability" if self.link.returns == "probabilities" else "logit")(x)
        if outputs.isnan().any():
            raise BonesError("The model returned NaN for some of the validation instances.")
        return outputs.argmax(1)

    def build(self, dataset: Any, seed: int, device: torch.device) -> "BlackBox":
        """A black box that is in memory already serves as its own recipe."""
        scores = self.scores and self.scores.build(dataset, seed, device)
        return replace(self, network=placed(self.network, dataset.validation.x[:2], device), scores=scores)

    def tree_outline(self) -> TreeOutline:
        """What its trees allow, if it has any."""
        outputs = ["probability", "logit", "value", *(["margin"] if self.margin else [])]
        models = [model for model in map(self.model, outputs) if model.trees]
        return TreeOutline({model.output: is_sum_of_leaves(model) for model in models}, bool(self.margin))


class BlackBoxRecipe(Protocol):
    """What a black box's `_target_` makes. It is for tables, unless it names another `modality`.

    A recipe for trees also has a `tree_outline()`, from which the cost of exact values follows.
    """

    def build(self, dataset: Any, seed: int, device: torch.device) -> BlackBox:
        """Trains the model on `dataset`, or loads it. The caller moves it to `device` afterwards."""
