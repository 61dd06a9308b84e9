"""The plan of any problem that explains a black box on a dataset."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from bones.games.players import Players
from bones.models.blackbox import NO_MARGIN
from bones.models.dataset import Dataset, Source, Split
from bones.models.user_models.recipes import OwnModel
from bones.problem.plan import BuiltGame, Plan
from bones.problem.problem import Problem
from bones.problem.spec import ProblemSpec
from bones.problem.target_class import class_place
from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.runtime import stream

_VERSION = 1


class ModelPlan(Plan):
    """Draws the instances, and builds the game by the removal rule. A subclass chooses the players.

    `own_recipe` adapts a user's model to the modality, if it takes one. `usual_count` is how many instances
    or background rows `null` stands for. `usual_blackbox` and `instance_word` are for messages.
    `target_class` is the place of the one class that every instance explains, if there is one.
    """

    own_recipe: ClassVar[type[Any] | None] = None
    usual_blackbox: ClassVar[str]
    usual_count: ClassVar[int]
    instance_word: ClassVar[str]

    def __init__(self, spec: ProblemSpec, source: Source) -> None:
        self.spec = spec
        self.recipe = self._recipe(source.modality)
        dataset: Dataset[Any] = self.prepared(source)
        self.dataset = dataset
        if spec.game.output == "value" and not dataset.regression:
            raise BonesError("game.output=value is for regression. Use probability or logit.")
        if (asked := spec.game.target_class) is not None and dataset.regression and len(dataset.classes) < 2:
            raise BonesError(
                "game.target_class is for classification, and this dataset's target is a quantity."
            )
        self.target_class = None if asked is None else class_place(asked, dataset.classes)
        rules = [rule(self) for rule in self.removals if spec.game.removal in ("auto", rule.name)]
        self.removal = next((rule for rule in rules if not rule.unmet_need()), rules[0])
        if need := self.removal.unmet_need():
            raise BonesError(f"game.removal={self.removal.name} needs {need}")
        self.players = self.choose_players()
        if isinstance(spec.instances, Split):
            self.instances = spec.instances
        else:
            self.instances = self.draw("validation", spec.instances, "instances")
        self.x, self.train = self.instances.x, self.dataset.train.x
        self.background = self.removal.background() if spec.background is None else spec.background
        self.output = self.choose_output()
        self.components, self.exact_rows = self.removal.components(), self.removal.exact_rows()
        super().__init__(spec, self.dataset)

    @abstractmethod
    def choose_players(self) -> Players:
        """Called once the dataset, the recipe and the removal rule are settled."""

    def choose_output(self) -> str:
        """Called once the instances and the background are drawn. Only a table's model can have a margin."""
        if (output := self.spec.game.output) == "margin":
            raise BonesError(NO_MARGIN)
        return "value" if self.dataset.regression else "probability" if output == "auto" else output

    def prepared(self, dataset: Any) -> Any:
        """The dataset as the recipe wants it."""
        return dataset

    def draw(self, split_name: str, count: int | None, key: str) -> Split[Tensor]:
        """The head of one shuffle of a split, so that a larger count keeps the instances of a smaller one."""
        split, chosen = self._split(split_name), self.places(split_name, count, key)
        return Split(split.x[chosen], split.labels[chosen])

    def places(self, split_name: str, count: int | None, key: str) -> Tensor:
        """Where in the split those are: [count]."""
        split = self._split(split_name)
        what = f"{split_name} {self.instance_word}s"
        if count is None and len(split) < self.usual_count:
            say(f"  There are only {len(split)} {what}, so {key}={len(split)} in place of {self.usual_count}")
        count = count or min(self.usual_count, len(split))
        if count > len(split):
            raise BonesError(f"{key}={count} is more than the {len(split)} {what} that there are.")
        return torch.from_numpy(stream(self.spec.seed, key).permutation(len(split))[:count])

    def _split(self, name: str) -> Split[Any]:
        return self.dataset.train if name == "training" else self.dataset.validation

    def build(self) -> BuiltGame:
        device = self.spec.device
        blackbox = self.recipe.build(self.dataset, self.spec.seed, device)
        blackbox.network.to(device)
        trained = self.removal.prepare(blackbox)
        game = curve_game = self.removal.game(blackbox.model(self.output), self.players)
        if self.output in ("logit", "margin"):
            predicted = blackbox.model("value" if self.dataset.regression else "probability")
            curve_game = self.removal.game(predicted, self.players)
        target = self.instances.labels.to(device)
        if self.target_class is not None:
            target = torch.full((len(self.x),), self.target_class, device=device)
        elif self.spec.game.target == "predicted" or target.is_floating_point():
            batches = self.x.to(device).split(game.batch_size(1))
            target = torch.cat([blackbox.predicted_classes(batch) for batch in batches])
        # Contents, not settings: an option that changes nothing (the background's size under baseline
        # removal) leaves the problem as it is.
        key = [_VERSION, blackbox.digest, self.removal.name, self.output, self.background, *trained]
        return BuiltGame(game, curve_game, target, blackbox, [*key, *self.players.key])

    def describe_game(self) -> list[str]:
        named = [] if self.target_class is None else [f"class {self.dataset.classes[self.target_class]}"]
        return [f"{self.removal.name} removal", self.output, *named]

    def settled_game(self) -> dict[str, Any]:
        background = self.spec.game.background or len(self.background)
        settled = {"removal": self.removal.name, "output": self.output, "background": background}
        if self.target_class is not None:
            settled["target_class"] = self.dataset.classes[self.target_class]
        return settled

    def params(self) -> dict[str, object]:
        sizes = {"train_size": len(self.train), "validation_size": len(self.dataset.validation)}
        return super().params() | sizes

    def facts(self, problem: Problem) -> dict[str, float]:
        facts = self.removal.facts(problem)
        if (accuracy := problem.blackbox.accuracy) is not None:
            facts["blackbox_r2" if self.dataset.regression else "blackbox_accuracy"] = accuracy
        return facts

    def _recipe(self, modality: str) -> Any:
        recipe, advice = self.spec.blackbox, f"Try blackbox={self.usual_blackbox}."
        if recipe is None:
            raise BonesError(f"blackbox is required for {modality}s. {advice}")
        if isinstance(recipe, OwnModel):
            if self.own_recipe is None:
                raise BonesError(f"blackbox=file and blackbox=python do not work on {modality}s. {advice}")
            return self.own_recipe(recipe)
        if (other := getattr(recipe, "modality", "table")) != modality:
            raise BonesError(f"The dataset holds {modality}s, and this blackbox is for {other}s. {advice}")
        return recipe
