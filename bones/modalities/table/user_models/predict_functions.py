"""Picks the method that gives an estimator's scores, and says what is known of them."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy.special import softmax
from torch import nn

from bones.modalities.table.user_models.pipelines import final_estimator, parts_of, through_steps
from bones.models.trees.readers.boosters import LightGBMReader, XGBoostReader, predict_by_matrix
from bones.models.user_models.user_code import base_libraries
from bones.support.errors import BonesError, reworded

AS_VALUES = "returns='values' (on the command line, blackbox.returns=values)"

Gives = Literal[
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
# Whoever names the method wants its numbers as they are, so one score does not become two classes.
_WHEN_ASKED_FOR: dict[Gives, Gives] = {"class scores": "numbers", "pair scores": "quantities"}
_OF_A_MIXTURE = "They are its components'. For its density, give model.score_samples as the model."
JOIN_INPUTS = (
    "Join the inputs as the columns of one table, and give a function that splits them again, as in "
    "lambda rows: model(rows[:, :8], rows[:, 8:].long())."
)


@dataclass(frozen=True)
class PredictFunction:
    """What BONES will `call` on rows, under the `name` that the user knows.

    It `gives` `numbers` if they are certain to be no labels, and that is all that is known of them.
    `classes` name its outputs, and `owner` is the estimator that it belongs to. A `note` follows the
    line that names it, and an `objection` refuses the method unless `returns` is given.
    """

    call: Callable[[Any], Any]
    name: str
    gives: Gives = "numbers"
    classes: Sequence[Any] | None = None
    owner: Any = None
    note: str = ""
    objection: str = ""


def method_of(model: Any) -> PredictFunction:
    """That of an estimator, of one of its bound methods, or of a plain function."""
    if inspect.isclass(model):
        raise BonesError(f"{model.__name__} is a class. Give a fitted model, which is an instance of it.")
    if isinstance(model, nn.Module):
        _require_one_input(model)
        return PredictFunction(model, "the torch model")
    owner, asked = getattr(model, "__self__", None), getattr(model, "__name__", "")
    if _is_estimator(owner) and (asked.startswith(("predict", "inplace_predict")) or asked in _SCORES):
        return _method(owner, asked, is_asked=True)
    if _is_estimator(model):
        return _method(model, _usual_method(model), is_asked=False)
    if not callable(model):
        raise BonesError(f"A {type(model).__name__} is no model: it can neither predict nor be called.")
    return PredictFunction(model, asked if asked.isidentifier() else "the function")


def _require_one_input(module: nn.Module) -> None:
    if inspect.ismethod(module.forward):  # TorchScript's has no signature.
        parameters = inspect.signature(module.forward).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        if len(needed := [each.name for each in named if each.default is each.empty]) > 1:
            raise BonesError(f"The model takes {len(needed)} inputs ({', '.join(needed)}). {JOIN_INPUTS}")


def _is_estimator(model: Any) -> bool:
    return any(hasattr(model, name) for name in ("predict", "predict_proba", *_SCORES))


def _classes(model: Any) -> Sequence[Any] | None:
    """CatBoost's regressors have an empty list."""
    classes = getattr(model, "classes_", None)
    return classes if classes is not None and len(classes) else None


def _kind(model: Any) -> str | None:
    """scikit-learn's word for it, such as `regressor`, if the model has one."""
    if type(model).__name__.endswith("Ranker"):
        return "ranker"
    if "sklearn" in base_libraries(model) and hasattr(model, "__sklearn_tags__"):
        return str(model.__sklearn_tags__().estimator_type)
    return getattr(model, "_estimator_type", None)


def _usual_method(model: Any) -> str:
    order = ["predict_proba", *_SCORES, "inplace_predict", "predict"]
    if _kind(model) in ("regressor", "ranker"):
        order = ["predict", *order]
    return next(name for name in order if hasattr(model, name))


