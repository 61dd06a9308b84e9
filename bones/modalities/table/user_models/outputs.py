"""Settles what a table model's outputs mean, and refuses those whose meaning cannot be told."""

from dataclasses import dataclass, replace

from torch import Tensor, nn

from bones.modalities.table.user_models.predict_functions import AS_VALUES, PredictFunction
from bones.models.dataset import cell_text
from bones.models.networks.link import Link
from bones.models.networks.mlp import affine_layers
from bones.models.user_models.modules import Predictor
from bones.models.user_models.probe import ModelProbe, are_probabilities, are_within_0_and_1, probe_outputs
from bones.support.errors import BonesError, as_list

_KNOWN = {
    "probabilities": "probabilities",
    "class scores": "logits",
    "label scores": "logits",
    "anomaly scores": "values",
    "ranking scores": "values",
    "quantities": "values",
}
_MOST_LABELS = 20
_LIKE_LABELS = "They are a few whole numbers. If those are labels, give the scores behind them."


@dataclass(frozen=True)
class Meaning:
    """A model's `method`, and what its outputs were taken for in the `probe`.

    Outputs are `separate` if each is a probability or a logit by itself, as a multi-label model's are.
    `is_guess` says that only the outputs showed what they are. Few whole numbers `are_like_labels`.
    Outputs `may_be_unrelated` if nothing but their number made them logits. Scores `are_uncalibrated` if
    nothing says that they are logits.
    """

    method: PredictFunction
    probe: ModelProbe
    separate: bool
    is_guess: bool
    are_like_labels: bool
    may_be_unrelated: bool
    are_uncalibrated: bool

    @property
    def names(self) -> tuple[str, ...]:
        """Those of a game's outputs, if the model has any for them."""
        names = tuple(map(cell_text, as_list(self.method.classes)))
        are_pairs = self.method.gives in ("pair scores", "quantities")
        return names if len(names) == self.probe.classes and not are_pairs else ()

    @property
    def are_unrelated(self) -> bool:
        """Whether it has several outputs that are not the classes of one target."""
        return self.probe.outputs.shape[1] > 1 and (self.separate or self.probe.returns == "values")

    def link(self, order: list[int] | None = None) -> Link:
        """`order` lists the model's column for each of the data's classes."""
        link = replace(self.probe.link(order), separate=self.separate)
        return replace(link, returns="log_odds") if self.separate and link.returns == "logits" else link

    def describe(self, output: str) -> str:
        """A sentence on which method is called for a game on that `output`, and what it returns."""
        returns, gives = self.probe.returns, self.method.gives
        if gives == "anomaly scores":
            returns = "an anomaly score, in scikit-learn lower for a stranger row"
        elif self.separate:
            returns = f"separate {returns} for {self.probe.classes} outputs"
        if output == "margin":
            return f"Calling for the margin behind {self.method.name}, which returns {returns}"
        if self.is_guess and returns == "logits" and self.probe.outputs.shape[1] > 1:
            return f"Calling {self.method.name}, whose {self.probe.classes} outputs are taken for logits"
        note = self.method.note or (_LIKE_LABELS if self.is_guess and self.are_like_labels else "")
        return f"Calling {self.method.name}, which returns {returns}{note and '. '}{note}"

    def require_output(self, output: str) -> None:
        """Refuses to make up probabilities that the model does not give."""
        if self.are_uncalibrated and output == "probability":
            raise BonesError(
                f"{self.method.name} gives scores, and the model has no probabilities. Explain the scores "
                "with output='logit' (on the command line, game.output=logit). If they are logits, "
                "returns='logits' (blackbox.returns=logits) says so, and makes probabilities of them."
            )

    def needs_target(self, setting: str) -> BonesError:
        """The error for unrelated outputs, of which the user has picked none with that `setting`."""
        name, count = self.method.name, self.probe.classes
        if self.are_unrelated:
            return BonesError(
                f"The {count} outputs of {name} are unrelated quantities. Pick one with {setting}."
            )
        return BonesError(
            f"The {count} outputs of {name} may be unrelated quantities. Pick one with {setting}, or if they "
            "are the logits of classes, say returns='logits'."
        )


