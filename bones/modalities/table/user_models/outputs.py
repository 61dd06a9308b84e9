"""Infers whether a tabular model returns probabilities, logits or values, and raises if that is unclear."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from bones.modalities.table.user_models.predict_functions import AS_VALUES, PredictFunction
from bones.models.dataset import cell_text
from bones.models.networks.link import Link
from bones.models.networks.mlp import affine_layers
from bones.models.output import BuiltInOutput
from bones.models.user_models.probe import are_probabilities, are_within_0_and_1, probe_outputs
from bones.support.errors import BonesError, as_list, first_few

_RETURNS_BY_KIND = {
    "probabilities": "probabilities",
    "class scores": "logits",
    "label scores": "logits",
    "anomaly scores": "values",
    "ranking scores": "values",
    "quantities": "values",
}
_MAX_LABELS = 20
_LIKE_LABELS = "They are a few whole numbers. If those are labels, give the scores behind them."


@dataclass(frozen=True)
class ModelOutputs:
    """What a model's predict function returns.

    Attributes:
        function: The function that is called.
        module: The function as a module on encoded rows.
        sample: Its outputs [n, K] on sample rows.
        returns: Whether those are `probabilities`, `logits` or `values`.
        separate: Whether each output is an independent probability or logit, as in a multi-label model.
        is_guess: Whether the interpretation was inferred from the outputs alone.
        resemble_labels: Whether a plain function returned only a few distinct integers.
        may_be_unrelated: Whether the outputs count as logits only because there are several.
        are_uncalibrated: Whether they are class scores that are not known to be logits.
    """

    function: PredictFunction
    module: nn.Module
    sample: Tensor
    returns: Any
    separate: bool
    is_guess: bool
    resemble_labels: bool
    may_be_unrelated: bool
    are_uncalibrated: bool

    @property
    def count(self) -> int:
        """The number of the game's outputs. A single probability or logit counts as two classes."""
        return self.sample.shape[1] if self.returns == "values" else max(2, self.sample.shape[1])

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the game's outputs, if the model provides them."""
        names = tuple(map(cell_text, as_list(self.function.classes)))
        are_pairs = self.function.kind in ("pair scores", "quantities")
        return names if len(names) == self.count and not are_pairs else ()

    @property
    def are_unrelated(self) -> bool:
        """Whether there are several outputs that are not the classes of one target."""
        return self.sample.shape[1] > 1 and (self.separate or self.returns == "values")

    def link(self, order: list[int] | None = None) -> Link:
        """Returns the link. `order` lists the model's output index for each of the data's classes."""
        returns: Any = "log_odds" if self.separate and self.returns == "logits" else self.returns
        single = returns != "values" and self.sample.shape[1] == 1
        return Link(
            returns, single, tuple(order) if order and order != sorted(order) else None, self.separate
        )

    def describe(self, output: BuiltInOutput) -> str:
        """Returns a sentence that says which function is called to explain `output`, and what it returns."""
        returns, kind = self.returns, self.function.kind
        if kind == "anomaly scores":
            returns = "an anomaly score, in scikit-learn lower for a more abnormal row"
        elif self.separate:
            returns = f"separate {returns} for {self.count} outputs"
        if output.uses_margin:
            return f"Calling for the margin behind {self.function.name}, which returns {returns}"
        if self.is_guess and returns == "logits" and self.sample.shape[1] > 1:
            return f"Calling {self.function.name}, whose {self.count} outputs are taken for logits"
        note = self.function.note or (_LIKE_LABELS if self.is_guess and self.resemble_labels else "")
        return f"Calling {self.function.name}, which returns {returns}{note and '. '}{note}"

    def require_output(self, output: BuiltInOutput) -> None:
        """Raises if `output` is a probability and the model has only uncalibrated scores."""
        if self.are_uncalibrated and output.is_probability:
            raise BonesError(
                f"{self.function.name} gives scores, and the model has no probabilities. Explain the scores "
                "with output='logit' (on the command line, game.output=logit). If they are logits, "
                "returns='logits' (blackbox.returns=logits) says so, and makes probabilities of them."
            )

    def needs_target(self, setting: str) -> BonesError:
        """Returns the error for unrelated outputs, none of which was selected with `setting`."""
        name, count = self.function.name, self.count
        if self.are_unrelated:
            listed = f" ({first_few(self.names, 12)})" if self.names else ""
            return BonesError(
                f"The {count} outputs of {name}{listed} are unrelated quantities. Pick one with {setting}."
            )
        return BonesError(
            f"The {count} outputs of {name} may be unrelated quantities. Pick one with {setting}, or if they "
            "are the logits of classes, say returns='logits'."
        )


