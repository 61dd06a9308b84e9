"""Any model as a module on the game's rows, which hands it the cells as the user would."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from bones.modalities.table.columns import Column, Floats, decoded_array, decoded_frame, typed_array
from bones.modalities.table.user_models.category_matching import with_model_spellings
from bones.modalities.table.user_models.containers import CHECKED_ROWS, Container
from bones.modalities.table.user_models.feature_names import (
    check_names_can_be_dropped,
    inner_names,
    is_fitted_without_names,
    own_names,
    require_width,
)
from bones.modalities.table.user_models.in_memory import UserRows
from bones.modalities.table.user_models.input_formats import (
    Form,
    array_form,
    input_formats,
    is_text,
    whole_array,
)
from bones.modalities.table.user_models.predict_functions import PredictFunction, method_of
from bones.modalities.table.user_models.prediction_checks import (
    OwnCall,
    faithful_predictor,
    require_one_order,
)
from bones.models.networks.numpy_module import NumpyModule
from bones.models.user_models.exported import Exported
from bones.models.user_models.modules import Estimator, Predictor, TensorFunction, frozen_copy
from bones.models.user_models.placement import tried_on_cpu_or_gpu
from bones.models.user_models.user_code import ESTIMATOR_LIBRARIES, library_of
from bones.support.errors import BonesError
from bones.support.row_cache import RowCache

_SPARSE_AND_DENSE = (
    "Some of the rows are sparse and some dense, and the model may tell those apart: XGBoost takes a cell "
    "that is left out for a missing one. Say what it was fitted on, with takes='sparse' or takes='array'."
)


def predictor_of(
    model: Any,
    columns: Sequence[Column],
    takes: str = "auto",
    rows: Tensor | None = None,
    user: UserRows | None = None,
) -> Predictor:
    """`rows` [n, columns] settle the form that the model takes. Without them it gets the likeliest.

    The library has the `user`'s own rows to check against. A file's are as pandas would type them.
    """
    method = method_of(model)
    is_function = (method.owner is None or inspect.ismethod(model)) and not hasattr(method.owner, "fit")
    if not isinstance(model, nn.Module) and not (takes == "tensor" and is_function):
        return _array_predictor(method, columns, takes, rows, user)
    is_module = isinstance(model, nn.Module)
    require_numbers(columns, "a torch model" if is_module else "a function of tensors")
    on_tensors = partial(_on_tensors, columns=columns, rows=rows, held=user.container if user else None)
    chosen = tried_on_cpu_or_gpu(model if is_module else TensorFunction(model), on_tensors)
    if user is not None and rows is not None:
        orders = user.other_orders.items()
        require_one_order(chosen, {name: _reordered(chosen.module, order) for name, order in orders}, rows)
    return chosen


def _reordered(module: nn.Module, order: list[int]) -> Predictor:
    return Predictor(TensorFunction(lambda rows: module(rows[:, order])))


def require_numbers(columns: Sequence[Column], model: str) -> None:
    """Refuses text and dates, on behalf of a `model` that is named in words."""
    if coded := [column.name for column in columns if is_text(column)]:
        raise BonesError(
            f"The table has categories or dates ({', '.join(coded[:5])}), and {model} takes numbers. "
            "Save them as the numbers that it was trained on, or wrap it in a function of a DataFrame. "
            "dataset.numeric reads codes such as 007 as numbers."
        )


def _array_predictor(
    method: PredictFunction, columns: Sequence[Column], takes: str, rows: Tensor | None, user: UserRows | None
) -> Predictor:
    """Adapts a model that takes frames or arrays, by trying each input format."""
    estimator = method.owner
    if user is None and estimator is not None:
        columns = with_model_spellings(estimator, columns)
    forms, model_order = input_formats(estimator, columns, takes, user)
    is_costly = user is not None and library_of(estimator) not in ESTIMATOR_LIBRARIES
    is_inspectable = estimator is not None and (user is None or user.container.is_flat)

    def converter(form: Form, order: list[int] = model_order) -> Callable[[Floats], Any]:
        ordered, is_in_order = [columns[index] for index in order], order == sorted(order)
        return lambda rows: form(ordered, rows if is_in_order else rows[:, order])

    def predictor(form: Form, order: list[int] = model_order) -> Predictor:
        convert = converter(form, order)
        module = NumpyModule(lambda rows: method.call(convert(rows)), RowCache() if is_costly else None)
        return Predictor(
            module, method.classes, Estimator(estimator, convert, order) if is_inspectable else None
        )

    choices = list(map(predictor, forms))
    if rows is None:
        return choices[0]
    if user is not None:
        own_calls = _own_calls(method, takes, user, model_order)
    else:
        own_calls = [OwnCall(predictor(typed_array).module, rows)] if forms[0] is decoded_array else []
    chosen = faithful_predictor(choices, own_calls, rows)
    form = forms[choices.index(chosen)]
    if isinstance(converter(form)(rows[:1].numpy()), np.ndarray) and takes != "array":
        _check_array(method, columns, rows.numpy(), user)
    if user is not None and user.other_orders and not _names_its_columns(estimator, user.labels or []):
        others = {name: predictor(form, order) for name, order in user.other_orders.items()}
        require_one_order(chosen, others, rows)
    return chosen


def _names_its_columns(estimator: Any, labels: list[str]) -> bool:
    return estimator is not None and bool(own_names(estimator, labels) or inner_names(estimator, labels))


def _own_calls(method: PredictFunction, takes: str, user: UserRows, order: list[int]) -> list[OwnCall]:
    """Those on `x` and the background as the user holds them, with a frame's columns in that `order`."""
    are_floats = all(sample.kind == "array" and sample.rows.dtype == np.float64 for sample, _ in user.samples)
    if are_floats and not user.labels:
        return []  # The encoded rows equal the user's.
    names = [(user.labels or user.dataset.columns)[place] for place in order]

    def own_call(sample: Container, rows: Tensor) -> OwnCall:
        # scikit-learn warns of a frame's names if it was fitted without any.
        drops_names = sample.labels and is_fitted_without_names(method.owner)
        form: Any = np.asarray if drops_names else lambda rows: rows
        own = OwnCall(NumpyModule(lambda _: method.call(form(sample.head(names)))), rows[:CHECKED_ROWS])
        return own if type(sample) is type(user.container) else replace(own, if_different=_SPARSE_AND_DENSE)

    return [
        own_call(sample, rows)
        for sample, rows in user.samples
        if sample.kind not in ("list", "row")
        and takes in ("auto", sample.kind)
        and (sample.labels or order == sorted(order))
    ]