def _method(model: Any, method: str, is_asked: bool) -> PredictFunction:
    classes, name = _classes(model), type(model).__name__
    if method == "predict" and hasattr(model, "inplace_predict"):  # XGBoost's booster would want a DMatrix.
        method = "inplace_predict"
    is_flat = classes is not None and np.ndim(classes[0]) == 0
    found = PredictFunction(
        getattr(model, method), f"{name}.{method}", "numbers", classes if is_flat else None, model
    )
    steps, final = final_estimator(model)
    if "xgboost" in base_libraries(final):
        if of_objective := _of_xgboost(found, steps, final, method, is_asked):
            return of_objective
        if method == "inplace_predict" and XGBoostReader(final).is_linear():
            found = replace(found, call=partial(predict_by_matrix, final), name=f"{name}.predict")
    elif "lightgbm" in base_libraries(final) and classes is not None and callable(final.objective):
        # LightGBM does not know the link of a user's objective, so both of its methods give the margin.
        margin = through_steps(steps, LightGBMReader(final).raw_score())
        return replace(found, call=margin, name=f"{type(final).__name__}'s margin", gives="class scores")
    else:
        found = replace(found, objection=_objection_to_members(final))
    if method == "predict_proba":
        if classes is None and hasattr(model, "score_samples") and not is_asked:
            found = replace(found, note=_OF_A_MIXTURE)
        return replace(found, call=partial(_probabilities, found.call), gives="probabilities")
    if method in _SCORES:
        gives = _kind_of_scores(model, classes is not None)
        return replace(found, gives=_WHEN_ASKED_FOR.get(gives, gives) if is_asked else gives)
    if method != "predict":
        return found
    if classes is not None and name == "CatBoost":
        call = partial(model.predict, prediction_type="Probability")
        return replace(found, call=call, gives="probabilities")
    return replace(found, gives="labels" if classes is not None else _kind_of_predictions(model))


def _kind_of_predictions(model: Any) -> Gives:
    kind = _kind(model.steps[-1][1] if hasattr(model, "steps") else model)
    if kind in ("regressor", "ranker"):
        return "quantities" if kind == "regressor" else "ranking scores"
    if kind in ("classifier", "clusterer", "outlier_detector", "density_estimator"):
        return "labels"
    return "numbers" if base_libraries(model) & {"lightgbm", "xgboost", "catboost"} else "unknown"


def _kind_of_scores(model: Any, has_classes: bool) -> Gives:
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
    found: PredictFunction, steps: list[Any], model: Any, method: str, is_asked: bool
) -> PredictFunction | None:
    """Under some objectives XGBoost's predictions are labels, or its probabilities are none.

    Rows pass through the `steps` of a pipeline on their way to the `model`.
    """
    with reworded("The model cannot predict"):
        objective, targets = _objective(model)
    is_classifier, margin = found.classes is not None, through_steps(steps, XGBoostReader(model).raw_score())
    name, gives_labels = f"{type(model).__name__}'s margin", _gives_labels(objective, is_classifier)
    if is_asked and (gives_labels or (is_classifier and method == "predict")):
        return replace(found, gives="labels")
    if gives_labels and objective == "multi:softmax":
        name = f"the softmax of {name}"
        return replace(found, call=lambda rows: softmax(margin(rows), 1), name=name, gives="probabilities")
    if gives_labels or (objective == "binary:logitraw" and is_classifier and not is_asked):
        return replace(found, call=margin, name=name, gives="class scores" if is_classifier else "numbers")
    if objective.startswith("rank:"):
        return replace(found, gives="ranking scores")
    return replace(found, gives="quantities") if targets > 1 and not objective.startswith("binary:") else None


def _objective(model: Any) -> tuple[str, int]:
    """That of a fitted model of XGBoost, and its number of targets."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    learner = json.loads(booster.save_config())["learner"]
    return learner["objective"]["name"], int(learner["learner_model_param"]["num_target"])


def _gives_labels(objective: str, is_classifier: bool) -> bool:
    return objective == "binary:hinge" or (objective == "multi:softmax" and not is_classifier)


def _objection_to_members(model: Any) -> str:
    """scikit-learn's ensembles and wrappers pass a booster's labels on as scores, and hide its margin."""
    is_refitted = hasattr(model, "calibrated_classifiers_") or hasattr(model, "final_estimator_")
    if is_refitted or not type(model).__module__.startswith("sklearn."):
        return ""
    for part in parts_of(model):
        if hasattr(part, "get_booster") and part.__sklearn_is_fitted__():
            objective, is_classifier = _objective(part)[0], _classes(part) is not None
            if _gives_labels(objective, is_classifier) or (objective == "binary:logitraw" and is_classifier):
                gives = "margins as probabilities" if objective == "binary:logitraw" else "labels as scores"
                return (
                    f"{type(model).__name__} holds an XGBoost model under {objective}, and passes on its "
                    f"{gives}. Give a function that returns the margin, or explain the outputs as they are "
                    f"with {AS_VALUES}."
                )
    return ""


def _probabilities(predict_proba: Callable[[Any], Any], rows: Any) -> Any:
    """A model of several labels may return a list, with the probabilities [n, 2] of each."""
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