def interpret_outputs(
    function: PredictFunction, module: nn.Module, rows: Tensor, returns: str, regression: bool | None
) -> ModelOutputs:
    """Evaluates the model on `rows` [n, columns]. `regression` is None if the data does not show the task."""
    if returns != "values":
        _refuse_labels(function)
    module, returned = probe_outputs(module, rows)
    width = returned.shape[1]
    is_guess = returns == "auto" and function.kind not in _RETURNS_BY_KIND
    resemble_labels = _resemble_labels(returned, rows)
    are_uncalibrated = returns == "auto" and function.kind in ("class scores", "label scores")
    if returns == "auto":
        _refuse_unclear_scores(function, width, resemble_labels)
        returns = _RETURNS_BY_KIND.get(function.kind) or _guess(function, module, returned, regression)
    if returns == "probabilities" and not are_within_0_and_1(returned):
        raise BonesError(
            f"The model's outputs are not probabilities from 0 to 1. To take them as they are, use "
            f"{AS_VALUES}."
        )
    is_multilabel = function.kind == "label scores" and returns == "logits"
    are_independent = returns == "probabilities" and not are_probabilities(returned)
    separate = width > 1 and (is_multilabel or are_independent)
    is_doubtful = resemble_labels and returns == "values" and function.estimator is None
    has_classes = function.classes is not None or regression is False
    is_classifier = has_classes or _resemble_logits(function, returned)
    may_be_unrelated = is_guess and returns == "logits" and width > 1 and not is_classifier
    flags = separate, is_guess, is_doubtful, may_be_unrelated, are_uncalibrated
    return ModelOutputs(function, module, returned, returns, *flags)


def _resemble_logits(function: PredictFunction, returned: Tensor) -> bool:
    """Recognises log-probabilities. A torch module with two outputs also counts as a classifier."""
    is_binary_network = isinstance(function.call, nn.Module) and returned.shape[1] == 2
    return is_binary_network or are_probabilities(returned.exp())


def _refuse_labels(function: PredictFunction) -> None:
    if function.kind == "labels":
        raise BonesError(
            f"{function.name} gives labels, and no scores. It needs predict_proba or decision_function: if "
            f"the model has one, give the model itself. To explain the labels as numbers, use {AS_VALUES}."
        )


def _refuse_unclear_scores(function: PredictFunction, width: int, resemble_labels: bool) -> None:
    if function.refusal:
        raise BonesError(function.refusal)
    classes = len(as_list(function.classes))
    is_misfit = function.kind == "class scores" and classes not in (0, width) and (width, classes) != (1, 2)
    if function.kind == "pair scores" or is_misfit:
        what = "one for each pair of classes" if function.kind == "pair scores" else f"for {classes} classes"
        raise BonesError(
            f"{function.name} gives {width} scores, {what}, which are not one logit per class. Give an SVC "
            f"decision_function_shape='ovr', or explain the scores as they are with {AS_VALUES}."
        )
    if function.kind == "unknown" and resemble_labels:
        raise BonesError(
            f"{function.name} gives only a few whole numbers, which may be labels. Give a function that "
            f"returns the scores behind them, or if they are quantities, use {AS_VALUES}."
        )


def _resemble_labels(returned: Tensor, rows: Tensor) -> bool:
    """A quantity computed from integer features is often an integer too, but it seldom repeats much."""
    distinct = len(returned.unique())
    repeats = distinct <= len(returned) / 3 or bool((rows.nan_to_num() % 1 != 0).any())
    return bool((returned % 1 == 0).all()) and distinct <= _MAX_LABELS and repeats


def _guess(function: PredictFunction, module: nn.Module, returned: Tensor, regression: bool | None) -> str:
    """Infers `returns` for a model that does not declare it."""
    is_fitted_like_a_regressor = function.kind == "unknown" and hasattr(function.estimator, "get_params")
    if regression or is_fitted_like_a_regressor or (regression is None and returned.shape[1] == 1):
        return "values"
    if are_probabilities(returned):
        return "probabilities"
    if not are_within_0_and_1(returned) or affine_layers(module) is not None:
        return "logits"
    if regression is None:
        return "values"
    raise BonesError(
        f"The {returned.shape[1]} outputs of {function.name} lie from 0 to 1 and do not add up to 1, so they "
        "may be the probabilities of separate labels, or logits. Say which, with returns='probabilities' or "
        "'logits' (on the command line, blackbox.returns)."
    )
