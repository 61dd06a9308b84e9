"""Chooses the method that returns an estimator's scores, and records what kind of scores they are."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy.special import softmax
from torch import nn

from bones.modalities.table.user_models.estimators import final_estimator, parts_of, through_steps
from bones.models.trees.readers.boosters import LightGBMReader, XGBoostReader, predict_by_matrix
from bones.models.user_models.user_code import base_libraries
from bones.support.errors import BonesError, reworded

AS_VALUES = "returns='values' (on the command line, blackbox.returns=values)"

OutputKind = Literal[
    "probabilities",
    "class scores",
    "pair scores",
    "label scores",
    "anomaly scores",
    "ranking scores",
    "quantities",
    "labels",
    "numbers",
    "unknown",
]
_SCORES = ("decision_function", "score_samples")
# A method that the user passed is explained unchanged, so one score does not become two classes.
_KIND_IF_EXPLICIT: dict[OutputKind, OutputKind] = {"class scores": "numbers", "pair scores": "quantities"}
_MIXTURE_NOTE = "They are per component. For the density, give model.score_samples as the model."
JOIN_INPUTS = (
    "Join the inputs as the columns of one table, and give a function that splits them again, as in "
    "lambda rows: model(rows[:, :8], rows[:, 8:].long())."
)


@dataclass(frozen=True)
class PredictFunction:
    """The function that BONES evaluates on rows.

    Attributes:
        call: The function itself.
        name: Its name in messages.
        kind: What it returns. `numbers` means only that the outputs are known not to be labels.
        classes: The names of its outputs, if it has any.
        estimator: The estimator that it belongs to, or None for a plain function or a torch module.
        note: A sentence to print after the one that names the function.
        refusal: The error message to raise, if any, unless the user sets `returns`.
    """

    call: Callable[[Any], Any]
    name: str
    kind: OutputKind = "numbers"
    classes: Sequence[Any] | None = None
    estimator: Any = None
    note: str = ""
    refusal: str = ""


def predict_function_of(model: Any) -> PredictFunction:
    """Returns the function to evaluate for an estimator, a bound method, a torch module or a function."""
    if inspect.isclass(model):
        raise BonesError(f"{model.__name__} is a class. Give a fitted model, which is an instance of it.")
    if isinstance(model, nn.Module):
        _require_one_input(model)
        return PredictFunction(model, "the torch model")
    estimator, method = getattr(model, "__self__", None), getattr(model, "__name__", "")
    if _is_estimator(estimator) and (method.startswith(("predict", "inplace_predict")) or method in _SCORES):
        return _function_of_method(estimator, method, is_explicit=True)
    if _is_estimator(model):
        return _function_of_method(model, _default_method(model), is_explicit=False)
    if not callable(model):
        raise BonesError(f"A {type(model).__name__} is no model: it can neither predict nor be called.")
    return PredictFunction(model, method if method.isidentifier() else "the function")


def _require_one_input(module: nn.Module) -> None:
    if inspect.ismethod(module.forward):  # TorchScript's has no signature.
        parameters = inspect.signature(module.forward).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        if len(needed := [each.name for each in named if each.default is each.empty]) > 1:
            raise BonesError(f"The model takes {len(needed)} inputs ({', '.join(needed)}). {JOIN_INPUTS}")


def _is_estimator(model: Any) -> bool:
    return any(hasattr(model, name) for name in ("predict", "predict_proba", *_SCORES))


def _classes(model: Any) -> Sequence[Any] | None:
    """Returns `classes_`, or None if it is absent or empty, as in CatBoost's regressors."""
    classes = getattr(model, "classes_", None)
    return classes if classes is not None and len(classes) else None


def _estimator_type(model: Any) -> str | None:
    """Returns scikit-learn's estimator type, such as `regressor`, if the model has one."""
    if type(model).__name__.endswith("Ranker"):
        return "ranker"
    if "sklearn" in base_libraries(model) and hasattr(model, "__sklearn_tags__"):
        return str(model.__sklearn_tags__().estimator_type)
    return getattr(model, "_estimator_type", None)


def _default_method(model: Any) -> str:
    order = ["predict_proba", *_SCORES, "inplace_predict", "predict"]
    if _estimator_type(model) in ("regressor", "ranker"):
        order = ["predict", *order]
    return next(name for name in order if hasattr(model, name))


def _function_of_method(model: Any, method: str, is_explicit: bool) -> PredictFunction:
    """`is_explicit` is true if the user passed the bound method, and false if BONES chose it."""
    classes, name = _classes(model), type(model).__name__
    if method == "predict" and hasattr(model, "inplace_predict"):  # XGBoost's booster needs a DMatrix there.
        method = "inplace_predict"
    names = classes if classes is not None and np.ndim(classes[0]) == 0 else None
    function = PredictFunction(getattr(model, method), f"{name}.{method}", "numbers", names, model)
    steps, final = final_estimator(model)
    if "xgboost" in base_libraries(final):
        if by_objective := _of_xgboost(function, steps, final, method, is_explicit):
            return by_objective
        if method == "inplace_predict" and XGBoostReader(final).is_linear():
            function = replace(function, call=partial(predict_by_matrix, final), name=f"{name}.predict")
    elif "lightgbm" in base_libraries(final) and classes is not None and callable(final.objective):
        # LightGBM does not know the link of a user's objective, so both of its methods give the margin.
        margin = through_steps(steps, LightGBMReader(final).raw_score())
        return replace(function, call=margin, name=f"{type(final).__name__}'s margin", kind="class scores")
    else:
        function = replace(function, refusal=_refusal_of_members(final))
    if method == "predict_proba":
        if classes is None and hasattr(model, "score_samples") and not is_explicit:
            function = replace(function, note=_MIXTURE_NOTE)
        return replace(function, call=partial(_probabilities, function.call), kind="probabilities")
    if method in _SCORES:
        kind = _kind_of_scores(model, classes is not None)
        return replace(function, kind=_KIND_IF_EXPLICIT.get(kind, kind) if is_explicit else kind)
    if method != "predict":
        return function
    if classes is not None and name == "CatBoost":
        call = partial(model.predict, prediction_type="Probability")
        return replace(function, call=call, kind="probabilities")
    return replace(function, kind="labels" if classes is not None else _kind_of_predictions(model))