def _check_array(
    method: PredictFunction, columns: Sequence[Column], rows: Floats, user: UserRows | None
) -> None:
    """The model is about to get an array, though the data may have names."""
    if user is None:
        check_names_can_be_dropped(method, decoded_frame(columns, rows))
    elif user.labels and user.container.is_flat:
        labels = pd.Index(user.container.labels or user.labels)
        check_names_can_be_dropped(method, decoded_frame(columns, rows).set_axis(labels, axis=1))


def _on_tensors(
    model: nn.Module, columns: Sequence[Column], rows: Tensor | None, held: Container | None
) -> Predictor:
    """In the type of its weights, through which gradients can pass, or else in the cells' own type."""
    cast, twin = frozen_copy(model)
    takes_floats = cast(torch.zeros(1)).is_floating_point()
    shape = _input_shape(model, columns, held)
    if rows is not None and not takes_floats and (rows % 1 != 0).any():
        raise BonesError("The model takes whole numbers, and the data has fractions or missing cells.")

    def through_numpy(convert: Callable[[Tensor], Tensor], decode: Form = typed_array) -> Predictor:
        def call(rows: Floats) -> Tensor:
            cells = array_form(decode, held)(columns, rows)
            cells = np.array(cells.tolist()) if cells.dtype == object else cells
            return twin(convert(torch.tensor(cells).reshape(len(rows), *shape)))

        return Predictor(NumpyModule(call))

    own = through_numpy(nn.Identity())
    are_cells = all(each.keys is None or each.kind == "flag" for each in columns)
    if are_cells and math.prod(shape) == len(columns) and takes_floats:
        shaped = twin if len(shape) == 1 else nn.Sequential(nn.Unflatten(1, shape), twin)
        usual = Predictor(nn.Sequential(cast, shaped))
    else:
        usual = through_numpy(cast)
    choices = [usual, own, through_numpy(nn.Identity(), whole_array)]
    return usual if rows is None else faithful_predictor(choices, [OwnCall(own.module, rows)], rows)


def _input_shape(model: nn.Module, columns: Sequence[Column], held: Container | None) -> tuple[int, ...]:
    """An exported program of several axes takes a file's columns with its last axis running fastest."""
    if held is not None:
        return held.shape[1:]
    if isinstance(model, Exported) and model.shape and all(model.shape):
        shape = tuple(size or 0 for size in model.shape)
        require_width(math.prod(shape), [column.name for column in columns])
        return shape
    return (len(columns),)
