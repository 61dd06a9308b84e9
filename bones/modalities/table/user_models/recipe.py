"""The user's own model, on a table."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bones.modalities.table.accuracy import is_worse_than_guessing, with_accuracy
from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.user_models.conversion import with_trees
from bones.modalities.table.user_models.feature_names import is_fitted_without_names
from bones.modalities.table.user_models.identity import answers
from bones.modalities.table.user_models.onnx import onnx_predictor
from bones.modalities.table.user_models.outputs import Meaning, meaning_of
from bones.modalities.table.user_models.predict_functions import UNUSABLE, PredictFunction, method_of
from bones.modalities.table.user_models.predictors import predictor_of
from bones.modalities.table.user_models.raw_scores import with_scores
from bones.models.blackbox import BlackBox
from bones.models.dataset import cell_text
from bones.models.user_models.modules import Predictor
from bones.models.user_models.probe import class_order, with_mixtures
from bones.models.user_models.recipes import FileModel, OwnModel
from bones.models.user_models.user_code import user_code_version
from bones.problem.settings import GameSettings
from bones.support.console import say
from bones.support.errors import BonesError, as_list, first_few, reworded
from bones.support.runtime import threads
from bones.support.tensor_files import digest

_VERSION = 1
_PROBE_ROWS = 1024
_TASKS = ("regression", "classification")


@dataclass(frozen=True)
class UserTableModel:
    """Tries the model on the validation rows, and refuses it if its outputs do not fit the target."""

    own: OwnModel

    def probe(self, dataset: TableDataset, game: GameSettings) -> "ProbedModel":
        """Nothing trains, so a plan can ask for this, and learn what the model's outputs are."""
        rows = with_mixtures(dataset.validation.x[:_PROBE_ROWS], "trial")
        # The outputs name the model, so they must not depend on the hardware setting.
        with threads(1), reworded(UNUSABLE):
            method, predictor = self._predictor(dataset, rows)
            meaning = meaning_of(method, predictor, rows, self.own.returns, dataset.regression)
        meaning.require_output("probability" if game.output == "auto" else game.output)
        say(f"  {meaning.describe(game.output)}")
        if self._predicts_the_target(meaning, dataset):
            blackbox = self._of_the_target(meaning, dataset)
            if is_worse_than_guessing(blackbox, dataset):
                self._refuse_assumed_orders(meaning, dataset, game)
        else:
            blackbox, dataset = self._of_its_own_outputs(meaning, dataset, game)
        code = user_code_version(self.own, method.call if method.owner is None else method.owner)
        return ProbedModel(replace(blackbox, code=code), meaning.probe.predictor, dataset)

    def _predicts_the_target(self, meaning: Meaning, dataset: TableDataset) -> bool:
        """Boosters that set each class against the rest have separate probabilities for one target."""
        gives, probe = meaning.method.gives, meaning.probe
        if meaning.separate:
            return gives != "label scores" and 2 < len(meaning.names) == len(dataset.classes)
        is_named_as_values = self.own.returns == "values" or gives == "quantities"
        has_several = is_named_as_values and probe.classes > 1
        return gives not in ("anomaly scores", "ranking scores", "labels") and not has_several

    def _of_the_target(self, meaning: Meaning, dataset: TableDataset) -> BlackBox:
        probe = meaning.probe
        if dataset.regression != (probe.returns == "values"):
            kind = "classifier" if dataset.regression else "regressor"
            read, other = _TASKS if dataset.regression else reversed(_TASKS)
            advice = f"dataset.task={other} changes that."
            raise BonesError(f"The model is a {kind}, and the target was read for {read}. {advice}")
        if dataset.regression and probe.classes > 1:
            raise BonesError(
                f"The model has {probe.classes} outputs, and the data one target to regress on. "
                "blackbox.returns=values explains them as separate quantities."
            )
        order = None if dataset.regression else class_order(probe, dataset.classes, self.own.classes)
        blackbox = with_accuracy(self._blackbox(meaning, dataset, order), dataset)
        score, measure = blackbox.accuracy or 0, "R2" if dataset.regression else "accuracy"
        say(f"  Its validation {measure} is {score:.3f}")
        return blackbox

    def _refuse_assumed_orders(self, meaning: Meaning, dataset: TableDataset, game: GameSettings) -> None:
        """For a model that is worse than guessing. That casts doubt on an order that BONES has assumed."""
        own, fault = self.own, "The model is worse than guessing"
        if own.takes == "auto" and is_fitted_without_names(meaning.method.owner):
            raise BonesError(
                f"{fault}, and does not name its features. Save the columns in the order that it was fitted "
                f"on. If that is {first_few(dataset.columns, 20)}, say blackbox.takes=array."
            )
        names_a_class = not dataset.regression and (game.target_class is not None or game.target == "label")
        if names_a_class and own.classes is None and meaning.probe.predictor.classes is None:
            raise BonesError(
                f"{fault}, and does not name its classes. Give them in the order of its outputs, as in "
                f"blackbox.classes=[{','.join(dataset.classes)}]."
            )

    def _of_its_own_outputs(
        self, meaning: Meaning, dataset: TableDataset, game: GameSettings
    ) -> tuple[BlackBox, TableDataset]:
        """The model's outputs take the place of the target's classes."""
        subject, count = (
            f"The outputs of {meaning.method.name} are not the data's target",
            meaning.probe.classes,
        )
        if game.target == "label" or game.removal == "surrogate":
            setting = "game.target=label" if game.target == "label" else "game.removal=surrogate"
            raise BonesError(f"{subject}, so {setting} cannot be used.")
        numbered = tuple(map(str, range(count))) if count > 1 else ("score",)
        names = tuple(map(cell_text, as_list(self.own.classes))) or meaning.names or numbered
        if len(set(names)) != count or len(names) != count:
            raise BonesError(f"The model has {count} output(s), and blackbox.classes must name each once.")
        if meaning.are_unrelated and game.target_class is None:
            raise meaning.needs_target(f"game.target_class, which is one of {first_few(names, 20)}")
        say(f"  {subject}, so it gets no validation score")
        own = replace(dataset, classes=names, regression=meaning.probe.returns == "values")
        return self._blackbox(meaning, own, None), own

    def _blackbox(self, meaning: Meaning, dataset: TableDataset, order: list[int] | None) -> BlackBox:
        probe = meaning.probe
        cells = [list(map(cell_text, each.cells)) for each in dataset.column_types if each.cells is not None]
        key = [_VERSION, self.own.identity(probe.outputs), probe.returns, order, dataset.columns, cells]
        return BlackBox(probe.predictor.module, digest(key), link=meaning.link(order))

    def _predictor(self, dataset: TableDataset, rows: Tensor) -> tuple[PredictFunction, Predictor]:
        own, columns = self.own, dataset.column_types
        if isinstance(own, FileModel) and own.suffix == ".onnx":
            with reworded(f"Cannot load blackbox.path={own.path}"):
                predictor = onnx_predictor(own.file, columns, dataset.validation.x.numpy())
            return PredictFunction(predictor.module, "the ONNX model", classes=predictor.classes), predictor
        model = own.loaded()
        return method_of(model), predictor_of(model, columns, own.takes, rows)


@dataclass(frozen=True)
class ProbedModel:
    """A user's `blackbox`, and the `dataset` with the classes that its outputs stand for."""

    blackbox: BlackBox
    predictor: Predictor
    dataset: TableDataset

    def for_game(self, x: Tensor, stand_ins: Tensor, output: str) -> BlackBox:
        """The black box with its trees and scores, for a game that mixes `x` with the rows `stand_ins`."""
        blackbox, dataset = self.blackbox, self.dataset
        if blackbox.code:  # A file of weights identifies a model, but code may read anything.
            blackbox = replace(
                blackbox, digest=digest([blackbox.digest, answers(blackbox.network, x, stand_ins)])
            )
        if output == "logit":
            blackbox = with_scores(
                blackbox, self.predictor, torch.cat([x[:_PROBE_ROWS], stand_ins[:_PROBE_ROWS]])
            )
        rows = torch.cat([dataset.validation.x, dataset.train.x, stand_ins])
        return with_trees(blackbox, self.predictor.estimator, dataset.column_types, rows)