def meaning_of(
    method: PredictFunction, predictor: Predictor, rows: Tensor, returns: str, regression: bool | None
) -> Meaning:
    """Tries the model on `rows` [n, columns]. `regression` is None where only the model can tell."""
    if returns != "values":
        _refuse_labels(method)
    predictor, outputs = probe_outputs(predictor, rows)
    width, in_range = outputs.shape[1], are_within_0_and_1(outputs)
    is_guess = returns == "auto" and method.gives not in _KNOWN
    are_like_labels = _look_like_labels(outputs, rows)
    are_uncalibrated = returns == "auto" and method.gives in ("class scores", "label scores")
    if returns == "auto":
        _refuse_unclear_scores(method, width, are_like_labels)
        returns = _KNOWN.get(method.gives) or _guess(method, predictor, outputs, in_range, regression)
    if returns == "probabilities" and not in_range:
        raise BonesError(
            f"The model's outputs are not probabilities from 0 to 1. To take them as they are, use "
            f"{AS_VALUES}."
        )
    are_own = not are_probabilities(outputs) if returns == "probabilities" else method.gives == "label scores"
    separate = are_own and width > 1 and returns != "values"
    is_doubtful = are_like_labels and returns == "values" and method.owner is None
    is_classifier = method.classes is not None or regression is False or _look_like_logits(method, outputs)
    may_be_unrelated = is_guess and returns == "logits" and width > 1 and not is_classifier
    probe = ModelProbe(predictor, outputs, returns)
    return Meaning(method, probe, separate, is_guess, is_doubtful, may_be_unrelated, are_uncalibrated)


def _look_like_logits(method: PredictFunction, outputs: Tensor) -> bool:
    """Log-probabilities show what they are. A torch module with two outputs is taken for a classifier."""
    is_binary_network = isinstance(method.call, nn.Module) and outputs.shape[1] == 2
    return is_binary_network or are_probabilities(outputs.exp())


def _refuse_labels(method: PredictFunction) -> None:
    if method.gives == "labels":
        raise BonesError(
            f"{method.name} gives labels, and no scores. It needs predict_proba or decision_function: if "
            f"the model has one, give the model itself. To explain the labels as numbers, use {AS_VALUES}."
        )


def _refuse_unclear_scores(method: PredictFunction, width: int, are_like_labels: bool) -> None:
    if method.objection:
        raise BonesError(method.objection)
    classes = len(as_list(method.classes))
    is_misfit = method.gives == "class scores" and classes not in (0, width) and (width, classes) != (1, 2)
    if method.gives == "pair scores" or is_misfit:
        what = "one for each pair of classes" if method.gives == "pair scores" else f"for {classes} classes"
        raise BonesError(
            f"{method.name} gives {width} scores, {what}, which are not one logit per class. Give an SVC "
            f"decision_function_shape='ovr', or explain the scores as they are with {AS_VALUES}."
        )
    if method.gives == "unknown" and are_like_labels:
        raise BonesError(
            f"{method.name} gives only a few whole numbers, which may be labels. Give a function that "
            f"returns the scores behind them, or if they are quantities, use {AS_VALUES}."
        )


def _look_like_labels(outputs: Tensor, rows: Tensor) -> bool:
    """A quantity that is computed from whole numbers is often whole too, but it seldom repeats much."""
    distinct = len(outputs.unique())
    repeats = distinct <= len(outputs) / 3 or bool((rows.nan_to_num() % 1 != 0).any())
    return bool((outputs % 1 == 0).all()) and distinct <= _MOST_LABELS and repeats


def _guess(
    method: PredictFunction, predictor: Predictor, outputs: Tensor, in_range: bool, regression: bool | None
) -> str:
    """For a model that does not say what it returns."""
    is_fitted_like_a_regressor = method.gives == "unknown" and hasattr(method.owner, "get_params")
    if regression or is_fitted_like_a_regressor or (regression is None and outputs.shape[1] == 1):
        return "values"
    if are_probabilities(outputs):
        return "probabilities"
    if not in_range or affine_layers(predictor.module) is not None:
        return "logits"
    if regression is None:
        return "values"
    raise BonesError(
        f"The {outputs.shape[1]} outputs of {method.name} lie from 0 to 1 and do not add up to 1, so they "
        "may be the probabilities of separate labels, or logits. Say which, with returns='probabilities' or "
        "'logits' (on the command line, blackbox.returns)."
    )
