"""Any model as a module on the game's rows, which hands it the columns as they are in the file."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import nn

from bones.blackboxes.own.spellings import respelt
from bones.data.columns import Column, Floats, restored_frame
from bones.errors import BonesError, require_choice
from bones.networks.mlp import Cast
from bones.networks.scores import Foreign


@dataclass(frozen=True)
class Predictor:
    """`module` maps rows [N, d] to whatever the model gives. The rest is what the model says of itself."""

    module: nn.Module
    returns: str | None = None
    classes: Sequence[Any] | None = None


def predictor_of(model: Any, columns: Sequence[Column], takes: str = "auto") -> Predictor:
    """`takes` is for a function: a `frame`, an `array` or a `tensor`. `auto` is a frame if there is text."""
    require_choice("blackbox.takes", takes, ("auto", "frame", "array", "tensor"))
    if isinstance(model, nn.Module):
        require_numbers(columns, "a torch model")
        return Predictor(frozen(model))
    if hasattr(getattr(model, "__self__", None), "fit") and model.__name__ in ("predict_proba", "predict"):
        return _estimator(model.__self__, columns, model.__name__)
    if hasattr(model, "predict") or hasattr(model, "predict_proba"):
        return _estimator(model, columns)
    if not callable(model):
        raise BonesError(
            f"A {type(model).__name__} is no model: it has no predict method and cannot be called."
        )
    if takes == "tensor":
        require_numbers(columns, "a function of tensors")
        return Predictor(nn.Sequential(Cast(torch.float32), TensorFunction(model)))
    if takes == "frame" or (takes == "auto" and any(map(_is_text, columns))):
        return Predictor(Foreign(lambda rows: model(restored_frame(columns, rows))))
    return Predictor(Foreign(lambda rows: model(as_array(columns, rows))))


class TensorFunction(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.function(rows)


def frozen(module: nn.Module) -> nn.Module:
    """A copy in evaluation mode, so that the user's own keeps its mode and its running statistics."""
    twin = copy.deepcopy(module).cpu().eval().requires_grad_(False)
    floats = (tensor.dtype for tensor in twin.state_dict().values() if tensor.is_floating_point())
    return nn.Sequential(Cast(getattr(twin, "input_dtype", None) or next(floats, torch.float32)), twin)


def _is_text(column: Column) -> bool:
    return column.kind in ("category", "date") and not pd.api.types.is_numeric_dtype(column.dtype)


def require_numbers(columns: Sequence[Column], model: str) -> None:
    if coded := [column.name for column in columns if column.kind in ("category", "date")]:
        raise BonesError(
            f"The table has categories or dates ({', '.join(coded[:5])}), and {model} takes numbers. "
            "Save them as the numbers that it was trained on, or wrap it in a function of a DataFrame."
        )


def as_array(columns: Sequence[Column], rows: Floats) -> Any:
    if all(column.kind in ("number", "flag") for column in columns):
        return rows
    return restored_frame(columns, rows).to_numpy()


def require_width(expected: int, columns: Sequence[Column]) -> None:
    if expected != len(columns):
        names = ", ".join(column.name for column in columns[:20]) + ", ..." * (len(columns) > 20)
        raise BonesError(
            f"The model takes {expected} features, and the data has {len(columns)}: {names}. "
            "dataset.drop leaves columns out."
        )


def matched(wanted: Sequence[str], columns: Sequence[Column]) -> list[str]:
    """The data's name for each of the model's features. Libraries rewrite spaces and punctuation in names."""

    def loose(name: str) -> str:
        return re.sub(r"[\W_]+", "_", name.strip().casefold())

    have = [column.name for column in columns]
    found = {}
    for name in wanted:
        alike = (
            [name]
            if name in have
            else [each for each in have if loose(each) == loose(name) and each not in wanted]
        )
        if len(alike) == 1:
            found[name] = alike[0]
    faults = []
    if lacking := [name for name in wanted if name not in found]:
        faults.append(f"The data lacks {', '.join(lacking[:20])}.")
    if extra := [name for name in have if name not in found.values()]:
        faults.append(f"The model has never seen {', '.join(extra[:20])}, which dataset.drop can leave out.")
    if faults:
        raise BonesError(f"The model's features are not the data's. {' '.join(faults)}")
    return list(found.values())


def _estimator(model: Any, columns: Sequence[Column], method: str | None = None) -> Predictor:
    """scikit-learn's interface, and the boosters of XGBoost and LightGBM."""
    classes, columns = getattr(model, "classes_", None), respelt(model, columns)
    methods = (
        ("predict_proba", "decision_function")
        if classes is not None
        else ("predict_proba", "inplace_predict", "predict")
    )
    method = method or next((name for name in methods if hasattr(model, name)), "predict")
    if method == "predict" and classes is not None:
        raise BonesError(
            "This classifier's predict gives labels, which have no Shapley values. It needs predict_proba."
        )
    returns = {"predict_proba": "probabilities", "decision_function": "logits"}.get(method)
    returns = returns or ("values" if hasattr(model, "fit") and hasattr(model, "get_params") else None)
    predict, names = getattr(model, method), _feature_names(model)
    if names is None:
        require_width(getattr(model, "n_features_in_", len(columns)), columns)
        return Predictor(Foreign(lambda rows: predict(as_array(columns, rows))), returns, classes)

    order, types = matched(names, columns), {}
    if type(model).__module__.startswith(("xgboost", "lightgbm")):  # They take text only in this type.
        coded = [each for each in columns if each.kind == "category" and each.dtype != "category"]
        types = {each.name: pd.CategoricalDtype(sorted(each.cells.dropna())) for each in coded}

    def on_frame(rows: Floats) -> Any:
        frame = restored_frame(columns, rows)
        return predict((frame.astype(types) if types else frame)[order].set_axis(names, axis=1))

    return Predictor(Foreign(on_frame), returns, classes)


def _feature_names(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        names = (
            model.feature_name()
            if callable(getattr(model, "feature_name", None))
            else getattr(model, "feature_names", None)
        )
    # LightGBM makes names up for an array.
    if names is None or list(names) == [f"Column_{place}" for place in range(len(names))]:
        return None
    return [str(name) for name in names]
