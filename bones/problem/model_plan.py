"""The plan of any problem that explains a black box on a dataset."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Any, ClassVar

import torch
from torch import Tensor

from bones.games.enumeration import enumerated_rows
from bones.games.game import Game
from bones.games.index import SHAPLEY
from bones.games.players import Players
from bones.games.validation import validated_fingerprint
from bones.games.weights import normalized, whole_counts
from bones.models.blackbox import NO_MARGIN, BlackBox
from bones.models.dataset import Dataset, Source, Split
from bones.models.model import Model
from bones.models.output import OUTPUTS, PROBABILITY, VALUE, Output
from bones.models.user_models.recipes import OwnModel
from bones.problem.plan import BuiltGame, Plan, ProblemSpec
from bones.problem.removal import Removal, RemovalContext
from bones.support.console import say
from bones.support.errors import BonesError, as_list, not_known, reworded
from bones.support.runtime import CPU, seeded_torch, stream
from bones.support.schema import Count, check_value
from bones.support.tensor_files import digest

_VERSION = 1
_MOST_REPEATED_ROWS = 100_000
_SPELLINGS = {True: ("true", "yes", "on"), False: ("false", "no", "off")}


class ModelPlan(Plan):
    """Draws the instances, and builds the game with the removal rule.

    A subclass chooses the players and the background. Its `own_recipe` adapts a user's model, if the
    modality accepts one. `usual_count` is the number of instances or background rows that `null` means.
    `usual_blackbox` and `instance_word` are for messages. `target_class` is the index of the class that all
    instances explain, if there is one, and `prediction` is the probability or, for regression, the value.
    """

    own_recipe: ClassVar[type[Any] | None] = None
    usual_blackbox: ClassVar[str]
    usual_count: ClassVar[int]
    instance_word: ClassVar[str]

    def __init__(self, spec: ProblemSpec, source: Source) -> None:
        self.spec = spec
        self.recipe = self._recipe(source.modality)
        dataset: Dataset[Any] = self.prepared(source)
        self.dataset, self.prediction = dataset, VALUE if dataset.regression else PROBABILITY
        self.asked_output = self._asked_output()
        if (asked := spec.game.target_class) is not None and dataset.regression and len(dataset.classes) < 2:
            raise BonesError(
                "game.target_class is for classification, and this dataset's target is a quantity."
            )
        self.target_class = None if asked is None else class_index(asked, dataset.classes)
        self.removal = self._removal(source.modality)
        if isinstance(spec.instances, Split):
            self.instances = spec.instances
        else:
            self.instances = self.draw("validation", spec.instances, "instances")
        self.x, self.train = self.instances.x, self.dataset.train.x
        self.players = self.choose_players()
        self.background = self.choose_background() if spec.background is None else spec.background
        if spec.background_weights is not None:
            self._weigh_background(spec.background_weights)
        self.output = self.choose_output()
        self.context = self._context()
        self.removal.validate(self.context)
        self.components = self.removal.components(self.context)
        check_value(f"{self.removal.name}.components", self.components, Count)
        self.exact_rows = self.exact_work()
        super().__init__(spec, self.dataset)

    def prepared(self, dataset: Any) -> Any:
        """Returns the dataset in the form that the recipe needs."""
        return dataset

    def unmet_need(self, rule: Removal) -> str | None:
        """Returns what a built-in rule needs and the black box lacks. `auto` is the first rule with none."""
        return None

    @abstractmethod
    def choose_players(self) -> Players:
        """Returns the players. The dataset, the recipe, the removal rule and `x` are known by then."""

    @abstractmethod
    def choose_background(self) -> Tensor:
        """Returns the instances [b, ...] that the explained ones are compared with."""

    def choose_output(self) -> Output:
        """Returns the output, once the instances and the background are drawn. Only tables have a margin."""
        asked = self.asked_output
        if asked is not None and asked.origin.uses_margin:
            raise BonesError(NO_MARGIN)
        return self.prediction if asked is None or (asked.is_built_in and self.dataset.regression) else asked

    def model_for_own_rule(self, model: Model) -> Model:
        """Returns the model that a user's removal rule calls, which may first validate the imputed inputs."""
        return model

    def exact_work(self) -> float:
        """Returns the work of exact values in model rows, as far as it is known before the game is built."""
        sizes = [len(self.players)] * len(self.x) if self.sizes is None else self.sizes.tolist()
        return sum(enumerated_rows(self.components, size) for size in sizes)

    def draw(self, split_name: str, count: int | None, key: str) -> Split[Tensor]:
        """Draws the first instances of one shuffle, so that a larger count extends a smaller one."""
        split, chosen = self._split(split_name), self.drawn_indices(split_name, count, key)
        return Split(split.x[chosen], split.labels[chosen])

    def drawn_indices(self, split_name: str, count: int | None, key: str) -> Tensor:
        """Returns the indices [count] of the instances that `draw` takes from the split."""
        split = self._split(split_name)
        what = f"{split_name} {self.instance_word}s"
        if count is None and len(split) < self.usual_count:
            say(f"  There are only {len(split)} {what}, so {key}={len(split)} in place of {self.usual_count}")
        count = count or min(self.usual_count, len(split))
        if count > len(split):
            raise BonesError(f"{key}={count} is more than the {len(split)} {what} that there are.")
        return torch.from_numpy(stream(self.spec.seed, key).permutation(len(split))[:count])

    def build(self) -> BuiltGame:
        device, x = self.spec.device, self.x.to(self.spec.device)
        blackbox = self.recipe.build(self.dataset, self.spec.seed, device)
        blackbox.network.to(device)
        trained = self.prepare_removal(blackbox)
        game = self._game(blackbox, self.output)
        curve_game = game if self.output == self.prediction else self._game(blackbox, self.prediction)
        target = self.instances.labels.to(device)
        if self.target_class is not None:
            target = torch.full((len(x),), self.target_class, device=device)
        elif self.spec.game.target == "predicted" or target.is_floating_point():
            target = torch.cat([blackbox.predicted_classes(batch) for batch in x.split(game.batch_size(1))])
        # The key holds contents, not settings, so an option without effect (the background's size under
        # baseline removal) gives the same problem.
        key = [_VERSION, blackbox.digest, self.removal.name, self.output.name, self.background, *trained]
        key += [] if self.background_weights is None else [self.background_weights]
        if self.spec.removal is not None or not self.output.is_built_in:
            subject = f"The game of {self.output} under {self.removal.name} removal"
            is_bf16 = blackbox.traits.get("precision") == "bf16"
            key += [self.spec.code, validated_fingerprint(game, x, target, subject, is_bf16)]
        return BuiltGame(game, curve_game, target, blackbox, [*key, *self.players.key])

    def prepare_removal(self, blackbox: BlackBox) -> list[object]:
        """Lets the rule fit what it needs, and returns what that adds to the problem's key."""
        with seeded_torch(stream(self.spec.seed, "removal")):
            fitted = as_list(self.removal.prepare(self.context, blackbox))
        with reworded(f"{self.removal.name}.prepare must return None, tensors or JSON values"):
            digest(fitted)
        return fitted

    def describe_game(self) -> list[str]:
        named = [] if self.target_class is None else [f"class {self.dataset.classes[self.target_class]}"]
        return [f"{self.removal.name} removal", self.output.name, *named]

    def settled_game(self) -> dict[str, Any]:
        """A user's rule or output keeps its section, from which a rerun builds it again."""
        settled = super().settled_game()
        settled |= {"removal": self.removal.name} if self.spec.removal is None else {}
        settled |= {"output": self.output.name} if self.spec.output is None else {}
        settled["background"] = self.spec.game.background or len(self.background)
        if self.target_class is not None:
            settled["target_class"] = self.dataset.classes[self.target_class]
        return settled

    def params(self) -> dict[str, object]:
        sizes = {"train_size": len(self.train), "validation_size": len(self.dataset.validation)}
        return super().params() | sizes | {"game.removal": self.removal.name, "game.output": self.output.name}

    def facts(self, built: BuiltGame, problem_id: str, reference: Tensor | None) -> dict[str, float]:
        facts = self.removal.facts(self.context, built.blackbox, built.game, built.target)
        if self.spec.removal is not None:  # A user's name must not replace a score.
            facts = {f"removal_{name}": float(value) for name, value in facts.items()}
        if (accuracy := built.blackbox.accuracy) is not None:
            facts["blackbox_r2" if self.dataset.regression else "blackbox_accuracy"] = accuracy
        return facts

    def _split(self, name: str) -> Split[Any]:
        return self.dataset.train if name == "training" else self.dataset.validation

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

    def _asked_output(self) -> Output | None:
        """Returns None for `auto`. Under regression a built-in output for classes means the value."""
        if self.spec.game.output == "auto":
            return None
        asked = OUTPUTS[str(self.spec.game.output)] if self.spec.output is None else self.spec.output
        if asked.origin.uses_margin:
            return asked
        if asked.origin.is_for_regression and not self.dataset.regression:
            setting = "game.output" if asked.is_built_in else f"{asked}.base"
            raise BonesError(f"{setting}=value is for regression. Use probability or logit.")
        if self.dataset.regression and not (asked.is_built_in or asked.origin.is_for_regression):
            raise BonesError(f"{asked}.base={asked.base} is for classification. Use value for regression.")
        return asked

    def _removal(self, modality: str) -> Removal:
        if (rule := self.spec.removal) is None:
            rules = [each() for each in self.removals if self.spec.game.removal in ("auto", each.name)]
            rule = next((each for each in rules if not self.unmet_need(each)), rules[0])
            if need := self.unmet_need(rule):
                raise BonesError(f"game.removal={rule.name} needs {need}")
            return rule
        if rule.modality != modality:
            raise BonesError(f"The dataset holds {modality}s, and {rule.name}.modality is {rule.modality}.")
        if any(each.name == rule.name for each in self.removals):
            raise BonesError(f"{type(rule).__name__} has the name of the built-in rule {rule.name}.")
        return deepcopy(rule)

    def _weigh_background(self, weights: Tensor) -> None:
        """Keeps the weights [b] for a rule that applies them, and repeats the rows for any other rule."""
        if self.removal.supports_weights:
            self.background_weights = normalized(weights)
        elif (counts := whole_counts(weights, _MOST_REPEATED_ROWS)) is not None:
            self.background = self.background.repeat_interleave(counts, 0)
        else:
            raise BonesError(
                f"The removal rule {self.removal.name} does not set supports_weights, so it needs the "
                f"background's rows repeated. Give background_weights as whole numbers whose sum is at most "
                f"{_MOST_REPEATED_ROWS:,}, or let the rule apply context.background_weights."
            )

    def _context(self) -> RemovalContext:
        spec, data = self.spec, (self.x, self.background, self.train, self.dataset)
        settings = spec.game, spec.seed, spec.device, deepcopy(self.background_weights)
        context = RemovalContext(*data, self.players, self.output, *settings)
        if spec.removal is None:
            return context
        # A user's rule gets copies, so that an operation in place cannot change the problem.
        train, validation = (
            Split(split.x.to(CPU, copy=True), split.labels.clone())
            for split in (self.dataset.train, self.dataset.validation)
        )
        dataset = replace(self.dataset, train=train, validation=validation)
        x, background = self.x.clone(), self.background.clone()
        return replace(context, x=x, background=background, train=train.x, dataset=dataset)

    def _game(self, blackbox: BlackBox, output: Output) -> Game:
        model = blackbox.model(output)
        if self.spec.removal is not None:
            if self.sizes is not None:
                raise BonesError(
                    f"The removal rule {self.removal.name} needs the same players in every instance."
                )
            model = self.model_for_own_rule(model)
        game = self.removal.game(self.context, model)
        expected = len(self.players), self.components
        if not isinstance(game, Game) or (game.players, game.components) != expected:
            raise BonesError(
                f"{self.removal.name}.game must return a bones.Game with {len(self.players)} players and "
                f"the {self.components} component(s) that {self.removal.name}.components returned."
            )
        if self.index != SHAPLEY and type(game).shapley_values is not Game.shapley_values:
            game.has_closed_form = False  # A user's formula gives Shapley values alone.
        return game


def class_index(asked: str | float, classes: Sequence[str]) -> int:
    """Returns the index of the class that `game.target_class` names.

    Hydra and YAML parse a bare `1.10` or `true` as a number or a boolean, which loses its spelling. Such a
    value matches the one class whose name parses the same way, and is never taken as an index.
    """
    if isinstance(asked, str) and asked in classes:
        return classes.index(asked)
    matches = [name for name in classes if _parses_as(name, asked)]
    if not matches:
        raise not_known("game.target_class", asked, classes)
    if len(matches) > 1:
        raise BonesError(
            f"game.target_class={asked} could be {' or '.join(matches)}. "
            f"Quote the name, as in \"game.target_class='{matches[0]}'\"."
        )
    return classes.index(matches[0])


def _parses_as(name: str, asked: str | float) -> bool:
    if isinstance(asked, bool):
        return name.casefold() in _SPELLINGS[asked]
    if name in ("True", "False"):  # The table reader gives these names to any spelling of the two words.
        return name.casefold() == str(asked).casefold()
    try:
        return Decimal(name) == Decimal(str(asked))
    except InvalidOperation:
        return False