def _kind_of_predictions(model: Any) -> OutputKind:
    kind = _estimator_type(model.steps[-1][1] if hasattr(model, "steps") else model)
    if kind in ("regressor", "ranker"):
        return "quantities" if kind == "regressor" else "ranking scores"
    if kind in ("classifier", "clusterer", "outlier_detector", "density_estimator"):
        return "labels"
    return "numbers" if base_libraries(model) & {"lightgbm", "xgboost", "catboost"} else "unknown"


def _kind_of_scores(model: Any, has_classes: bool) -> OutputKind:
    if not has_classes:
        return "anomaly scores" if hasattr(model, "score_samples") else "numbers"
    for part in parts_of(model):
        binarizer = getattr(part, "_label_binarizer", getattr(part, "label_binarizer_", None))
        if getattr(binarizer, "y_type_", "").startswith("multilabel") or np.ndim(model.classes_[0]):
            return "label scores"
        if getattr(part, "decision_function_shape", None) == "ovo" and len(getattr(part, "classes_", ())) > 2:
            return "pair scores"
    return "class scores"


def _of_xgboost(
    function: PredictFunction, steps: list[Any], model: Any, method: str, is_explicit: bool
) -> PredictFunction | None:
    """Handles the objectives under which XGBoost predicts labels, or scores that are not probabilities.

    Rows pass through the pipeline `steps` before they reach the `model`.
    """
    with reworded("The model cannot predict"):
        objective, targets = _objective(model)
    is_classifier = function.classes is not None
    margin = through_steps(steps, XGBoostReader(model).raw_score())
    name, gives_labels = f"{type(model).__name__}'s margin", _gives_labels(objective, is_classifier)
    if is_explicit and (gives_labels or (is_classifier and method == "predict")):
        return replace(function, kind="labels")
    if gives_labels and objective == "multi:softmax":
        name = f"the softmax of {name}"
        return replace(function, call=lambda rows: softmax(margin(rows), 1), name=name, kind="probabilities")
    if gives_labels or (objective == "binary:logitraw" and is_classifier and not is_explicit):
        return replace(function, call=margin, name=name, kind="class scores" if is_classifier else "numbers")
    if objective.startswith("rank:"):
        return replace(function, kind="ranking scores")
    is_multi_target = targets > 1 and not objective.startswith("binary:")
    return replace(function, kind="quantities") if is_multi_target else None


def _objective(model: Any) -> tuple[str, int]:
    """Returns the objective of a fitted XGBoost model, and its number of targets."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    learner = json.loads(booster.save_config())["learner"]
    return learner["objective"]["name"], int(learner["learner_model_param"]["num_target"])


def _gives_labels(objective: str, is_classifier: bool) -> bool:
    return objective == "binary:hinge" or (objective == "multi:softmax" and not is_classifier)


def _refusal_of_members(model: Any) -> str:
    """scikit-learn's ensembles and wrappers return a booster's labels as scores, and hide its margin."""
    is_refitted = hasattr(model, "calibrated_classifiers_") or hasattr(model, "final_estimator_")
    if is_refitted or not type(model).__module__.startswith("sklearn."):
        return ""
    for part in parts_of(model):
        if hasattr(part, "get_booster") and part.__sklearn_is_fitted__():
            objective, is_classifier = _objective(part)[0], _classes(part) is not None
            if _gives_labels(objective, is_classifier) or (objective == "binary:logitraw" and is_classifier):
                kind = "margins as probabilities" if objective == "binary:logitraw" else "labels as scores"
                return (
                    f"{type(model).__name__} holds an XGBoost model under {objective}, and passes on its "
                    f"{kind}. Give a function that returns the margin, or explain the outputs as they are "
                    f"with {AS_VALUES}."
                )
    return ""


def _probabilities(predict_proba: Callable[[Any], Any], rows: Any) -> Any:
    """Stacks a multi-label model's list of probabilities [n, 2] into one array [n, labels]."""
    returned = predict_proba(rows)
    if not isinstance(returned, list) or np.ndim(returned[0]) != 2:
        return returned
    if any(each.shape[1] != 2 for each in returned):
        widths = ", ".join(str(each.shape[1]) for each in returned)
        raise BonesError(
            f"The model predicts {len(returned)} targets, with {widths} classes. Wrap it in a function that "
            "picks one, as in lambda rows: model.predict_proba(rows)[0]."
        )
    return np.column_stack([each[:, 1] for each in returned])
